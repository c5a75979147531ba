"""Granite's training speed, against another checkout of tokext. Each has its own defaults, and the same tokenizer.

git worktree add ../peer COMMIT
python -m benchmarks.training_speed CORPORA --peer ../peer
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from benchmarks.granite import enter_project
from benchmarks.harness import parser, show, with_settings
from tokext_assets.utils.model_files import ADAPT_REPORT

SETTINGS = {"extension_size": 1000, "init": "subword", "adapt": {"tokens": 6000, "checks": 1, "check_texts": 2}}
SETTINGS |= {"bpb": {"max_bytes": 2000}, "abilities": {"texts": 2, "prompts_per_task": 1}}
_TRAIN = "from tokext_assets_tests.conftest import build; build('add', language='arabic', until='adapted')"


def main() -> None:
    options = with_settings(parser(__doc__))
    options.add_argument("--peer", type=Path, required=True)
    arguments = options.parse_args()
    corpora, work, speeds = arguments.corpora.resolve(), arguments.work.resolve() / "training-speed", {}
    for name, checkout in {"peer": arguments.peer.resolve(), "this": Path(__file__).parents[1]}.items():
        enter_project(corpora, work / name, arguments.set, SETTINGS)
        subprocess.run([sys.executable, "-c", _TRAIN], env=os.environ | {"PYTHONPATH": str(checkout)}, check=True)
        newest = max(Path(".tokext/artifacts").glob(f"*/*/{ADAPT_REPORT}"), key=os.path.getmtime)
        last = json.loads(newest.read_text())["curve"][-1]
        speeds[name] = last["tokens"] / last["seconds"]
    show(
        [
            {"checkout": n, "tokens a second": f"{s:.0f}", "ratio": f"{s / speeds['peer']:.2f}"}
            for n, s in speeds.items()
        ]
    )


if __name__ == "__main__":
    main()
