"""Runs as the UI launches them: with config, or with none, and with only some assets."""

import json
from pathlib import Path

import dagster as dg
import pytest

from tokext_assets.config.project import Project
from tokext_assets.defs.kubernetes import step_pods
from tokext_assets.defs.partitions import sync_keys
from tokext_assets.defs.resources import ProjectResource
from tokext_assets.defs.run_settings import config_for
from tokext_assets.defs.submission import OVERRIDES_TAG
from tokext_assets.pipeline.resolve import given_spec, pinned_spec
from tokext_assets.pipeline.stages.corpus import CORPUS
from tokext_assets_tests.conftest import append, build, stored
from tokext_assets_tests.defs.conftest import definitions, launch, made_by
from tokext_assets_tests.training.conftest import SHORT

ARM = ["corpus", "extended_tokenizer", "fertility_report", "resized_checkpoint", "bpb_report", "ability_report"]


def here():
    return ProjectResource(folder=str(Path.cwd()))


def settings(**config):
    return {"resources": {"settings": {"config": config}}}


def test_the_first_job_has_a_step_for_each_stage_and_takes_the_launchpads_settings(instance, compared):
    build("expand", until="corpus", bpb={"max_docs": 2})
    result = launch(instance, "try_an_arm", "hindi|add", settings(extension_size=90, engine="baseline"))
    steps = {event.asset_key.path[0]: event.step_key for event in result.get_asset_materialization_events()}
    assert steps == {asset: asset for asset in (*ARM, "base_fluency")}
    found = compared()
    (arm,) = found["arms"]
    assert (arm["tokens_spliced"], arm["lineage"]["engine"], arm["stale"]) == (90, "baseline", [])
    assert found["tables"][0]["protocol"]["num_docs"] == 2  # What the partition had inherited is kept.
    made = instance.get_latest_materialization_event(dg.AssetKey("resized_checkpoint")).asset_materialization
    assert made.tags["dagster/data_version"] == arm["lineage"]["checkpoint"] and made.metadata["new_rows"].value == 90
    assert made.tags["dagster/input_event_pointer/extended_tokenizer"].isdigit()


def test_an_asset_builds_only_itself_and_names_what_it_lacks(instance):
    build("add", until="tokenizer")
    with pytest.raises(dg.Failure, match="bpb_report of hindi/add needs resized_checkpoint, as"):
        launch(instance, "build_arm", "hindi|add", only=["bpb_report"])
    assert made_by(launch(instance, "build_arm", "hindi|add", only=["resized_checkpoint"])) == ["resized_checkpoint"]


def test_another_budget_is_an_arm_of_its_own_until_its_partition_is_deleted(instance, compared, tokext):
    build("add", extension_size=70, bpb={"max_docs": 2})
    instance.add_dynamic_partitions("method", ["add-40"])
    launch(instance, "try_an_arm", "hindi|add-40")
    sync_keys(instance, here())
    found = compared()
    assert [(arm["method"], arm["tokens_spliced"], arm["stale"]) for arm in found["arms"]] == [
        ("add", 70, []),
        ("add-40", 40, []),
    ]
    assert [row["method"] for row in found["tables"][0]["rows"] if row["bpb"]] == ["base", "add", "add-40"]
    assert instance.get_materialized_partitions(dg.AssetKey("bpb_report")) == {"hindi|add-40"}

    assert tokext("gc").out == "Nothing to free.\n"
    instance.delete_dynamic_partition("method", "add-40")
    sync_keys(instance, here())
    tokext("gc")
    assert len(stored("checkpoint")) == 1 and not instance.has_dynamic_partition("method", "add-40")


@pytest.mark.parametrize(
    ("job", "config"),
    [
        ("build_arm", {"ops": {"extended_tokenizer": {"config": {"extension_size": 400}}}}),
        ("build_arm", settings(budget=400)),
        ("build_arm", settings(engine="magic")),
        ("compare_language", {"ops": {"comparison": {"config": {"thresholds": {}}}}}),
        ("publish_warehouse", {"ops": {"warehouse": {"config": 1}}}),
        ("try_an_arm", {"resources": {"tokext_export": {"config": {"formt": "gguf"}}}}),
    ],
)
def test_config_that_tokext_does_not_understand_is_refused(job, config):
    with pytest.raises(dg.DagsterInvalidConfigError):
        dg.validate_run_config(definitions().resolve_job_def(job), config)


def test_a_runs_settings_are_resolved_once_and_only_for_that_run(instance, project):
    def resolved(config=None, tags=None):
        run = instance.get_run_by_id(launch(instance, "build_arm", "hindi|add", config, ["corpus"], tags=tags).run_id)
        return run, pinned_spec(Project.here(), run.tags["tokext/spec"])

    first, spec = resolved()
    append("tokext.yaml", "pretokenizer: keep\n")
    assert (spec.recipe.pretokenizer, resolved(tags=first.tags)[1].recipe.pretokenizer) == ("auto", "keep")
    submitted = json.dumps({"methods": ["add"], "overrides": {"extension_size": 7}})
    assert resolved(tags={OVERRIDES_TAG: submitted})[1].recipe.extension_size == 7
    assert resolved()[1].recipe.extension_size == 7

    config = config_for(Project.here(), spec)
    assert resolved(config)[1] == spec
    config["resources"]["settings"]["config"]["extension_size"] = 400
    for wrong, expected in [
        (config, "Remove `spec`"),
        (settings(spec="../../x"), "holds no spec"),
        (settings(overrides={"extention_size": 4}), "Did you mean 'extension_size'"),
        (settings(overrides={"method": "expand"}), "tells recipes apart"),
    ]:
        with pytest.raises(dg.Failure, match=expected):
            resolved(wrong)

    append("tokext.yaml", "init: {focus: {fasttext_url: 'https://127.0.0.1/a?signature=hunter2'}}\n")
    Path("tokext.yaml").write_text(Path("tokext.yaml").read_text().replace("init: {method: subword}\n", ""))
    assert "hunter2" in resolved()[1].recipe.init.focus.fasttext_url
    assert not [path for path in Path(".tokext").rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]


def test_a_file_that_is_edited_between_two_steps_changes_nothing_in_that_run(instance, monkeypatch, compared):
    def then_an_edit(*arguments, original=CORPUS.describe):
        Path("tokext.yaml").write_text(Path("tokext.yaml").read_text().replace("size: 200", "size: 30"))
        return original(*arguments)

    monkeypatch.setattr(CORPUS, "describe", then_an_edit)
    launch(instance, "build_arm", "hindi|add", only=ARM[:3])
    assert compared()["arms"][0]["tokens_spliced"] == 200


def test_a_pod_gets_gpus_only_for_a_model_that_has_yet_to_run(project, model):
    init = {"method": "calibrated", "calibrated": {"tokens": 800, "reference_tokens": 400}}

    def with_gpus(steps, method="add", **overrides):
        spec = given_spec(Project.here(), "hindi", method, {"resources": {"gpus": 2}, "init": init} | overrides)
        limits = {
            s: pod["container_config"]["resources"]["limits"] for s, pod in step_pods(here(), spec, steps).items()
        }
        return {step: found["nvidia.com/gpu"] for step, found in limits.items() if "nvidia.com/gpu" in found}

    arm = [*ARM[:-1], "base_fluency", "checks_of_arm", "verdict", "adapted_checkpoint"]
    assert with_gpus(arm) == {"resized_checkpoint": "2", "bpb_report": "2"}
    assert with_gpus(arm, resources={"gpus": 0}) == with_gpus(["language", "corpus", "comparison"]) == {}
    assert with_gpus(arm, init={"method": "subword"}) == {"bpb_report": "2"}
    assert set(with_gpus(arm, aim={"minutes": 1})) == {"base_fluency", "resized_checkpoint", "bpb_report"}
    build("add", until="checkpoint", init=init)
    assert with_gpus(arm) == {"bpb_report": "2"}
    build("add", init=init)
    assert with_gpus(arm) == with_gpus(arm, "add-200") == {} != with_gpus(arm, adapt=SHORT)
    (stored("checkpoint")[0] / "model.safetensors").write_bytes(b"")
    assert with_gpus(arm) == {"resized_checkpoint": "2"}


def test_once_the_bases_fluency_is_known_the_tokenizer_takes_no_device(instance, monkeypatch):
    aimed = settings(overrides={"aim": {"minutes": 1}})
    launch(instance, "build_arm", "hindi|add", aimed, only=["corpus", "base_fluency"])
    monkeypatch.setattr("tokext_assets.pipeline.leases.leased", lambda *_: pytest.fail("a device was taken"))
    assert made_by(launch(instance, "build_arm", "hindi|add", aimed, only=ARM[1:2])) == ARM[1:2]


def test_a_newer_result_of_other_settings_neither_stops_a_run_nor_lets_it_past_the_verdict(instance):
    strict = {"adapt": SHORT, "force": False, "thresholds": {"min_token_reduction": 0.99}}
    build("add", until="abilities", **strict)
    config = config_for(Project.here(), given_spec(Project.here(), "hindi", "add", strict))
    build("add", extension_size=30)
    with pytest.raises(dg.Failure, match="failed its verdict"):
        launch(instance, "try_an_arm", "hindi|add", config, only=["adapted_checkpoint"])


def test_the_steps_that_run_a_model_are_in_the_pool_and_no_others():
    graph = definitions().resolve_asset_graph()
    pooled = {node.key.path[0] for node in graph.asset_nodes if node.pools == {"gpu"}}
    assert pooled >= {*ARM[3:], "adapted_checkpoint", "serving_report"}
    assert pooled.isdisjoint([*ARM[:3], "verdict", "gguf_model", "tokenized_corpus", "exported_model", "comparison"])
