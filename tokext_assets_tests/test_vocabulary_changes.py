"""Each change of vocabulary, from a recipe to its verdict, training and export."""

import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from tokext_assets.tokenizer.opening import open_tokenizer
from tokext_assets_tests.conftest import (
    ENGLISH,
    VIETNAMESE,
    build,
    edit,
    lines,
    load,
    shuffled,
    vocab_size,
    write_lines,
)

INPUT, OUTPUT = "model.embed_tokens.weight", "lm_head.weight"
CALLS = {"<call>": "call a tool", "</call>": None, "<reply>": "the tool's result", "</reply>": None}
SHORT = {"tokens": 400, "length": 32, "checks": 1, "check_texts": 2, "stop_when_ready": False}


def checks_of(compared, method, language="hindi"):
    (arm,) = (arm for arm in compared(language)["arms"] if arm["method"] == method)
    return arm, {check["name"]: check for check in arm["checks"]}


def exported(tokext, method, language="hindi", folder="out"):
    tokext("export", language, "--method", method, folder)
    return load(f"{folder}/tokext_manifest.json"), load_file(f"{folder}/model.safetensors")


def test_swap_keeps_the_shapes_and_prunes_untrained_rows_first(project, tokext, compared):
    before, tokens = load_file("base/model.safetensors"), open_tokenizer("base")
    (untrained,) = tokens.encode([" which"])[0]
    before[INPUT][untrained] = 0
    save_file(before, "base/model.safetensors", {"format": "pt"})
    tokext("run", "hindi", "--method", "swap")
    arm, checks = checks_of(compared, "swap")
    manifest, after = exported(tokext, "swap")
    new = manifest["new_row_ids"]
    assert {name: t.shape for name, t in after.items()} == {name: t.shape for name, t in before.items()}
    assert (after[INPUT] != before[INPUT]).any(1).nonzero().flatten().tolist() == new and len(new) == 200
    assert untrained in new and arm["freed"]["pruned_untrained"] == 1 and not manifest["base_ids_kept"]
    assert checks["token_reduction"]["passed"] and checks["token_increase"]["value"] > 0
    assert (
        "took the ids of 200" in Path("out/README.md").read_text() and "tokens pruned" in tokext("compare", "hindi").out
    )
    tokext("run", "hindi", "--until", "tokenizer", "--dry-run")
    assert "swap" not in tokext("run", "hindi", "--dry-run").out


def test_trim_is_judged_by_the_parameters_that_it_saves(project, tokext, compared):
    build("trim", vocab_size=(size := vocab_size("base") - 400), extension_size=0)
    _, checks = checks_of(compared, "trim")
    manifest, _ = exported(tokext, "trim")
    models = [AutoModelForCausalLM.from_pretrained(folder) for folder in ("base", "out")]
    assert set(checks) == {"token_increase", "reference_bpb", "parameters_saved"}
    assert checks["parameters_saved"]["value"] == pytest.approx(
        1 - models[1].num_parameters() / models[0].num_parameters()
    )
    assert (manifest["vocab_size"], manifest["new_row_ids"]) == (size, [])
    text, (old, new) = "the of and", (AutoTokenizer.from_pretrained(folder) for folder in ("base", "out"))
    logits = [m(**t(text, return_tensors="pt")).logits for m, t in zip(models, (old, new), strict=True)]
    assert torch.allclose(
        logits[0][..., old.convert_tokens_to_ids(new.convert_ids_to_tokens(range(size)))],
        logits[1][..., :size],
        atol=1e-6,
    )
    build("trim", vocab_size=700, extension_size=0)
    arm, checks = checks_of(compared, "trim")
    assert arm["verdict"] == "fail" and "raise vocab_size" in checks["token_increase"]["remedy"]


@pytest.mark.parametrize(
    ("method", "keys"), [("swap", {}), ("trim", {"extension_size": 0}), ("trim", {"extension_size": 30})]
)
def test_they_are_trained_like_any_other_arm(project, tokext, short_fit, method, keys):
    init = {"method": "distill", "distill": {"tokens": 400}, "calibrated": {"tokens": 300, "reference_tokens": 200}}
    build(method, vocab_size=vocab_size("base") - 300, init=init, adapt=SHORT, **keys)
    manifest, after = exported(tokext, method)
    assert manifest["stage"] == "adapted" and all(tensor.isfinite().all() for tensor in after.values())


@pytest.mark.parametrize("engine", ["baseline", "subword", "calibrated", "distill"])
def test_terms_and_tool_tokens_reach_an_export_whose_template_works(
    project, model, tokext, compared, short_fit, engine
):
    shutil.rmtree("base")
    shutil.copytree(model("instruct"), "base")
    terms = [f"{a}{b}mycin" for a in lines(ENGLISH)[0].split()[:5] for b in ("zo", "qua") if a.isalpha()]
    write_lines(project / "terms.txt", terms)
    init = {"method": engine, "distill": {"tokens": 400}, "calibrated": {"tokens": 300, "reference_tokens": 200}}
    build("add", tokens="terms.txt", special_tokens=CALLS, extension_size=0, init=init)
    arm, checks = checks_of(compared, "add")
    of_terms = {check["name"]: check["value"] for check in arm["readiness_checks"] if "own/terms" in check["name"]}
    assert set(checks) == {"token_increase", "reference_bpb"} and "own/terms/alone" not in of_terms
    assert of_terms["own/terms/copy"] != pytest.approx(1, abs=0.05)
    manifest, weights = exported(tokext, "add")
    old, new = (AutoTokenizer.from_pretrained(folder) for folder in ("base", "out"))
    ids = new.convert_tokens_to_ids(list(CALLS))
    assert ids == [each["id"] for each in manifest["special_tokens"]] and set(ids) <= set(new.all_special_ids)
    for table in (weights[INPUT], weights[OUTPUT]):
        assert torch.pdist(table[ids]).min() > 0.1 * table[:1000].norm(dim=1).median()
    chat = [{"role": "user", "content": f"<call>Is {terms[0]} safe?</call>"}]
    assert new.apply_chat_template(chat, tokenize=False) == old.apply_chat_template(chat, tokenize=False)
    assert {*ids[:2], *new.encode(f" {terms[0]}")} <= set(new.apply_chat_template(chat)["input_ids"])
    if engine == "baseline":
        described = weights[INPUT][old.encode(" call a tool")].mean(0)
        assert torch.cdist(described[None], weights[INPUT][ids]).argmin() == 0


def test_an_edited_list_makes_the_arm_stale_and_an_unread_key_does_not(project, grid):
    write_lines(project / "terms.txt", ["tokext"])
    build("add", until="tokenizer", tokens="terms.txt")
    Path("tokext.yaml").write_text(Path("tokext.yaml").read_text() + "protect: [absent.txt]\nvocab_size: 900\n")
    assert grid()["add"][0] != "stale"
    write_lines(project / "terms.txt", ["tokext", "another"])
    assert (grid()["add"][0], grid()["add"][2]) == ("stale", "your tokens")


def test_a_reserved_id_is_not_taken_from_a_sibling_that_named_it(model, extended, tokext, refusal):
    folder = extended("llama3", extension_size=0, special_tokens=("<call>",), use_reserved=True)
    tokext("init-embeddings", base_model=model("llama3"), extended_tokenizer=folder, method="subword", output_dir="out")
    assert load("out/init_report.json")["new_ids"] == str(vocab_size(model("llama3")) - 1)
    shutil.copytree(model("llama3"), "sibling")
    (path := Path("sibling/tokenizer.json")).write_text(path.read_text().replace("reserved_special_token_253", "tag"))
    assert "<|tag|>" in refusal("init-embeddings", base_model="sibling", extended_tokenizer=folder)


def test_the_steps_take_swap_and_name_the_arm_to_set(model, extended, tokext, refusal):
    keys = {"base_model": model(), "extended_tokenizer": extended("smol", "swap")}
    assert "Set arm=swap" in refusal("init-embeddings", arm="add", **keys)
    tokext("init-embeddings", method="subword", output_dir="out", **keys)
    assert load("out/init_report.json")["parameters_added"] == 0
    tokext("evaluate", tokenizer=keys["extended_tokenizer"], corpus__path=ENGLISH, output="english.json")
    assert load("english.json")["metrics"]["new_tokens_used"] == 0


@pytest.mark.parametrize(("method", "keys"), [("add", {}), ("trim", {"vocab_size": 1400, "extension_size": 40})])
def test_an_earlier_language_is_protected_scored_and_named(project, tokext, compared, method, keys):
    build("add")
    first, _ = exported(tokext, "add", folder="first")
    write_lines(project / "vi.txt", shuffled(VIETNAMESE, 16))
    keys = keys | {"base_model": "./first", "corpus": {"path": "vi.txt", "heldout_fraction": 0.2}}
    build(method, language="vietnamese", **keys)
    assert "earlier/hindi" in [table["eval_set"] for table in compared("vietnamese")["tables"]]
    assert checks_of(compared, method, "vietnamese")[1]["earlier_bpb"]["value"] is not None
    second, _ = exported(tokext, method, "vietnamese")
    (earlier,), old, new = second["earlier_languages"], open_tokenizer("first"), open_tokenizer("out")
    assert earlier["language"] == "hindi" and "extended for hindi and vietnamese" in Path("out/README.md").read_text()
    assert list(map(new.token, earlier["new_row_ids"])) == list(map(old.token, first["new_row_ids"]))

    # A manifest of the first release names no texts, and this one's text has moved.
    edit("first/tokext_manifest.json", texts=None, export_id=None)
    Path("hindi.txt").rename("moved.txt")
    build(method, language="vietnamese", **keys)
    arm, checks = checks_of(compared, method, "vietnamese")
    assert checks["earlier_bpb"]["passed"] is None and arm["verdict"] != "pass"
    build(method, language="vietnamese", corpora={"hindi": {"path": "moved.txt"}}, **keys)
    assert checks_of(compared, method, "vietnamese")[1]["earlier_bpb"]["value"] is not None


def test_an_arm_that_saves_too_little_is_told_what_would_help(project, compared):
    write_lines(project / "vi.txt", shuffled(VIETNAMESE, 64))
    keys = {"language": "vietnamese", "corpus": {"path": "vi.txt"}, "until": "tokenizer"}
    build("add", extension_size=5, **keys)
    flag = compared("vietnamese")["flags"][0]
    assert "raise extension_size" in flag and "whole_words" not in flag
    build("add", extension_size=5, whole_words=True, **keys)
    assert "set whole_words=false" in compared("vietnamese")["flags"][0]
    shutil.copytree(project / "base", "better")
    step = build("add", extension_size=5000, **keys)
    for path in (step.store.home / "artifacts/tokenizer" / step.lineage["tokenizer"]).glob("tokenizer*.json"):
        shutil.copy(path, "better")
    build("add", base_model="./better", extension_size=40, target_only=False, **keys)
    flag = compared("vietnamese")["flags"][0]
    build("add", base_model="./better", extension_size=40, target_only=False, pretokenizer="phrases", **keys)
    saving = checks_of(compared, "add", "vietnamese")[1]["token_reduction"]["value"]
    assert f"pretokenizer=phrases, which saves {saving:.0%}" in flag
