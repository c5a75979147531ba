"""Granite's training speed, against another checkout of tokext. Each has its own defaults, and the same tokenizer.

The steps include the teacher's forward passes. The whole stage also has the base's replies, one check, and saving.

git worktree add ../peer COMMIT
python -m benchmarks.training_speed CORPORA --peer ../peer
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.granite import enter_project
from benchmarks.harness import parser, show, with_settings
from tokext_assets.utils.model_files import ADAPT_REPORT

SETTINGS = {"extension_size": 1000, "init": "subword", "adapt": {"tokens": 16_000, "checks": 1, "check_texts": 2}}
SETTINGS |= {"bpb": {"max_bytes": 2000}, "abilities": {"texts": 2, "prompts_per_task": 1}}
_BUILD = "from tokext_assets_tests.conftest import build; build('add', language='arabic', until={!r})"


def seconds_until(stage: str, checkout: Path) -> float:
    started, environment = time.perf_counter(), os.environ | {"PYTHONPATH": str(checkout)}
    subprocess.run([sys.executable, "-c", _BUILD.format(stage)], env=environment, check=True)
    return time.perf_counter() - started


def main() -> None:
    options = with_settings(parser(__doc__))
    options.add_argument("--peer", type=Path, required=True)
    arguments = options.parse_args()
    corpora, work, speeds = arguments.corpora.resolve(), arguments.work.resolve() / "training-speed", {}
    for name, checkout in {"peer": arguments.peer.resolve(), "this": Path(__file__).parents[1]}.items():
        enter_project(corpora, work / name, arguments.set, SETTINGS)
        seconds_until("abilities", checkout)
        whole = seconds_until("adapted", checkout)
        newest = max(Path(".tokext/artifacts").glob(f"*/*/{ADAPT_REPORT}"), key=os.path.getmtime)
        last = json.loads(newest.read_text())["curve"][-1]
        speeds[name] = {"steps": last["tokens"] / last["seconds"], "whole stage": last["tokens"] / whole}
    rows = []
    for part, of_peer in speeds["peer"].items():
        own = speeds["this"][part]
        rows.append(
            {"tokens a second": part, "peer": f"{of_peer:.0f}", "this": f"{own:.0f}", "ratio": f"{own / of_peer:.2f}"}
        )
    show(rows)


if __name__ == "__main__":
    main()
