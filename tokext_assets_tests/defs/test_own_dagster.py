"""tokext, merged into a team's own code location."""

import shutil
from pathlib import Path

import dagster as dg
import pytest

import tokext_assets
from tokext_assets_tests.conftest import HINDI, SETTINGS, append, load
from tokext_assets_tests.defs.conftest import QUIET, checks_of, made_by, tick
from tokext_assets_tests.test_docs import blocks

UPSTREAM = dg.AssetSelection.assets("deployed_model").upstream()
UNTRAINED = UPSTREAM - dg.AssetSelection.groups("tokext__training", "tokext__inputs")


@pytest.fixture
def team(model):
    """The manual's example. Neither its project nor its text is in the working folder."""
    shutil.copytree(model(), "my-project/base")
    Path("my-project/tokext.yaml").write_text(SETTINGS.replace("path: hindi.txt, ", ""))
    Path("data").mkdir()
    shutil.copy(HINDI, "data")
    exec(blocks("running.md", "python")[0], found := {})
    with dg.instance_for_test({"telemetry": {"enabled": False}}) as instance:
        yield found["defs"], instance


def run(defs, instance, selection, config=None):
    defs = dg.Definitions.merge(defs, dg.Definitions(jobs=[dg.define_asset_job("theirs", selection)]))
    tick(instance, "sync_partitions", defs=defs)
    job = defs.resolve_job_def("theirs")
    return job.execute_in_process(QUIET | (config or {}), instance, "hindi|add", raise_on_error=False)


def test_their_asset_is_the_corpus_and_another_takes_the_export(team):
    defs, instance = team
    blocked = run(defs, instance, UNTRAINED)
    assert not checks_of(blocked)["exported_model", "known_to_be_ready"].passed
    assert made_by(blocked)[:2] == ["hindi_text", "corpus"] and made_by(blocked)[-1] == "ability_report"
    assert not Path("my-project/exports/hindi/add").exists()

    append("data/hindi.txt", "एक और वाक्य यहाँ है।\n")
    result = run(defs, instance, UNTRAINED, {"resources": {"tokext_export": {"config": {"require_ready": False}}}})
    assert result.success and made_by(result)[-2:] == ["exported_model", "deployed_model"]
    first, second = tokext_assets.query("from lineage where kind = 'bpb' order by result_id", "my-project")
    assert (second["run_id"], second["corpus_source"]) == (result.run_id, str(Path("data/hindi.txt").resolve()))
    exported = load("my-project/exports/hindi/add/tokext_manifest.json")["lineage"]["corpus"]
    assert exported == second["corpus_fingerprint"] != first["corpus_fingerprint"]
    assert tokext_assets.status("hindi", project="my-project")["arms"][0]["state"] == "fresh"
    assert not Path(".tokext").exists() and not instance.get_dynamic_partitions("language")


def test_names_do_not_collide_and_a_corpus_that_is_not_located_is_refused(team):
    @dg.asset
    def corpus():
        return ["Its `path` is a pickle of this."]

    @dg.asset
    def warehouse(): ...

    ours = tokext_assets.dagster_definitions("my-project", corpora={"Hindi": "corpus"})
    dg.Definitions.validate_loadable(defs := dg.Definitions.merge(dg.Definitions([corpus, warehouse]), ours))
    (failure,) = run(defs, team[1], ["corpus", "tokext/corpus"]).get_step_failure_events()
    assert "does not say where its text is" in failure.step_failure_data.user_failure_data.description


@pytest.mark.parametrize(
    ("folder", "keys", "expected"),
    [
        ("absent", {}, "is not a folder"),
        (".", {"prefix": "a/b"}, "prefix must be"),
        (".", {"corpora": {"hndi": "text"}}, "Did you mean 'hindi'"),
        (".", {"export": {"formt": "gguf"}}, "Did you mean 'format'"),
    ],
)
def test_a_mistake_in_the_call_is_named(folder, keys, expected):
    with pytest.raises(tokext_assets.UserError, match=expected):
        tokext_assets.dagster_definitions(folder, **keys)
