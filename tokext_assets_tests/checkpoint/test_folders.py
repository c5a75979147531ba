"""Model folders as people have them, and what people do with a checkpoint next."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from transformers import AutoModelForCausalLM, AutoTokenizer

from tokext_assets.tokenizer.opening import open_tokenizer
from tokext_assets_tests.bases import TINY
from tokext_assets_tests.checkpoint.architectures import write_architecture
from tokext_assets_tests.checkpoint.conftest import INPUT, OUTPUT, SMALL_BUDGETS, edit_weights, weights
from tokext_assets_tests.conftest import edit, load, vocab_size

pytestmark = pytest.mark.usefixtures("short_fit")


@pytest.fixture
def folder(model, tmp_path):
    return shutil.copytree(model(), tmp_path / "base")


def head_of(folder):
    return AutoModelForCausalLM.from_pretrained(folder).lm_head.weight


@pytest.mark.parametrize("kind", ["a file beside an index", "named in the config"])
def test_the_weights_are_those_that_transformers_loads(folder, model, resize, kind):
    if kind == "named in the config":
        shutil.copy(model(seed=1) / "model.safetensors", folder / "own.safetensors")
        edit(folder / "config.json", transformers_weights="own.safetensors")
    else:
        shutil.copytree(model(seed=1, shard="30KB"), folder, dirs_exist_ok=True)
    report = resize(folder)
    assert (
        torch.equal(head_of("out")[: report["kept_rows"]], head_of(folder)) and ".safetensors" in report["warnings"][0]
    )


def test_what_a_user_saved_into_an_output_is_not_loaded_with_the_next(model, resize):
    sharded = model(shard="30KB")
    resize(sharded)
    shutil.copy(model(seed=1) / "model.safetensors", "out")
    Path("out/chat_template.jinja").write_text("mine")
    report = resize(sharded)
    assert torch.equal(head_of("out")[: report["kept_rows"]], head_of(sharded))
    assert AutoTokenizer.from_pretrained("out").chat_template is None
    assert sorted(path.name for path in Path("out").glob("set-aside-*/*")) == [
        "chat_template.jinja",
        "model.safetensors",
    ]


def test_after_replace_ids_move_at_any_depth_and_a_doubtful_one_is_refused(model, resize, refusal, extended, tmp_path):
    folder = shutil.copytree(model("llama3"), tmp_path / "base")
    special = vocab_size(folder) - 200
    nested = {"image_token_id": special, "parts": [{"start_id": special + 1}], "num_image_tokens": special}
    codec = {"vocab_size": 9000, "pad_token_id": special}
    edit(
        folder / "config.json",
        vision_config=nested,
        codec_config=codec,
        audio_offset=special,
        special_token_ids={"a": special + 2},
    )
    (folder / "processor_config.json").write_text(json.dumps({"video_token_index": special + 3}))
    (folder / "chat_generation_config.json").write_text(json.dumps({"eos_token_id": [special + 4]}))
    (folder / "modeling_own.py").write_text(f"size = {special}\nIMAGE_TOKEN = {special}\n")
    keys = {"extended_tokenizer": extended("llama3", "replace"), "arm": "replace", "method": "subword"}
    assert "ids: audio_offset" in (message := refusal("init-embeddings", base_model=folder, **keys))
    assert "modeling_own.py, line 2. Use method=add" in message
    edit(folder / "config.json", audio_offset=None)
    (folder / "modeling_own.py").write_text(f"size = {special}\n")
    resize(folder, "llama3", "replace")
    config, old, new = load("out/config.json"), open_tokenizer(folder), open_tokenizer("out")
    found = [
        config["vision_config"]["image_token_id"],
        config["vision_config"]["parts"][0]["start_id"],
        config["special_token_ids"]["a"],
    ]
    found += [
        load("out/processor_config.json")["video_token_index"],
        *load("out/chat_generation_config.json")["eos_token_id"],
    ]
    assert found[0] != special and list(map(new.token, found)) == [old.token(special + i) for i in range(5)]
    assert (config["codec_config"], config["vision_config"]["num_image_tokens"]) == (codec, special)


def test_an_id_that_only_the_config_class_supplies_moves_too(base, resize, tmp_path):
    folder = tmp_path / "base"
    assert not write_architecture("phi4_multimodal", base("llama3"), folder)
    before = transformers.AutoConfig.from_pretrained(folder)
    resize(folder, "llama3", "replace")
    after, old, new = transformers.AutoConfig.from_pretrained("out"), open_tokenizer(folder), open_tokenizer("out")
    assert new.token(after.vision_config.image_token_id) == old.token(before.vision_config.image_token_id)
    assert new.token(after.audio_config.audio_token_id) == old.token(before.audio_config.audio_token_id)


@pytest.mark.parametrize("keys", [{}, {"method": "baseline", "baseline__mode": "hf_default"}, {"method": "calibrated"}])
@pytest.mark.parametrize("head_is_input", [False, True])
def test_tables_that_were_equal_stay_equal(folder, resize, keys, head_is_input):
    copies = {"model.layers.2.embed_tokens.weight": INPUT, "model.layers.2.shared_head.head.weight": OUTPUT}
    for pairs in ({OUTPUT: INPUT} if head_is_input else {}, copies):
        edit_weights(folder, lambda t, pairs=pairs: t.update({copy: t[main].clone() for copy, main in pairs.items()}))
    report, written = resize(folder, **keys, **SMALL_BUDGETS), weights("out")
    assert all(torch.equal(written[copy], written[main]) for copy, main in copies.items())
    assert torch.equal(written[INPUT], written[OUTPUT]) == head_is_input and not report["tied"]


def test_the_bases_other_files_and_settings_are_carried_or_named(folder, resize):
    for name in ("USAGE_POLICY", "README.md", "original/params.json", "model.gguf", "policy.pt"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("{}")
    (folder / "generation_config.json").unlink()
    edit(folder / "config.json", do_sample=True, top_k=7)
    edit(folder / "tokenizer_config.json", auto_map={"AutoProcessor": "own.Processor"})
    (warning,) = resize(folder)["warnings"]
    assert Path("out/USAGE_POLICY").is_file() and "model.gguf, original, policy.pt." in warning
    assert load("out/tokenizer_config.json")["auto_map"] == {"AutoProcessor": "own.Processor"}
    assert [AutoModelForCausalLM.from_pretrained(each).generation_config.top_k for each in (folder, "out")] == [7, 7]


def test_a_count_that_cuts_the_logits_grows_and_an_unknown_one_is_refused(folder, resize, refusal, extended):
    size = load(folder / "config.json")["vocab_size"] - 1
    edit(folder / "config.json", unpadded_vocab_size=size, draft_vocab_size=size)
    keys = {"base_model": folder, "extended_tokenizer": extended("smol"), "method": "subword"}
    assert "draft_vocab_size may keep" in refusal("init-embeddings", **keys)
    edit(folder / "config.json", draft_vocab_size=None)
    assert resize(folder)["vocab_size"] == load("out/config.json")["unpadded_vocab_size"]


def test_a_token_that_is_added_later_can_be_generated(model, resize):
    assert resize(model())["padding_rows"]
    tokenizer, loaded = AutoTokenizer.from_pretrained("out"), AutoModelForCausalLM.from_pretrained("out")
    tokenizer.add_special_tokens({"eos_token": "<|end_of_turn|>"})
    end = torch.tensor([tokenizer.eos_token_id])
    loaded.lm_head.register_forward_hook(lambda _, __, logits: logits.index_fill(-1, end, 50.0))
    assert loaded.generate(torch.tensor([[5]]), max_new_tokens=4, eos_token_id=end).tolist() == [[5, int(end)]]


@pytest.mark.parametrize(
    ("name", "model_type", "warns"), [("gemma", "gemma2", True), ("smol", "cohere", True), ("smol", "llama", False)]
)
def test_untie_warns_where_other_libraries_assume_a_tied_head(model, resize, name, model_type, warns):
    report = resize(model(name, model_type, tie_word_embeddings=True), name, untie=True)
    assert ("vLLM" in " ".join(report["warnings"])) == warns


def test_calibrated_takes_a_base_whose_last_rows_are_zero(folder, resize):
    edit_weights(folder, lambda t: t[INPUT][-64:].zero_())
    assert resize(folder, method="calibrated", **SMALL_BUDGETS)["tables"][0]["untrained_rows"] == 64


def test_an_engine_that_runs_no_model_needs_none_of_its_packages(folder, resize, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    (folder / "modeling_own.py").write_text("import mamba_ssm\n")
    edit(folder / "config.json", auto_map={"AutoModelForCausalLM": "modeling_own.Model"})
    assert resize(folder, trust_remote_code=True)["new_rows"] == 200


def test_a_key_for_a_part_that_the_model_lacks_is_no_second_vocabulary(base, resize, tmp_path):
    pytest.importorskip("transformers.models.qwen4_moe")
    folder = tmp_path / "base"
    assert not write_architecture("qwen4_moe_text", base("llama3"), folder)
    assert load(folder / "config.json")["ngram_vocab_size_base"] > 1e6 and resize(folder, "llama3")["new_rows"] == 200


def test_a_refusal_names_the_real_cause(folder, model, extended, refusal):
    def message(base_model):
        return refusal("init-embeddings", base_model=base_model, extended_tokenizer=extended("smol"))

    (adapter := Path("adapter")).mkdir()
    (adapter / "adapter_config.json").write_text('{"base_model_name_or_path": "owner/base"}')
    assert "an adapter for owner/base" in message("./adapter")
    assert "merge_and_unload" in refusal("extend", model_id="./adapter", method="add", language="hindi")

    size = vocab_size(folder)
    text = TINY | {
        "vocab_size": size,
        "cross_attention_layers": [1],
        "pad_token_id": 0,
        "bos_token_id": 0,
        "eos_token_id": 0,
    }
    vision = {
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_global_layers": 1,
        "attention_heads": 2,
    }
    vision |= {"intermediate_layers_indices": [0], "vision_output_dim": 32, "image_size": 28}
    transformers.MllamaForConditionalGeneration(
        transformers.MllamaConfig(text_config=text, vision_config=vision)
    ).save_pretrained(folder)
    assert f"differ in height by design: {size + 8:,} input embeddings" in message(folder)
    per_layer = model("smol", "gemma4_text", vocab_size_per_layer_input=size - 50, hidden_size_per_layer_input=8)
    assert "second vocabulary" in message(per_layer)


def test_running_out_of_gpu_memory_is_one_message(model, extended, refusal, monkeypatch):
    def exhausted(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    monkeypatch.setattr("tokext_assets.training.model.ExtendedModel.states", exhausted)
    keys = {"base_model": model(), "extended_tokenizer": extended("smol"), "method": "calibrated"}
    assert "the GPU ran out of memory" in refusal("init-embeddings", **keys, **SMALL_BUDGETS)
