import shutil
import signal
from collections import namedtuple
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tokext_assets.checkpoint import writer
from tokext_assets.tokenizer.opening import open_tokenizer
from tokext_assets.utils.model_files import model_folder
from tokext_assets_tests.bases import PYTHIA, SMOL
from tokext_assets_tests.checkpoint.conftest import INPUT, OUTPUT, SMALL_BUDGETS, edit_weights, weights
from tokext_assets_tests.conftest import HINDI, edit, lines, load, vocab_size

MAMBA = {"mamba_num_heads": 4, "mamba_head_dim": 16, "n_groups": 1, "ssm_state_size": 8, "chunk_size": 16}
ROWS = object()
"""Stands for the size of the vocabulary."""
ARCHITECTURES = {
    "tied": ("smol", "llama", {"tie_word_embeddings": True, "dtype": "bfloat16"}),
    "untied, sharded": ("llama2", "llama", {"shard": "30KB"}),
    "padded": ("neox", "gpt_neox", {"vocab_size": 2688, "dtype": "float16"}),
    "biased": ("smol", "phi", {}),
    "nested": ("gemma", "gemma3", {}),
    "capped logits": ("gemma", "gemma2", {"final_logit_softcapping": 0.5}),
    "scaled logits": ("smol", "cohere", {}),
    "per-layer table": (
        "gemma",
        "gemma4_text",
        {"vocab_size_per_layer_input": ROWS, "hidden_size_per_layer_input": 8},
    ),
    "hybrid": ("smol", "nemotron_h", {"hybrid_override_pattern": "M*-", "num_hidden_layers": 3, **MAMBA}),
    "overruled pattern": ("qwen", "qwen2", {}),
    "a layer as wide as the vocabulary": ("llama2", "llama", {"intermediate_size": ROWS, "num_hidden_layers": 1}),
}


def reloaded(folder):
    model, loading = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    assert not any(loading.values()), loading
    return model


def is_tied(model):
    return model.get_input_embeddings().weight is model.get_output_embeddings().weight


@pytest.mark.parametrize(("how", "engine"), [("add", "subword"), ("replace", "subword"), ("replace", "calibrated")])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.usefixtures("short_fit")
def test_the_checkpoint_reloads_and_is_the_base_on_old_tokens(base, model, resize, architecture, how, engine):
    name, model_type, keys = ARCHITECTURES[architecture]
    if architecture == "hybrid":
        pytest.importorskip("transformers", "5.6", "its Nemotron-H has no MLP layers")
    folder = model(name, model_type, **{k: vocab_size(base(name)) if v is ROWS else v for k, v in keys.items()})
    report = resize(folder, name, how, method=engine, **SMALL_BUDGETS | {"calibrated__tokens": 200})
    before, after = reloaded(folder), reloaded("out")
    assert is_tied(before) == is_tied(after) == report["tied"]
    assert {t.dtype for t in weights("out").values()} == {t.dtype for t in weights(folder).values()}
    assert len(after.get_input_embeddings().weight) == report["rows"] and report["rows"] % 128 == 0
    assert how == "replace" or report["rows"] >= report["base_rows"]

    old, new = open_tokenizer(folder), open_tokenizer("out")
    text = "The quick brown fox, 12 times."
    old_ids, new_ids = (files.encode([text])[0] for files in (old, new))
    with torch.no_grad():
        expected, found = before(torch.tensor([old_ids])).logits[0], after(torch.tensor([new_ids])).logits[0]
    torch.testing.assert_close(found[:, new_ids], expected[:, old_ids])
    assert found.softmax(-1)[:, new.size :].sum(-1).max() <= 1.01 * report["padding_probability_bound"]
    assert not after.generation_config.suppress_tokens

    tokenizer = AutoTokenizer.from_pretrained("out")
    assert tokenizer(lines(HINDI), add_special_tokens=False)["input_ids"] == new.encode(lines(HINDI))
    prompt = tokenizer("भारत एक", return_tensors="pt")
    generated = after.generate(**prompt, min_new_tokens=3, max_new_tokens=3, do_sample=False)
    assert generated.shape[1] == prompt["input_ids"].shape[1] + 3 and generated.max() < new.size


@pytest.mark.parametrize(("hub_id", "name"), [(SMOL, "smol"), (PYTHIA, "neox")])
def test_real_models_keep_their_text_and_padding_is_negligible(resize, hub_id, name):
    report = resize(hub_id, f"{name}-whole", "expand")
    prompt = AutoTokenizer.from_pretrained("out")("The capital of France is", return_tensors="pt")
    with torch.no_grad():
        found, expected = (
            AutoModelForCausalLM.from_pretrained(m, dtype=torch.float32)(**prompt).logits for m in ("out", hub_id)
        )
    kept = report["kept_rows"]
    torch.testing.assert_close(found[..., :kept], expected[..., :kept])
    assert report["padding_rows"] > 0 and found.softmax(-1)[..., report["vocab_size"] :].sum(-1).max() < 1e-4


def test_after_replace_every_id_names_the_same_string(model, resize, tmp_path):
    folder = shutil.copytree(model("llama3", hidden_size=8), tmp_path / "base")
    bos = vocab_size(folder) - 256
    edit(folder / "config.json", eos_token_id=[bos + 1, bos + 9], extra={"image_token_index": bos + 10})
    edit(
        folder / "generation_config.json",
        eos_token_id=[bos + 1, bos + 8],
        suppress_tokens=[bos + 2],
        bad_words_ids=[[bos + 3]],
    )
    resize(folder, "llama3", "replace")
    config, generation, new = load("out/config.json"), load("out/generation_config.json"), open_tokenizer("out").backend
    found = [
        config["bos_token_id"],
        *config["eos_token_id"],
        config["extra"]["image_token_index"],
        *generation["eos_token_id"],
    ]
    found += [generation["suppress_tokens"][0], generation["bad_words_ids"][0][0], *new.encode("").ids]
    expected = [bos + offset for offset in (0, 1, 9, 10, 1, 8, 2, 3, 0)]
    assert found != expected
    assert list(map(new.id_to_token, found)) == list(map(open_tokenizer(folder).backend.id_to_token, expected))


def test_only_shards_with_a_table_change_and_the_index_is_the_truth(model, resize, tmp_path):
    folder = shutil.copytree(model("llama2", "llama", shard="30KB"), tmp_path / "base")
    (folder / "model-stray.safetensors").write_text("not in the index")
    (folder / "modeling_own.py").write_text("raise SystemExit('remote code ran')")
    edit(folder / "config.json", auto_map={"AutoModelForCausalLM": "modeling_own.Model"})
    index = load(folder / "model.safetensors.index.json")["weight_map"]
    untouched = set(index.values()) - {index[INPUT], index[OUTPUT]}
    for hard_links in (False, True):
        resize(folder, "llama2", hard_links=hard_links, pad_to_multiple_of=1000)
        assert untouched and all(Path("out", name).read_bytes() == (folder / name).read_bytes() for name in untouched)
        assert {name for name in index.values() if Path("out", name).samefile(folder / name)} == (
            untouched if hard_links else set()
        )
    written = load("out/model.safetensors.index.json")
    assert written["weight_map"] == index and len(weights("out")[INPUT]) == 3000
    assert written["metadata"]["total_size"] == sum(tensor.nbytes for tensor in weights("out").values())
    assert Path("out/modeling_own.py").exists() and not Path("out/model-stray.safetensors").exists()


@pytest.mark.parametrize("source", ["tiny", "sharded", "openai-community/gpt2"])
def test_untie_adds_a_head_and_says_what_it_costs(model, resize, source):
    shard = "30KB" if source == "sharded" else "1GB"
    folder = model_folder(source) if "/" in source else model(tie_word_embeddings=True, shard=shard)
    report = resize(folder, "gpt2-whole" if "/" in source else "smol", untie=True, subword__output_averaging="first")
    after = reloaded("out")
    inputs, outputs = after.get_input_embeddings().weight, after.get_output_embeddings().weight
    kept = report["kept_rows"]
    assert not is_tied(after) and report["parameters_added_by_untying"] == outputs.numel()
    assert torch.equal(inputs[:kept], outputs[:kept]) and not torch.equal(inputs[kept:], outputs[kept:])


def test_a_tied_head_that_is_stored_too_and_an_extra_heads_table_follow(model, resize, tmp_path):
    folder = shutil.copytree(model(tie_word_embeddings=True), tmp_path / "base")
    edit_weights(folder, lambda t: t.update({OUTPUT: t[INPUT].clone(), "mtp.embed_tokens.weight": t[INPUT] * 2}))
    assert resize(folder)["tied"]
    written = weights("out")
    assert torch.equal(written[OUTPUT], written[INPUT])
    torch.testing.assert_close(written["mtp.embed_tokens.weight"], 2 * written[INPUT])


def test_our_own_checkpoint_can_be_extended_again(model, resize, tokext):
    report = resize(model(), output_dir="first")
    edit(
        "first/generation_config.json", suppress_tokens=[3, *range(report["vocab_size"], report["rows"])]
    )  # As the first release did.
    tokext("extend", model_id="first", method="add", extension_size=30, corpus__path=HINDI, output_dir="again")
    assert resize("first", extended_tokenizer="again/add")["new_rows"] == 30
    assert load("out/generation_config.json")["suppress_tokens"] == [3]


def test_the_chat_template_reaches_the_checkpoint(base, model, resize):
    resize(model("instruct"), "instruct", "replace")
    chat = [{"role": "user", "content": "hi"}]
    before, after = (
        AutoTokenizer.from_pretrained(f).apply_chat_template(chat, tokenize=False) for f in (base("instruct"), "out")
    )
    assert "<|im_start|>" in before and before == after


def truncate(folder):
    (folder / "model.safetensors").write_bytes((folder / "model.safetensors").read_bytes()[:-99])


def lose_a_shard(folder):
    (folder / "model.safetensors").unlink()
    (folder / "model.safetensors.index.json").write_text('{"weight_map": {"a": "model-2.safetensors"}}')


@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        (lambda f: edit(f / "config.json", quantization_config={"quant_method": "gptq"}), "quantised (gptq)"),
        (
            lambda f: edit(f / "config.json", model_type="own", auto_map={"AutoConfig": "own.Config"}),
            "trust_remote_code=true",
        ),
        (lambda f: edit(f / "config.json", vocab_size=vocab_size(f) - 50), "row_count_mismatch"),
        (lambda f: (f / "model.safetensors").rename(f / "pytorch_model.bin"), "safetensors weights only"),
        (
            lambda f: edit_weights(f, lambda t: t.update(routes=torch.zeros(vocab_size(f), 2, dtype=torch.long))),
            "routes",
        ),
        (lambda f: edit_weights(f, lambda t: t[INPUT].zero_()), "mostly zeros"),
        (lambda f: edit_weights(f, lambda t: t[OUTPUT][7].fill_(torch.nan)), "not finite"),
        (truncate, "truncated"),
        (lose_a_shard, "lacks model-2.safetensors"),
    ],
)
def test_an_unsupported_or_damaged_base_is_refused(model, extended, refusal, tmp_path, damage, expected):
    damage(folder := shutil.copytree(model(), tmp_path / "base"))
    assert expected in refusal("init-embeddings", base_model=folder, extended_tokenizer=extended("smol"))


def test_a_tokenizer_that_does_not_fit_is_refused(base, model, extended, refusal, tmp_path):
    def message(tokenizer, **keys):
        return refusal(
            "init-embeddings", **{"base_model": model(), "extended_tokenizer": tokenizer, "method": "subword"} | keys
        )

    assert "replace_tokenizer_rejected" in message(extended("smol", "replace"), arm="add")
    assert "id_remap.json, which is missing" in message(extended("smol"), arm="replace")
    assert "nothing to add" in message(base("smol"))
    assert "not made from this base" in message(extended("gpt2"))
    assert "row_count_mismatch" in message(extended("smol"), base_model=model(vocab_size=6000))
    assert "one of the inputs" in message(extended("smol"), output_dir=model())
    broken = shutil.copytree(extended("smol", "replace"), tmp_path / "broken")
    edit(broken / "id_remap.json", **{"5": 999_999})
    assert "out of range" in message(broken, arm="replace")
    for key, value in [("method", "magic"), ("arm", "both"), ("dtype", "int8"), ("baseline.mode", "x")]:
        assert f"{key}: unknown value" in message(extended("smol"), **{key: value})
    assert "output_dir" in message(extended("smol"), output_dir="''")
    assert "temperature" in message(extended("smol"), subword__temperature=0)


@pytest.mark.parametrize(("row", "expected"), [(-9, "kept embeddings"), (8, "not finite")])
def test_verification_stops_a_wrong_checkpoint(model, extended, refusal, monkeypatch, row, expected):
    resized, row = writer._resized, vocab_size(model()) + row
    monkeypatch.setattr(writer, "_resized", lambda *a: resized(*a).index_fill_(0, torch.tensor(row), torch.inf))
    assert expected in refusal("init-embeddings", base_model=model(), extended_tokenizer=extended("smol"))


def test_a_stopped_job_leaves_no_unfinished_checkpoint(model, extended, tokext, resize, monkeypatch):
    def stopped(*_):
        assert tokext("gc").out == "Nothing to free.\n"  # It is still being written.
        shutil.copytree(*Path().glob(".out.*"), "as-a-kill-leaves-it")
        signal.raise_signal(signal.SIGTERM)

    with monkeypatch.context() as patch:
        patch.setattr("tokext_assets.checkpoint.resize.write_configs", stopped)
        tokext(
            "init-embeddings",
            base_model=model(),
            extended_tokenizer=extended("smol"),
            method="subword",
            output_dir="out",
            status=143,
        )
    assert not list(Path().glob(".out*"))
    for clean_up in (lambda: resize(model()), lambda: tokext("gc")):
        shutil.copytree("as-a-kill-leaves-it", ".out.0123456789ab.partial")
        clean_up()
        assert not list(Path().glob(".out*"))
    again = tokext(
        "init-embeddings", base_model=model(), extended_tokenizer=extended("smol"), method="subword", output_dir="out"
    )
    assert "replaces the earlier output in out (200 embeddings by subword)" in again.err


def test_a_full_disk_is_foreseen(model, extended, refusal, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: namedtuple("Usage", "free")(1000))
    assert "Free some space" in refusal("init-embeddings", base_model=model(), extended_tokenizer=extended("smol"))


def test_a_special_token_with_no_row_gets_the_mean(model, resize, tokext, tmp_path):
    folder = shutil.copytree(model(), tmp_path / "base")
    tokenizer = open_tokenizer(folder).backend
    tokenizer.add_special_tokens(["<image_soft_token>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    tokext("extend", model_id=folder, method="add", extension_size=9, corpus__path=HINDI, output_dir="own")
    report = resize(folder, extended_tokenizer="own/add")
    assert "<image_soft_token>" in report["warnings"][0] and report["new_rows"] == 10
    torch.testing.assert_close(weights("out")[OUTPUT][vocab_size(model())], weights(folder)[OUTPUT].mean(0))
