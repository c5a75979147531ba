"""Nothing costly or doubtful happens unasked, and each row of a comparison tells its own state."""

import re
import shutil
from pathlib import Path

import pytest

import tokext_assets
from tokext_assets.config.project import Project
from tokext_assets.corpus import shards
from tokext_assets.defs.instance import open_instance
from tokext_assets.pipeline.resolve import given_spec, partition_spec
from tokext_assets.pipeline.store.variants import Variants
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.model_files import model_folder
from tokext_assets_tests.checkpoint.conftest import edit_weights
from tokext_assets_tests.conftest import HINDI, append, build, lines, load, shuffled, stored, write_lines
from tokext_assets_tests.defs.conftest import launch, made_by
from tokext_assets_tests.training.conftest import SHORT

pytestmark = pytest.mark.usefixtures("project")


@pytest.mark.parametrize(
    ("file", "overrides", "expected"),
    [
        ("corpus: {path: top.txt}\ncorpora: {marathi: {path: own.txt}}", {}, "own.txt"),
        ("corpus: {path: top.csv, format: csv}", {"corpora": {"marathi": {"path": "own.txt"}}}, "own.txt"),
        ("", {"corpus": {"path": "top.txt"}, "corpora": {"marathi": {"path": "own.txt"}}}, "own.txt"),
        ("corpus: {path: top.txt}\ncorpora: {hindi: {path: own.txt}}", {}, "top.txt"),
        ("corpora: {marathi: {path: own.txt}}", {"corpus": {"path": "typed.txt"}}, "typed.txt"),
        ("corpora: {marathi: {hf_dataset: a/b}}", {"corpora": {"marathi": {"path": "own.txt"}}}, "own.txt"),
    ],
)
def test_the_more_specific_corpus_wins_unless_a_stronger_layer_names_another(file, overrides, expected):
    Path("tokext.yaml").write_text(file)
    (member,) = given_spec(Project.here(), "marathi", "add", overrides).members
    assert (Path(member.corpus.path).name, member.corpus.format) == (expected, None)


def test_a_bare_run_builds_add_and_the_recipes_that_the_file_lists():
    def planned():
        return [arm["method"] for arm in tokext_assets.run("hindi", dry_run=True)["arms"]]

    assert planned() == ["add"]
    append("tokext.yaml", "recipes: {small: {method: add, extension_size: 9}, replace: }\n")
    assert planned() == ["add", "replace", "small"]


def test_a_launch_inherits_no_request_for_costly_work():
    asked = {"adapt": SHORT, "serving": {"enabled": True}, "extension_size": 60}
    build("add", until="tokenizer", **asked)
    for method in ("add", "add-30", "replace"):
        recipe = partition_spec(Project.here(), "hindi", method).recipe
        assert (recipe.adapt.tokens, recipe.serving.enabled, recipe.adapt.lora_rank) == (0, False, SHORT["lora_rank"])
    assert partition_spec(Project.here(), "hindi", "add", {"adapt": {"tokens": 7}}).recipe.adapt.tokens == 7
    append("tokext.yaml", "adapt: {tokens: auto}\n")
    assert partition_spec(Project.here(), "hindi", "add").recipe.adapt.tokens == SHORT["tokens"]


def test_selecting_every_asset_of_training_trains_nothing(refusal):
    with open_instance(Project.here()) as instance:
        made = made_by(launch(instance, "try_an_arm", "hindi|add"))
        assert made_by(launch(instance, "try_an_arm", "hindi|add", only=["adapted_checkpoint"])) == []
    assert "ability_report" in made and not [name for name in made if re.match("adapted|control|verdict", name)]
    assert "Set adapt.tokens" in refusal("run", "hindi", "--until", "adapted")
    assert stored("adapted") == stored("control") == []


def test_auto_stays_within_four_passes_through_the_corpus(trainers):
    build("add", adapt=SHORT | {"tokens": "auto", "length": 128, "batch_tokens": 2048})
    (trainer,) = trainers
    corpus_tokens = sum(map(len, trainer.job.plan.extended.files.encode(lines(HINDI))))
    assert 2 * corpus_tokens < trainer.job.settings.tokens <= 4 * corpus_tokens


def test_settings_that_nothing_reads_are_named(tokext, compared):
    keys = {"init.distill.tokens": 5, "adapt.edge_layers": 2, "vocab_size": 9}
    said = tokext("run", "hindi", "--dry-run", **keys).err
    build("add", until="tokenizer", init={"distill": {"tokens": 5}})
    assert all(key in said for key in keys) and "does not use init.distill.tokens" in str(compared()["flags"])


def test_after_a_base_change_each_row_tells_its_own_state(tokext, model, compared):
    build("add", adapt=SHORT)
    build("add-30")
    tokext_assets.export("hindi", "out", "add")
    tokext_assets.score("hindi", "out", "add", label="mine")
    Variants(Project.here().home).remove("add-30")
    shutil.copy(model(seed=1) / "model.safetensors", "base")
    build("add", until="abilities", adapt=SHORT)
    arm, removed = (found := compared())["arms"]
    rows = [arm["resized"], arm["adapted"], *arm["scored_checkpoints"]]
    assert [bool(row["changed_since"]) for row in rows] == [False, True, True] and removed["removed"]
    printed = tokext("compare", "hindi").out
    marked = dict(re.findall(r"^(add\S*(?: \(\w+\))?)  .*\((stale|removed)\)", printed, re.MULTILINE))
    assert marked == {"add (adapted_checkpoint)": "stale", "add (mine)": "stale", "add-30": "removed"}
    assert "add-30" not in found["recommendation"]["reason"]


def test_every_warning_of_a_build_reaches_the_report_of_each_arm_that_uses_it(compared):
    Path("hindi.jsonl").write_text("".join(f'{{"text": "{line}"}}\n' for line in lines(HINDI)) + "{broken\n")
    Path("base/notes.bin").touch()
    build("add", "replace", corpus={"path": "hindi.jsonl"})
    flags = compared()["flags"]
    for said in ("could not be parsed", "notes.bin"):
        assert any(flag.startswith("add, replace: ") and said in flag for flag in flags)


@pytest.mark.parametrize("share", [0.05, 0.3, 0.5, 0.8, 0.97])
@pytest.mark.parametrize("is_tail", [True, False])
def test_a_base_that_is_being_copied_into_a_full_length_file_is_left_alone(refusal, share, is_tail):
    whole = (path := Path("base/model.safetensors")).read_bytes()
    start = 5000 + int(share * (len(whole) - 10_000))
    end = len(whole) if is_tail else min(len(whole), start + len(whole) // 4)
    path.write_bytes(whole[:start] + bytes(end - start) + whole[end:])
    assert "being copied" in refusal("run", "hindi")


def test_unused_rows_and_a_matrix_that_starts_at_zero_are_no_sign_of_a_copy():
    def zero(tensors):
        for name in ("lm_head.weight", "model.embed_tokens.weight"):
            tensors[name][:20] = tensors[name][-60:] = 0
        tensors["model.layers.0.self_attn.o_proj.weight"].zero_()

    edit_weights(Path("base"), zero)
    assert model_folder("./base") == Path("base")


@pytest.mark.parametrize("until", ["corpus", "tokenized"])
@pytest.mark.parametrize("ends_meanwhile", [False, True])
def test_what_was_read_while_the_corpus_was_copied_is_never_reused(monkeypatch, until, ends_meanwhile):
    texts = shuffled(lines(HINDI), 300)
    write_lines(path := Path("hindi.txt"), texts)
    monkeypatch.setattr(shards, "SHARD_BYTES", 8000)
    if until == "tokenized":
        build("add", until="tokenizer")
    read, calls = shards.FileShard.documents, []

    def during_a_copy(shard, tally):
        calls.append(shard)
        if len(calls) == 2:
            write_lines(path, texts[:40])
        if len(calls) == 4 and ends_meanwhile:
            write_lines(path, texts)
        return read(shard, tally)

    with monkeypatch.context() as patch, pytest.raises(UserError, match="changed while it was being read"):
        patch.setattr(shards.FileShard, "documents", during_a_copy)
        build("add", until=until)
    write_lines(path, texts)
    build("add", until="tokenized")
    splits = load(stored("tokenized")[0] / "tokenized_report.json")["splits"]
    assert splits["train"]["docs"] + splits["heldout"]["docs"] == len(texts)


@pytest.mark.parametrize(
    "override",
    ["serving.url=http://me:p@ss/word@127.0.0.1:9", "init.focus.fasttext_url=https://127.0.0.1/a.bin?signature=word"],
)
def test_a_password_is_never_stored(refusal, override):
    assert "word" not in refusal("run", "hindi", override).replace("password", "")
    assert not Path(".tokext").exists()


def test_held_out_text_that_is_all_in_the_training_text_gives_a_tokenizer_and_no_score(tokext, refusal):
    write_lines(Path("hindi.txt"), [*lines(HINDI), *(f"{' '.join(lines(HINDI))} {n}" for n in range(3))])
    assert "cannot judge anything" in tokext("run", "hindi", "--until", "tokenizer").err
    found = tokext_assets.compare("hindi")
    assert found["arms"][0]["verdict"] == "incomplete" and [t["eval_set"] for t in found["tables"]] == ["reference"]
    tokext("compare", "hindi", "--html", "report.html")
    assert tokext_assets.tokenize("hindi", "data", "add")["splits"]["train"]["docs"] > len(lines(HINDI)) / 2
    assert "cannot judge anything" in refusal("run", "hindi")
    assert "cannot judge anything" in refusal("run", "hindi", "init.method=distill") and len(stored("checkpoint")) == 1
