import hashlib
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from safetensors import safe_open
from transformers import AutoTokenizer

from tokext_assets.megatron.hand_off import checkpoint_flags
from tokext_assets_tests.conftest import HINDI, append, build, load, stored, vocab_size

pytestmark = pytest.mark.usefixtures("project")
EXAMPLE = Path(__file__).parents[2] / "examples/continued_pretraining.py"


def test_an_export_stands_alone_and_its_loss_falls_in_training(tokext, monkeypatch):
    Path("base/LICENSE.txt").write_text("The base's terms.")
    build("add")
    old = vocab_size("base")
    folder = Path("my export").resolve()
    printed = tokext("export", "Hindi", "--method", "add", folder).out
    shutil.rmtree(".tokext")
    shutil.rmtree("base")

    manifest, tokenizer = load(folder / "tokext_manifest.json"), AutoTokenizer.from_pretrained(folder)
    with safe_open(folder / "model.safetensors", "numpy") as weights:
        rows = weights.get_slice("model.embed_tokens.weight").get_shape()[0]
    assert (manifest["vocab_size"], manifest["rows"], manifest["padded_vocab_size"]) == (len(tokenizer), rows, rows)
    assert manifest["padded_vocab_size_by_tensor_parallel"]["8"] == 3072 > rows
    assert manifest["new_row_ids"] == list(range(old, old + 200)) and not manifest["pretokenizer_is_base"]
    files = [path for path in folder.iterdir() if path.name != "tokext_manifest.json"]
    assert manifest["sha256"] == {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in files}
    assert manifest["licence_files"] == ["LICENSE.txt"] and "BPB vs base" in (folder / "README.md").read_text()
    flags = shlex.split(next(line for line in printed.splitlines() if "--tokenizer-metadata" in line))
    assert flags[1::2] == ["HuggingFaceTokenizer", str(folder), str(folder / "tokenizer_metadata.json")]
    assert load(flags[-1]) == {"library": "huggingface"} and "hf_model_path" in printed and "llama.cpp" in printed
    bridge = shlex.split(next(line for line in printed.splitlines() if "pretrained_checkpoint" in line))
    assert bridge[::2] == [f"checkpoint.pretrained_checkpoint={folder}", f"tokenizer.tokenizer_model={folder}"]
    assert "fix_mistral_regex" in (folder / "README.md").read_text()

    rates = ["--embedding-rate=1e-2", "--backbone-rate=1e-3"]
    monkeypatch.setattr(
        sys, "argv", [*map(str, (EXAMPLE, folder, HINDI)), "trained", "--steps=12", "--length=32", *rates]
    )
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    losses = [entry["loss"] for entry in load("trained/trainer_state.json")["log_history"] if "loss" in entry]
    assert max(losses[-3:]) < min(losses[:2]) - 0.5 and Path("trained/model.safetensors").is_file()


def test_only_a_current_checkpoint_is_exported_unasked(tokext, refusal):
    export = ["export", "hindi", "--method", "replace", "out"]
    assert "no results" in refusal(*export)
    build("replace", until="tokenizer")
    assert "has no checkpoint" in refusal(*export)
    build("replace", until="checkpoint")
    outcome = tokext(*export)
    assert "BPB not measured" in outcome.err and "names no licence" in outcome.err and "renumbered" in outcome.out
    build("replace")
    append(Path("tokext.yaml"), "pretokenizer: keep\n")
    assert "pretokenizer (auto -> keep)" in refusal(*export)
    assert "replaces the earlier output" in tokext(*export, "--stale").err
    assert load("out/tokext_manifest.json")["verdict"] != "pass"
    assert "did not write" in refusal(*export[:-1], "base", "--stale")


@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        (lambda data: data[: len(data) // 2], "bytes, and had"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "checksum"),
    ],
)
def test_a_damaged_checkpoint_is_refused_and_the_next_run_builds_it_again(tokext, refusal, grid, damage, expected):
    build("add")
    whole = (weights := stored("checkpoint")[0] / "model.safetensors").read_bytes()
    weights.write_bytes(damage(whole))
    for flags in ([], ["--stale"]):
        message = refusal("export", "hindi", "--method", "add", "out", *flags)
        assert str(weights) in message and expected in message
    assert grid()["add"][0] == "stale"
    build("add")
    (weights.parent / "stray.bin").write_text("not part of it")
    tokext("export", "hindi", "--method", "add", "out")
    assert Path("out/model.safetensors").read_bytes() == whole and not Path("out/stray.bin").exists()


@pytest.mark.parametrize(("rows", "parallel"), [(49_408, 8), (152_064, 1), (49_408, 2)])
def test_the_printed_flags_make_megatron_pad_to_the_rows_that_there_are(rows, parallel):
    flags = shlex.split(checkpoint_flags(Path("x"), 49_352, rows, parallel)["megatron_lm"])
    multiple = parallel * int(
        dict(zip(flags[::2], flags[1::2], strict=True)).get("--make-vocab-size-divisible-by", 128)
    )
    assert -(-49_352 // multiple) * multiple == rows
