"""The two promises: programs written against a release keep working, and what it stored still opens."""

import inspect
import json
import tarfile
from pathlib import Path
from typing import get_args

import pytest
from typer.main import get_command

import tokext_assets
from tokext_assets.cli.main import app
from tokext_assets.config.execution import ExecutionProfile
from tokext_assets.config.languages import Profile
from tokext_assets.config.recipe import Recipe
from tokext_assets.config.settings import Settings
from tokext_assets.config.steps import EvalInitSettings, EvaluateSettings, ExtendSettings, InitSettings
from tokext_assets.pipeline.registry import warehouse_of
from tokext_assets.pipeline.store.exports import local_facts
from tokext_assets.utils.yaml_files import read_yaml
from tokext_assets_tests.conftest import append, build, load

HERE = Path(__file__).parent
TABLES = warehouse_of(HERE).columns
SETTINGS = {
    "extend": ExtendSettings,
    "init-embeddings": InitSettings,
    "evaluate": EvaluateSettings,
    "eval-init": EvalInitSettings,
    "recipe": Recipe,
    "language": Profile,
    "profile": ExecutionProfile,
}


def blocks_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, Settings):
        return [annotation]
    return [block for argument in get_args(annotation) for block in blocks_in(argument)]


def keys_of(name, model, found):
    """Each kind of block is listed once, under the first key that takes it."""
    if model not in found:
        found[model] = (f"keys of {name}", [*model.model_fields, *model.aliases])
        for key, field in model.model_fields.items():
            for block in blocks_in(field.annotation):
                keys_of(f"{name}.{key}", block, found)


def argument_count(function):
    code = function.__code__
    return code.co_argcount + code.co_kwonlyargcount + bool(code.co_flags & inspect.CO_VARKEYWORDS)


def interface():
    from tokext_assets.definitions import defs

    blocks = {}
    for name, model in SETTINGS.items():
        keys_of(name, model, blocks)
    tokenizer = tokext_assets.from_pretrained(None, {"library": "null"}, vocab_size=1)
    public = {name: getattr(tokext_assets, name) for name in tokext_assets.__all__}
    public |= {name: getattr(tokenizer, name) for name in ("tokenize", "detokenize", "apply_chat_template")}
    return {
        "python": tokext_assets.__all__,
        "members of Tokenizer": [name for name in dir(tokenizer) if not name.startswith(("_", "as_"))],
        **{
            # Keys of the settings are listed below, and not again as keywords.
            f"arguments of {n}": [
                p for p in inspect.signature(f).parameters if p in f.__code__.co_varnames[: argument_count(f)]
            ]
            for n, f in public.items()
            if inspect.isroutine(f)
        },
        **{f"tokext {n}": [o for p in c.params for o in p.opts] for n, c in get_command(app).commands.items()},
        **dict(blocks.values()),
        "assets": sorted(key.path[0] for key in defs.resolve_asset_graph().get_all_asset_keys()),
        "jobs": sorted(job.name for job in defs.resolve_all_job_defs() if not job.name.startswith("__")),
        "sensors": [sensor.name for sensor in defs.sensors],
        **{f"columns of {table}": list(columns) for table, columns in TABLES.items()},
    }


def test_everything_that_was_released_is_still_there():
    pinned = {part: names.split() for part, names in read_yaml(HERE / "interface.yaml").items()}
    assert interface() == pinned, "a name may be added to interface.yaml, and never removed from it"


def measured(comparison):
    """Without the figures that are null, since a release may add some."""
    return [
        table | {"rows": [{name: value for name, value in row.items() if value is not None} for row in table["rows"]]}
        for table in comparison["tables"]
    ]


@pytest.mark.parametrize("archive", sorted((HERE / "stored").glob("*.tar.xz")), ids=lambda path: path.name)
def test_a_stored_home_opens_whole(archive, tokext, refusal, tmp_path):
    with tarfile.open(archive) as packed:
        packed.extractall(tmp_path, filter="data")
    arms = {arm["method"]: arm for arm in json.loads(tokext("status", "hindi", "--json").out)["arms"]}
    is_old = archive.name < "0.3"
    assert all(("tokext was upgraded" in arms[method]["reasons"]) == is_old for method in ("add", "replace"))
    assert arms["expand"]["state"] == ("failed" if Path(".tokext/failures").is_dir() else "missing")
    assert arms["replace"]["overrides"] == {"extension_size": 30}
    is_trained = "trained" in archive.name  # The others were stored before abilities were measured.
    assert measured(tokext_assets.compare("hindi")) == measured(load(".tokext/reports/hindi.json"))
    rows = tokext_assets.query("from checkpoints where is_latest")
    assert {row["stage"] for row in rows} >= {"resized", *["adapted"] * is_trained}
    assert all(row["tokens_saved"] and row["corpus_source"] and row["is_stale"] >= is_old for row in rows)
    stored = [tokext_assets.query(f"select * from {table} order by all") for table in TABLES]
    Path(".tokext/warehouse.duckdb").unlink()
    filled = [table for table, rows in zip(TABLES, stored, strict=True) if rows]
    of_training = ("abilities", "adapted_bpb", "adapted_bpb_documents", "adapted_abilities", "training")
    assert filled == ["fertility", "bpb", "bpb_documents", *(of_training if is_trained else ()), "lineage"]
    assert stored == [tokext_assets.query(f"select * from {table} order by all") for table in TABLES]
    assert {each["kind"] for each in json.loads(tokext("gc", "--json").out)} <= {"word_counts"}
    if is_old:
        assert "--stale" in refusal("export", "hindi", "--method", "add", "out")
    else:
        assert local_facts(Path(".tokext"), load("model/tokext_manifest.json")["export_id"])["texts"]["hindi"]["path"]
    manifest = tokext_assets.export("hindi", "out", "add", stale=True)
    assert manifest["stage"] == ("adapted" if is_trained else "resized")
    assert tokext_assets.from_pretrained("out").vocab_size == 340 and Path("out/tokenizer_metadata.json").is_file()
    assert "suppress_tokens" not in load("out/generation_config.json")
    if is_trained:  # Its model comes out even after the arm was built anew, untrained, and the home was cleaned.
        weights = Path("out/model.safetensors").read_bytes()
        build("add", adapt={"tokens": 0}, init="subword")
        tokext("gc")
        for file_format in ("adapter", "huggingface"):
            again = tokext_assets.export("hindi", file_format, "add", stale=True, format=file_format)
            assert (again["lineage"], again["readiness"]) == (manifest["lineage"], manifest["readiness"])
        assert Path("huggingface/model.safetensors").read_bytes() == weights
    checkpoints = sorted(Path(".tokext/artifacts/checkpoint").iterdir())
    append("hindi.txt", "एक और वाक्य यहाँ है।\n")
    tokext("gc")
    assert all(map(Path.is_dir, checkpoints))
