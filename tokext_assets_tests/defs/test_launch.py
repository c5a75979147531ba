"""Runs as the UI launches them: with config, or with none, and with only some assets."""

import json
from pathlib import Path

import dagster as dg
import pytest

from tokext_assets.config.execution import ExecutionProfile
from tokext_assets.config.project import Project
from tokext_assets.defs.code_location import defs
from tokext_assets.defs.kubernetes import step_pods
from tokext_assets.defs.run_settings import config_for, spec_of
from tokext_assets.defs.submission import OVERRIDES_TAG
from tokext_assets.pipeline.resolve import given_spec
from tokext_assets.utils.errors import UserError
from tokext_assets_tests.conftest import append, build, stored

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def launch(instance, job, partition=None, config=None, only=None):
    selection = only and [dg.AssetKey(only)]
    return defs.resolve_job_def(job).execute_in_process(
        QUIET | (config or {}), instance, partition, asset_selection=selection
    )


def settings(**config):
    return {"resources": {"settings": {"config": config}}}


def test_one_asset_materialises_its_ancestors_with_the_launchpads_settings(instance, compared):
    build("expand", until="corpus", bpb={"max_docs": 2})
    launch(instance, "build_arm", "hindi|add", settings(extension_size=90, engine="baseline"), only="bpb_report")
    found = compared()
    (arm,) = found["arms"]
    assert (arm["tokens_spliced"], arm["lineage"]["engine"], arm["stale"]) == (90, "baseline", [])
    assert found["tables"][0]["protocol"]["num_docs"] == 2  # What the partition had inherited is kept.
    for asset in ("language", "corpus", "extended_tokenizer", "fertility_report", "resized_checkpoint", "bpb_report"):
        assert instance.get_materialized_partitions(dg.AssetKey(asset)) in ({"hindi"}, {"hindi|add"}), asset
    made = instance.get_latest_materialization_event(dg.AssetKey("resized_checkpoint")).asset_materialization
    assert made.tags["dagster/data_version"] == arm["lineage"]["checkpoint"] and made.metadata["new_rows"].value == 90


def test_another_budget_is_an_arm_of_its_own_until_its_partition_is_deleted(instance, compared, tokext):
    from tokext_assets.defs.partitions import sync_keys

    build("add", extension_size=70, bpb={"max_docs": 2})
    launch(instance, "try_an_arm", config={"ops": {"try_arm": {"config": {"language": "Hindi", "extension_size": 40}}}})
    found = compared()
    assert [(arm["method"], arm["tokens_spliced"], arm["stale"]) for arm in found["arms"]] == [
        ("add", 70, []),
        ("add-40", 40, []),
    ]
    assert [row["method"] for row in found["tables"][0]["rows"] if row["bpb"]] == ["base", "add", "add-40"]
    assert instance.get_materialized_partitions(dg.AssetKey("bpb_report")) == {"hindi|add-40"}

    assert tokext("gc").out == "Nothing to free.\n"
    instance.delete_dynamic_partition("method", "add-40")
    sync_keys(instance, Project.here())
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
        ("try_an_arm", {"ops": {"try_arm": {"config": {"language": "hindi", "size": 4}}}}),
    ],
)
def test_config_that_tokext_does_not_understand_is_refused(job, config):
    with pytest.raises(dg.DagsterInvalidConfigError):
        dg.validate_run_config(defs.resolve_job_def(job), config)


def test_a_runs_settings_are_resolved_once_and_only_for_that_run(instance, project):
    def resolved(config=None, tags=None):
        tags = {"dagster/partition": "hindi|add"} | (tags or {})
        run = instance.add_run(dg.DagsterRun("build_arm", run_config=config, tags=tags))
        return run.run_id, spec_of(instance, run.run_id)

    first, spec = resolved()
    append("tokext.yaml", "pretokenizer: keep\n")
    assert spec_of(instance, first) == spec and spec.recipe.pretokenizer == "auto"
    assert resolved(tags=instance.get_run_by_id(first).tags)[1].recipe.pretokenizer == "keep"
    submitted = json.dumps({"methods": ["add"], "overrides": {"extension_size": 7}})
    assert resolved(tags={OVERRIDES_TAG: submitted})[1].recipe.extension_size == 7

    config = config_for(Project.here(), spec)
    assert resolved(config)[1] == spec
    config["resources"]["settings"]["config"]["extension_size"] = 400
    for wrong, expected in [
        (config, "Remove `spec`"),
        (settings(spec="../../x"), "holds no spec"),
        (settings(overrides={"extention_size": 4}), "Did you mean 'extension_size'"),
        (settings(overrides={"method": "expand"}), "tells recipes apart"),
    ]:
        with pytest.raises(UserError, match=expected):
            resolved(wrong)

    append(
        "tokext.yaml", "reference_corpus: {hf_dataset: json, hf_data_files: 'https://127.0.0.1/a?signature=hunter2'}\n"
    )
    run_id, secret = resolved()
    assert spec_of(instance, run_id) == secret and "hunter2" in secret.reference.hf_data_files
    assert not [path for path in Path(".tokext").rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]


def test_a_pod_gets_gpus_only_for_a_model_that_has_yet_to_run(project):
    init = {"method": "calibrated", "calibrated": {"tokens": 800, "reference_tokens": 400}}

    def with_gpus(steps, method="add", **overrides):
        spec = given_spec(Project.here(), "hindi", method, {"resources": {"gpus": 2}, "init": init} | overrides)
        limits = {
            s: pod["container_config"]["resources"]["limits"]
            for s, pod in step_pods(ExecutionProfile(), spec, steps).items()
        }
        return {step: found["nvidia.com/gpu"] for step, found in limits.items() if "nvidia.com/gpu" in found}

    arm = ["extended_tokenizer", "fertility_report", "resized_checkpoint", "bpb_report"]
    assert with_gpus(arm) == {"resized_checkpoint": "2", "bpb_report": "2"}
    assert with_gpus(arm, resources={"gpus": 0}) == with_gpus(["language", "corpus", "comparison"]) == {}
    assert with_gpus(arm, init={"method": "subword"}) == {"bpb_report": "2"}
    assert set(with_gpus(arm, aim={"minutes": 1})) == {"extended_tokenizer", "resized_checkpoint", "bpb_report"}
    build("add", until="checkpoint", init=init)
    assert with_gpus(arm) == {"bpb_report": "2"} and with_gpus(["try_arm"]) == {"try_arm": "2"}
    build("add", init=init)
    assert with_gpus(arm) == with_gpus(["try_arm"]) == with_gpus(arm, "add-200") == {}
    (stored("checkpoint")[0] / "model.safetensors").write_bytes(b"")
    assert with_gpus(arm) == {"resized_checkpoint": "2"} and with_gpus(["bpb_report"]) == {"bpb_report": "2"}
