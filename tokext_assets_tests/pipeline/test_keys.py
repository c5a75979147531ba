"""A key changes with everything that a stage reads, and with nothing else."""

import shutil
from pathlib import Path

import pytest

from tokext_assets.config.evaluation import BpbSettings
from tokext_assets.config.initialisers import Subword
from tokext_assets.config.overrides import parse_overrides
from tokext_assets.config.project import Project
from tokext_assets.config.recipe import Recipe
from tokext_assets.pipeline import inputs
from tokext_assets.pipeline.arm import Arm
from tokext_assets.pipeline.inputs import Inputs
from tokext_assets.pipeline.registry import all_stages
from tokext_assets.pipeline.resolve import given_spec
from tokext_assets.pipeline.stages.bpb import BPB
from tokext_assets.pipeline.stages.checkpoint import CHECKPOINT
from tokext_assets.pipeline.stages.fertility import FERTILITY
from tokext_assets.pipeline.stages.tokenizer import TOKENIZER
from tokext_assets.utils.trees import leaves
from tokext_assets_tests.conftest import ENGLISH, HINDI, append, build


def step(stage, language="hindi", **overrides):
    project = Project.here()
    return Arm(given_spec(project, language, "add", overrides), Inputs(project.home)).step(stage)


@pytest.mark.parametrize(
    ("stage", "block", "key", "value"),
    [
        (TOKENIZER, Recipe, "min_documents", 2),
        (CHECKPOINT, Subword, "temperature", 0.2),
        (BPB, BpbSettings, "max_bytes", 9),
    ],
)
def test_a_default_is_in_the_key_by_its_value(project, stage, block, key, value):
    """So a release that corrects it reuses nothing that was made with the old one."""
    name = {Recipe: "", Subword: "init.subword.", BpbSettings: "bpb."}[block] + key
    before, as_set = step(stage).lineage, step(stage, **parse_overrides([f"{name}={value}"], Recipe)).lineage
    at_default = step(stage, **parse_overrides([f"{name}={block.model_fields[key].default}"], Recipe)).lineage
    assert before == at_default != as_set
    tree = step(stage).stage.counted_settings(step(stage))
    assert dict(leaves(tree))[name] == block.model_fields[key].default


def test_every_setting_that_a_stage_can_see_is_in_its_key_or_named_as_ignored(project):
    for stage in (stage for stage in all_stages() if stage.reads):
        seen = step(stage, adapt={"tokens": 10})
        whole = {key: value for key, value in Recipe.tree(seen._spec.recipe).items() if key in stage.reads}
        counted, ignored = dict(leaves(stage.counted_settings(seen))), stage.ignored(seen.settings)
        for key, _ in leaves(whole):
            assert key in counted or any(f"{key}.".startswith(f"{name}.") for name in ignored), (stage.name, key)


def test_a_stage_sees_only_the_settings_that_it_declares(project):
    assert step(CHECKPOINT).settings.init.method == "subword"
    with pytest.raises(AttributeError, match="extension_size"):
        _ = step(CHECKPOINT).settings.extension_size


@pytest.mark.parametrize("stage", [TOKENIZER, FERTILITY, CHECKPOINT, BPB], ids=lambda stage: stage.name)
def test_a_new_code_version_redoes_its_stage(project, grid, sql, monkeypatch, stage):
    append("tokext.yaml", f"reference_corpus: {{path: {ENGLISH.parent / 'demo/english.txt'}}}\n")
    build("add")
    monkeypatch.setattr(stage, "version", stage.version + 1)
    assert grid()["add"] == ("stale", "bpb", "tokext's own code")
    build("add")
    assert grid()["add"] == ("fresh", "bpb")
    if stage in (FERTILITY, BPB):  # The base is measured again too, and is not compared with its old figures.
        assert len(list(Path(".tokext/artifacts", stage.name).iterdir())) == 8
        assert len(sql(f"select distinct comparison_key from {stage.name}")) == 4


@pytest.mark.parametrize("name", ["LICENSE", "preprocessor_config.json"])
def test_the_files_that_a_checkpoint_carries_count(project, grid, name):
    build("add")
    for text in ("{}", '{"changed": 1}'):
        (project / "base" / name).write_text(text)
        assert grid()["add"] == ("stale", "bpb", "the base's licence or processor files")
        assert (build("add").folder(CHECKPOINT) / name).read_text() == text
    (project / "base" / name).unlink()
    assert grid()["add"][0] == "stale" and not (build("add").folder(CHECKPOINT) / name).exists()


def test_an_engines_own_files_count(project, model):
    helper = shutil.copytree(model(), project / "helper")
    Path("vectors.bin").write_text("one")
    engines = [
        {"method": "focus", "focus": {"fasttext_model": "vectors.bin"}},
        {"method": "subword", "subword": {"input_averaging": "bert_weighted", "bert_model": "./helper"}},
        {"method": "subword", "subword": {"output_averaging": "gemma_weighted", "gemma_model": "./helper"}},
        {"method": "subword", "subword": {"bert_model": "./helper"}},
    ]
    before = [step(CHECKPOINT, init=init).lineage for init in engines]
    Path("vectors.bin").write_text("two")
    shutil.copy(model(seed=1) / "model.safetensors", helper)
    assert [step(CHECKPOINT, init=init).lineage == was for init, was in zip(engines, before, strict=True)] == [
        *[False] * 3,
        True,
    ]


def test_a_tokenizer_of_another_library_counts_by_its_own_file(project):
    (folder := Path("ranks")).mkdir()
    keys = []
    for content in ("AA== 0", "AQ== 0"):
        (folder / "base.tiktoken").write_text(content)
        keys.append(step(TOKENIZER, base_model="./ranks").lineage["tokenizer"])
    assert keys[0] != keys[1]


def test_the_dtype_counts_as_it_is_resolved(project, grid, sql, monkeypatch):
    """A stand-in says which dtype the GPU would take; the forward passes run on the CPU."""
    build("add")
    with monkeypatch.context() as on_a_gpu:
        on_a_gpu.setattr(inputs, "gpu_dtype", lambda: "bfloat16")
        assert grid()["add"] == ("stale", "bpb", "bpb.dtype (float32 -> bfloat16)")
        assert step(BPB).lineage == step(BPB, bpb={"dtype": "bfloat16"}).lineage
        assert step(BPB, resources={"gpus": 0}).settings.bpb.dtype == "float32"
        assert [step(CHECKPOINT, init=name).settings.init.dtype for name in ("subword", "refine")] == [None, "bfloat16"]
        build("add")
    assert sql("select distinct dtype from bpb where is_latest") == [{"dtype": "bfloat16"}]
    assert grid()["add"] == ("fresh", "bpb")  # As a login node sees it.
    build("add")
    assert sql("select distinct dtype from bpb where is_latest") == [{"dtype": "float32"}]


@pytest.mark.parametrize(
    ("file", "text", "overrides", "expected"),
    [
        ("languages/bhili.yaml", "corpus: {path: absent.txt}", {}, "languages/bhili.yaml: corpus.path: no file"),
        ("tokext.yaml", "reference_corpus: {path: absent.txt}", {}, "tokext.yaml: reference_corpus.path: no file"),
        (
            "tokext.yaml",
            "recipes: {add: {evaluation_sets: {news: {path: absent/*.txt}}}}",
            {},
            "tokext.yaml: recipes.add.evaluation_sets.news.path: no file",
        ),
        ("tokext.yaml", "", {"corpus__path": "absent.txt"}, "the override corpus.path: no file"),
    ],
)
def test_a_missing_text_names_the_file_and_key_that_hold_its_path(project, refusal, file, text, overrides, expected):
    Path("languages").mkdir()
    own = "" if "bhili" in file else f"corpus: {{path: {HINDI}}}\n"
    Path("languages/bhili.yaml").write_text(f"name: bhili\nscript: devanagari\n{own}")
    append(file, text)
    assert expected in refusal("run", "bhili", "--method", "add", **overrides)
