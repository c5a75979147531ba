"""A key changes with everything that a stage reads, and with nothing else."""

import shutil
import tarfile
from dataclasses import asdict
from pathlib import Path

import pytest
from pydantic import create_model

from tokext_assets.config import project as project_module
from tokext_assets.config.embeddings import Calibrated, EngineSettings, Refine
from tokext_assets.config.keyed import keyed
from tokext_assets.config.project import Project, Recipe
from tokext_assets.formats.huggingface import ModelFacts
from tokext_assets.formats.models import tokenizer_files
from tokext_assets.graph import inputs
from tokext_assets.graph.arm import Arm
from tokext_assets.graph.inputs import Inputs
from tokext_assets.graph.resolve import given_spec
from tokext_assets.stages.bpb import BPB
from tokext_assets.stages.checkpoint import CHECKPOINT
from tokext_assets.stages.fertility import FERTILITY
from tokext_assets.stages.tokenizer import TOKENIZER
from tokext_assets.store.fingerprints import fingerprint
from tokext_assets_tests.conftest import HINDI, append, build

STORED = Path(__file__).parents[1] / "stored/0.2.0.tar.xz"
RELEASED = {
    # What the first release computed for these overrides, on its stored home.
    "4252ccd3d19f6bd97815": {"init": "calibrated", "extension_size": 77, "corpus_fractions": [0.5]},
    "1263589ba719a2f9fcca": {"init": {"method": "refine", "untie": True, "dtype": "float32"}, "remove_script": "thai"},
    "e1d817cc24a5f8b35648": {"init": "focus", "bpb": {"stride": 9, "device": "cpu"}},
    "94a6d4ee81ddc3a7f6ee": {
        "init": "baseline",
        "script_normalizer": "nfkc",
        "corpus": {"samples": 30, "min_frequency": 2},
    },
    "4a0beb9ac84544525b18": {
        "evaluation_sets": {"news": {"path": "hindi.txt", "num_docs": 3, "parallel": {"path": "english.txt"}}}
    },
    "c4be7fc4568bb6173657": {
        "language": "indic",
        "min_documents": 1,  # That home has no such arm, and a new one would get today's default.
        "corpus": {"path": None},
        "corpora": {
            "hindi": {"path": "hindi.txt"},
            "bengali": {"path": "hindi.txt"},
            "marathi": {"path": "hindi.txt"},
            "tamil": {"path": "hindi.txt"},
            "telugu": {"path": "hindi.txt"},
            "malayalam": {"path": "hindi.txt"},
        },
    },
}


def step(stage, language="hindi", **overrides):
    project = Project.here()
    return Arm(given_spec(project, language, "add", overrides), Inputs(project.home)).step(stage)


@pytest.mark.parametrize("key", RELEASED)
def test_keys_are_those_of_the_first_release(key):
    with tarfile.open(STORED) as packed:
        packed.extractall(filter="data")
    assert fingerprint(step(BPB, **RELEASED[key]).lineage) == key


def test_a_new_setting_counts_only_off_its_default(project, monkeypatch):
    before = step(BPB, init="refine").lineage
    refine = create_model("Refine", __base__=Refine, warmup=(int, 5))
    block = create_model("Block", __base__=Calibrated)
    init = create_model("Init", __base__=EngineSettings, refine=(refine, refine()), extra=(block, block()))
    newer = create_model("Newer", __base__=Recipe, init=(init, ...), favour=(list[str], []))
    monkeypatch.setattr(project_module, "Recipe", newer)
    monkeypatch.setattr(TOKENIZER, "reads", (*TOKENIZER.reads, "favour"))

    assert step(BPB, init="refine").lineage == before
    assert step(BPB, init={"method": "refine", "refine": {"warmup": 5}, "extra": {}}, favour=[]).lineage == before
    for changed in ({"refine": {"warmup": 6}}, {"extra": {"tokens": 7}}):
        after = step(BPB, init={"method": "refine"} | changed).lineage
        assert after["tokenizer"] == before["tokenizer"] and after["checkpoint"] != before["checkpoint"]
    assert step(BPB, init="refine", favour=["a"]).lineage["tokenizer"] != before["tokenizer"]
    assert "warmup" not in keyed(refine())


def test_a_stage_sees_only_the_settings_that_it_declares(project):
    assert step(CHECKPOINT).settings.init.method == "subword"
    with pytest.raises(AttributeError, match="extension_size"):
        _ = step(CHECKPOINT).settings.extension_size


@pytest.mark.parametrize("stage", [TOKENIZER, FERTILITY, CHECKPOINT, BPB], ids=lambda stage: stage.name)
def test_a_new_code_version_redoes_its_stage(project, grid, sql, monkeypatch, stage):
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
        assert grid()["add"] == ("stale", "bpb", "bpb.dtype (None -> bfloat16)")
        assert step(BPB).lineage == step(BPB, bpb={"dtype": "bfloat16"}).lineage
        assert step(BPB, resources={"gpus": 0}).settings.bpb.dtype is None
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


def test_a_correction_changes_only_the_keys_of_what_it_changes():
    with tarfile.open(STORED) as packed:
        packed.extractall(filter="data")
    assert "tokenizer_corrections" in step(BPB, extension_size="auto").lineage
    assert {"checkpoint_corrections", "bpb_corrections"} <= step(
        BPB, init={"method": "refine", "dtype": "float16"}, bpb={"dtype": "bfloat16"}
    ).lineage.keys()
    assert not [name for name in step(BPB, init="refine").lineage if "corrections" in name]
    Path("base/added_tokens.json").write_text('{"<extra>": 300}')
    inputs, folder = Inputs(Path(".tokext")), Path("base")
    as_released = fingerprint(inputs.named(tokenizer_files(folder)), asdict(ModelFacts.read(folder)))
    assert inputs.base_tokenizer("./base") != as_released
