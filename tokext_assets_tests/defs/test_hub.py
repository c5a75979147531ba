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


def using(url, folder):
    """`datasets` also asks a host of another name, so the mock is the proxy too: nothing leaves loopback."""
    others = {name: value for name, value in os.environ.items() if not re.search("^HF_|_PROXY$", name.upper())}
    quiet = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_UPDATE_DOWNLOAD_COUNTS": "0"}
    return others | quiet | {"HF_ENDPOINT": url, "HF_HOME": str(folder / "hf"), "http_proxy": url, "https_proxy": url}


@pytest.mark.slow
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
        environment = using(url, tmp_path)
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


def test_only_the_named_split_and_the_shard_with_the_table_are_downloaded(model, extended, tmp_path):
    splits = ("hin", "tam")
    files, sizes = (
        [{"split": s, "path": f"{s}.jsonl"} for s in splits],
        [{"name": s, "num_examples": 48} for s in splits],
    )
    header = {
        "configs": [{"config_name": "verified", "data_files": files}],
        "dataset_info": [{"config_name": "verified", "splits": sizes}],
    }
    hub, card = MockHub(), f"---\n{json.dumps(header)}\n---\n"
    text = rows(lines(HINDI))["train.jsonl"]
    hub.push("owner/text", {"README.md": card.encode(), "hin.jsonl": text, "tam.jsonl": text + b"\n"})
    hub.push("owner/helper", files_of(model("gemma", shard="30KB")))
    corpus = [
        "corpus.hf_dataset=owner/text",
        "corpus.hf_name=verified",
        "corpus.hf_split=hin",
        "corpus.streaming=false",
    ]
    helper = ["method=subword", "subword.input_averaging=gemma_weighted", "subword.gemma_model=owner/helper"]
    with hub.served() as url:
        hub.busy = 1
        for step in (
            ["extend", f"model_id={model()}", "method=add", "extension_size=20", *corpus],
            ["init-embeddings", f"base_model={model()}", *helper],
        ):
            subprocess.run([*TOKEXT, *step], env=using(url, tmp_path), check=True)
    fetched = {name for _, _, name in hub.downloads}
    assert "hin.jsonl" in fetched and "tam.jsonl" not in fetched and not hub.busy
    assert len([name for name in fetched if name.endswith(".safetensors")]) == 1
