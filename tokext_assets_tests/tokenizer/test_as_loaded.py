"""The output means what Transformers makes of the base."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from tokenizers import Tokenizer
from transformers import AutoTokenizer

import tokext_assets
from tokext_assets.tokenizer.opening import open_tokenizer
from tokext_assets_tests.bases import write_model
from tokext_assets_tests.checkpoint.conftest import INPUT, weights
from tokext_assets_tests.conftest import ENGLISH, HINDI, edit, lines, load, vocab_size
from tokext_assets_tests.tokenizer.conftest import TEKKEN
from tokext_assets_tests.tokenizer.irregular import IRREGULAR, TEXTS, irregular


def checkpoint(base, method="add", output="out", **keys):
    """Returns the warnings of both steps, and the report."""
    summary = tokext_assets.extend(
        model_id=base, method=method, extension_size=40, corpus=HINDI, output_dir=f"{output}-tokenizer"
    )
    arm = "replace" if method == "replace" else "add"
    report = tokext_assets.init_embeddings(
        base_model=base, extended_tokenizer=summary["output"], method="subword", arm=arm, output_dir=output, **keys
    )
    return " ".join(summary["warnings"] + report["warnings"]), report


def tokens(tokenizer, text):
    return tokenizer.convert_ids_to_tokens(tokenizer(text)["input_ids"])


@pytest.mark.parametrize("method", ["add", "replace"])
@pytest.mark.parametrize("kind", IRREGULAR)
def test_what_is_outside_tokenizer_json_is_kept(base, kind, method):
    folder = irregular(base("smol"), kind, Path("tokenizer"))
    model = write_model(Path("base").resolve(), folder)
    warnings, report = checkpoint(model, method)
    before, after = (AutoTokenizer.from_pretrained(each) for each in (model, "out"))
    for token, old in before.get_added_vocab().items():
        assert torch.equal(weights("out")[INPUT][after.convert_tokens_to_ids(token)], weights(model)[INPUT][old])
    assert ("<extra>" in after.get_vocab()) == ("<extra>" in before.get_vocab())
    assert not isinstance(load("out/tokenizer_config.json").get("extra_special_tokens"), list)
    assert ("Transformers loads it as id" in warnings) == (kind == "renamed in the config")
    if kind in ("add_bos_token", "add_eos_token"):  # Transformers 5 ignores these keys, and 4 does not.
        assert tokens(after, "a") == (["<|endoftext|>", "a"] if "bos" in kind else ["a", "<|endoftext|>"])
        assert "as Transformers 4 does" in warnings and "overrules them" in " ".join(report["verified"])
    else:
        assert [tokens(after, text) for text in TEXTS] == [tokens(before, text) for text in TEXTS]
        assert "reference ids" in (verified := " ".join(report["verified"])) and "chat template" not in verified


UNDER_4 = """
import json, sys, transformers
assert transformers.__version__.startswith("4.57")
def seen(folder):
    loaded = transformers.AutoTokenizer.from_pretrained(folder)
    cuts = [loaded.convert_ids_to_tokens(loaded(text)["input_ids"]) for text in json.loads(sys.argv[1])]
    return [cuts, loaded.get_added_vocab(), loaded.bos_token, loaded.eos_token, loaded.pad_token]
print(json.dumps(list(map(seen, sys.argv[2:]))))
"""


@pytest.mark.slow
def test_transformers_4_loads_each_output_as_it_loads_its_base(base, tmp_path):
    older = ["transformers==4.57.6", "tokenizers==0.22.2", "huggingface-hub==0.36.2"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", "older", *older], check=True
    )
    folders = []
    for index, kind in enumerate(IRREGULAR):
        model = write_model(tmp_path / f"base-{index}", irregular(base("smol"), kind, Path(f"tokenizer-{index}")))
        checkpoint(model, output=f"out-{index}")
        folders += [model, f"out-{index}"]
    command = [sys.executable, "-c", UNDER_4, json.dumps(TEXTS), *folders]
    seen = json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": "older", "USE_TORCH": "0"}))
    assert dict(zip(IRREGULAR, seen[1::2], strict=True)) == dict(zip(IRREGULAR, seen[::2], strict=True))


def test_a_token_that_only_transformers_knows_stops_the_checkpoint(base, monkeypatch):
    model = write_model(Path("base").resolve(), irregular(base("smol"), "only a pad token", Path("tokenizer")))
    monkeypatch.setattr("tokext_assets.tokenizer.load_rules.named_tokens", lambda config: [])
    with pytest.raises(tokext_assets.VerificationError, match="<extra>|other ids"):
        checkpoint(model)


@pytest.mark.parametrize("method", ["add", "replace"])
def test_one_tokenizer_serves_sibling_models(model, extended, method):
    chat, arm = [{"role": "user", "content": "hi"}], {"arm": method, "output_dir": "out"}
    sibling = shutil.copytree(model("instruct"), "sibling")
    for name in ("tokenizer.json", "tokenizer_config.json"):
        Path(sibling, name).write_text(Path(sibling, name).read_text().replace("<gh_stars>", "<tool_call>"))
    report = tokext_assets.init_embeddings(base_model=sibling, extended_tokenizer=extended("smol", method), **arm)
    before, after = (AutoTokenizer.from_pretrained(folder) for folder in (sibling, "out"))
    assert after.apply_chat_template(chat, tokenize=False) == before.apply_chat_template(chat, tokenize=False)
    assert after.eos_token_id == load("out/config.json")["eos_token_id"] == 2 and after.pad_token == before.pad_token
    assert (
        after.encode("<tool_call>") == before.encode("<tool_call>")
        and "ids through the chat template" in report["verified"]
    )

    report = tokext_assets.init_embeddings(base_model=model(), extended_tokenizer=extended("instruct", method), **arm)
    after = AutoTokenizer.from_pretrained("out")
    assert (after.chat_template, after.eos_token_id) == (None, 0) and "the model's own" in report["warnings"][0]


@pytest.mark.parametrize("lists_specials", [False, True])
def test_a_mistral_folder_with_only_tekken_json(model, lists_specials):
    tekken = load(TEKKEN)
    tekken = {"config": tekken["config"] | {"default_vocab_size": 1500}, "vocab": tekken["vocab"][:500]}
    if lists_specials:
        tekken["special_tokens"] = [
            {"rank": i, "token_str": t, "is_control": True} for i, t in enumerate(["<unk>", "<s>", "</s>", "[OWN]"])
        ]
    (folder := Path("tekken")).mkdir()
    (folder / "tekken.json").write_text(json.dumps(tekken))
    base = write_model(Path("base").resolve(), folder, "mistral")
    (base / "params.json").write_text("{}")
    warnings, _ = checkpoint(base)
    after = AutoTokenizer.from_pretrained("out")
    assert (after.bos_token_id, after.eos_token_id, len(after)) == (1, 2, 1540) and "params.json" in warnings
    assert after.encode("a b") == [1, *tokext_assets.from_pretrained(folder / "tekken.json").tokenize("a b")]
    assert after.convert_ids_to_tokens(3) == ("[OWN]" if lists_specials else "[INST]")


@pytest.mark.parametrize("change", [{"add_prefix_space": True}, {"dropout": 0.3}])
@pytest.mark.parametrize("method", ["add", "replace"])
def test_a_base_with_a_prefix_space_or_dropout_is_extended(model, change, method):
    folder = Path(shutil.copytree(model("gpt2", "llama"), "base")).resolve()
    spec, part = load(folder / "tokenizer.json"), "model" if "dropout" in change else "pre_tokenizer"
    edit(folder / "tokenizer.json", **{part: spec[part] | change})
    edit(
        folder / "tokenizer_config.json",
        tokenizer_class="PreTrainedTokenizerFast",
        eos_token="<|endoftext|>",
        add_prefix_space=part != "model",
    )
    assert ("dropout" in checkpoint(folder, method)[0]) == ("dropout" in change)
    before, after = (open_tokenizer(each).backend for each in (folder, "out"))
    for text in [*lines(ENGLISH), "It's 5,  ok<|endoftext|>(yes).", " a"]:
        assert after.encode(text).tokens == before.encode(text).tokens
    assert after.decode(after.encode(lines(HINDI)[0]).ids).strip() == lines(HINDI)[0]
    assert Tokenizer.from_file("out/tokenizer.json").model.dropout == pytest.approx(change.get("dropout"))


@pytest.mark.parametrize(("saved_with", "loaded_with"), [(False, False), (True, False), (True, True)])
def test_a_qwen_checkpoint_survives_being_saved_again(model, extended, saved_with, loaded_with):
    tokext_assets.init_embeddings(
        base_model=model("qwen", "qwen2"), extended_tokenizer=extended("qwen"), method="subword", output_dir="out"
    )
    AutoTokenizer.from_pretrained("out", trust_remote_code=saved_with).save_pretrained("again")
    shutil.copy("out/config.json", "again")
    loaded = AutoTokenizer.from_pretrained("again", trust_remote_code=loaded_with)
    assert loaded(lines(HINDI))["input_ids"] == open_tokenizer("out").encode(lines(HINDI))


def test_a_changed_pattern_declines_mistrals_regex_fix_and_a_base_that_takes_it_keeps_it(base, extended):
    assert load(extended("llama3") / "tokenizer_config.json")["fix_mistral_regex"] is False
    folder = Path(shutil.copytree(base("llama3"), "base"))
    edit(folder / "tokenizer_config.json", fix_mistral_regex=True)
    files = open_tokenizer(folder)
    assert files.config["fix_mistral_regex"] is False and vocab_size(folder) == files.size
    assert [piece for piece, _ in files.backend.pre_tokenizer.pre_tokenize_str("123")] == ["1", "2", "3"]
