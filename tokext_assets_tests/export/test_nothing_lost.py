"""Trained weights and users' edits are never passed over or deleted, and an export tells nothing of its maker."""

import json
import shutil
from pathlib import Path

import peft
import pytest
import torch
import transformers

import tokext_assets
from tokext_assets.model.adapters import write_merged
from tokext_assets.model.checkpoint import Checkpoint
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.files import file_names
from tokext_assets_tests.conftest import ENGLISH, HINDI, append, build, lines, load, stored
from tokext_assets_tests.training.conftest import SHORT

pytestmark = pytest.mark.usefixtures("project")
EXPORT = ["export", "hindi", "--method", "add", "out"]


def test_a_trained_checkpoint_of_other_settings_is_not_passed_over(tokext, refusal):
    trained = build("add", adapt=SHORT, extension_size=60).lineage["adapted"]
    build("add")
    message = refusal(*EXPORT)
    assert "trained checkpoint of hindi/add is stale" in message and "--stage resized" in message
    tokext("gc")
    manifest = tokext_assets.export("hindi", "out", "add", stale=True)
    assert (manifest["lineage"]["adapted"], len(manifest["new_row_ids"])) == (trained, 60)
    assert tokext_assets.export("hindi", "out", "add", stage="resized")["stage"] == "resized"


@pytest.mark.parametrize("name", ["model.safetensors", "README.md"])
def test_an_export_that_was_changed_is_not_replaced(tokext, refusal, name):
    build("add", until="bpb")
    tokext(*EXPORT)
    Path("out", name).write_bytes(mine := Path("out", name).read_bytes()[:-4] + b"mine")
    assert f"{name} in {Path('out').resolve()} was changed" in refusal(*EXPORT)
    assert Path("out", name).read_bytes() == mine


def test_nor_is_the_output_of_a_step(tokext, refusal, extended):
    command = ["init-embeddings", "method=subword", f"extended_tokenizer={extended('smol')}", "output_dir=out"]
    tokext(*command)
    append("out/config.json", " ")
    assert "config.json in" in refusal(*command)


def test_editing_tokenized_data_harms_nothing_else(tokext):
    build("add", until="tokenizer")
    tokext("tokenize", "hindi", "--method", "add", "one")
    whole = Path("one/train.bin").read_bytes()
    with Path("one/train.bin").open("r+b") as file:
        file.write(b"mine")
    tokext("tokenize", "hindi", "--method", "add", "other")
    assert Path("other/train.bin").read_bytes() == whole


def test_gc_frees_trained_weights_only_by_name_and_abandoned_work_always(tokext, refusal):
    settings = Path("tokext.yaml").read_text()
    append("tokext.yaml", f"recipes:\n  mine: {json.dumps({'method': 'add', 'adapt': SHORT})}\n")
    key, resume = build("mine").lineage["adapted"], Path(".tokext/resume")
    for abandoned in ("0" * 20, ".upload.0123456789ab.partial/staged", key):
        (resume / abandoned).mkdir(parents=True)
    (resume / ("1" * 20)).write_text("the state of a distill")
    tokext("gc")
    assert {path.name for path in resume.iterdir()} - {"shards"} == {key}  # Today's settings would resume that one.
    shutil.rmtree(resume / key)
    assert "out of use" in refusal("gc", "--trained", key)
    Path("tokext.yaml").write_text(settings)
    assert key in tokext("gc").out.partition("--trained")[2]
    assert tokext_assets.export("hindi", "out", "mine", stale=True, format="adapter")["stage"] == "adapted"
    tokext("gc", "--trained", key)
    assert stored("adapted") == []


@pytest.mark.parametrize("file_format", ["huggingface", "adapter", "tokenized"])
def test_an_export_holds_no_text_and_no_path_of_the_user(project, file_format):
    secret = "Asha Rao, 12 Lotus Lane"
    Path("prompts.jsonl").write_text(json.dumps({"prompt": f"Where does {secret} live?", "expected": secret}))
    Path("base/README.md").write_text("\ufeff---\r\nlicense: other\r\nlicense_name: mine\r\n---\r\n# Base")
    keys = {"abilities": {"prompts": "prompts.jsonl"}, "special_tokens": {"<|x|>": secret}, "extension_size": 5000}
    build("add", adapt=SHORT, reference_corpus={"path": str(ENGLISH)}, **keys)
    if file_format == "tokenized":
        steps = tokext_assets.tokenize("hindi", project / "out", "add")["next_steps"]
    else:
        steps = tokext_assets.export("hindi", project / "out", "add", format=file_format)["next_steps"]
        assert "license: other\nlicense_name: mine" in Path("out/README.md").read_text()
    assert str(project / "out") in str(steps)
    for name in file_names(Path("out")):
        content = Path("out", name).read_bytes()
        for private in (str(project.parent), str(ENGLISH.parent), "Lotus", *(line[:30] for line in lines(HINDI))):
            assert private.encode() not in content, (name, private)


def test_an_arm_that_failed_its_verdict_is_trained_and_exported_only_by_force(tokext, refusal):
    Path("tokext.yaml").write_text(
        Path("tokext.yaml").read_text().replace("force: true", "thresholds: {min_token_reduction: 0.99}")
    )
    with pytest.raises(UserError, match="failed its verdict, so it was not trained: .* fewer tokens .*--force"):
        build("add", adapt=SHORT)
    assert stored("adapted") == [] and "failed its verdict" in refusal(*EXPORT, "--stage", "resized")
    build("add", adapt=SHORT, force=True)
    assert "--force" in refusal(*EXPORT)
    tokext(*EXPORT, "--force")
    assert load("out/tokext_manifest.json")["stage"] == "adapted"


@pytest.mark.parametrize(
    "options",
    [
        {"target_modules": ["q_proj", "embed_tokens", "lm_head"]},
        {"target_modules": ["q_proj", "lm_head"]},
        {"target_modules": ["q_proj"], "modules_to_save": ["lm_head"]},
    ],
)
def test_an_adapter_on_tied_embeddings_is_scored_as_it_was_trained(model, tmp_path, options):
    folder, load_model = model(tie_word_embeddings=True), transformers.AutoModelForCausalLM.from_pretrained
    tuned, ids = peft.get_peft_model(load_model(folder), peft.LoraConfig(**options)).eval(), torch.arange(20)[None]
    for parameter in (each for each in tuned.parameters() if each.requires_grad):
        torch.nn.init.normal_(parameter, std=0.3)
    tuned.save_pretrained("adapter")
    write_merged(Path("adapter"), Checkpoint(str(folder)), tmp_path / "merged")
    torch.testing.assert_close(load_model("merged")(ids).logits, tuned(ids).logits, atol=1e-4, rtol=0)
