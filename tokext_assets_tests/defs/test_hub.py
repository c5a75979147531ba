"""Whole runs on a Hub corpus and a Hub base, whose revisions move. The Hub's clients read their address at import."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from tokext_assets_tests.conftest import HINDI, lines, stored
from tokext_assets_tests.defs.servers import TOKEXT
from tokext_assets_tests.mock_hub import MockHub

pytestmark = pytest.mark.slow

SETTINGS = """
base_model: owner/base
extension_size: 50
corpus: {hf_dataset: owner/text, heldout_fraction: 0.2}
init: {method: subword}
bpb: {max_docs: 2}
"""


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def rows(texts):
    return {"train.jsonl": "".join(json.dumps({"text": text}) + "\n" for text in texts).encode()}


def test_a_moved_revision_redoes_what_it_touches_and_a_pinned_one_does_not(model, tmp_path, sql):
    def tokext(*arguments):
        done = subprocess.run([*TOKEXT, *arguments], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def run(*arguments):
        tokext("run", "hindi", "--method", "add", *arguments)
        assert json.loads(tokext("status", "hindi", "--json"))["arms"][0]["state"] == "fresh"
        return [len(stored(kind)) for kind in ("corpus", "tokenizer", "checkpoint")]

    Path("tokext.yaml").write_text(SETTINGS)
    hub = MockHub()
    first = hub.push("owner/base", files_of(model()))
    hub.push("owner/text", rows(lines(HINDI)))
    with hub.served() as url:
        environment = {name: value for name, value in os.environ.items() if not re.search("^HF_|_PROXY$", name.upper())}
        environment |= {"HF_ENDPOINT": url, "HF_HOME": str(tmp_path / "hf"), "HF_HUB_DISABLE_TELEMETRY": "1"}
        # `datasets` also asks a host of another name, so the mock is the proxy too: nothing leaves loopback.
        environment |= {"HF_UPDATE_DOWNLOAD_COUNTS": "0", "http_proxy": url, "https_proxy": url}
        assert run() == [2, 1, 1]

        second = hub.push("owner/base", files_of(model(seed=1)))
        plan = tokext("run", "hindi", "--method", "add", "--dry-run").splitlines()[2].split()
        assert plan[2:7] == ["reuse", "reuse", "reuse", "build", "build"]
        assert ("owner/base", second, "model.safetensors") not in hub.downloads
        assert run() == [2, 1, 2]
        assert run(f"base_model=owner/base@{first}") == [2, 1, 2]

        hub.push("owner/text", rows(lines(HINDI)[:30]))
        assert run() == [3, 2, 3]
    assert run() == [3, 2, 3]  # A lost network is no change.
    history = json.loads(tokext("compare", "hindi", "--history", "add", "--json"))
    assert [row["changed"][:1] for row in history if row["kind"] == "bpb"] == [
        [],
        ["the base's weights"],
        ["the base's weights"],
        ["the corpus"],
    ]
