"""What a failed check stops, and how an undecided one shows."""

import json
from pathlib import Path
from unittest.mock import Mock

import dagster as dg

from tokext_assets.utils.errors import VerificationError
from tokext_assets_tests.conftest import append, build, stored
from tokext_assets_tests.defs.conftest import QUIET, checks_of, definitions, launch, made_by
from tokext_assets_tests.training.conftest import SHORT

ERROR, WARN = dg.AssetCheckSeverity.ERROR, dg.AssetCheckSeverity.WARN


def test_a_failed_verdict_blocks_training_and_nothing_else(instance, grid):
    strict = "thresholds: {min_token_reduction: 0.99}"
    Path("tokext.yaml").write_text(Path("tokext.yaml").read_text().replace("force: true", strict))
    result = launch(instance, "try_an_arm", "hindi|add")
    failed = checks_of(result)["fertility_report", "token_reduction"]
    assert "ability_report" in made_by(result) and (failed.passed, failed.severity) == (False, ERROR)

    append("tokext.yaml", f"adapt: {json.dumps(SHORT)}\n")
    result = launch(instance, "try_an_arm", "hindi|add", raise_on_error=False)
    gate = checks_of(result)["verdict", "worth_training"]
    assert (gate.passed, gate.severity, gate.blocking) == (False, ERROR, True) and "at least 99%" in gate.description
    assert not result.success and result.is_node_untouched("adapted_checkpoint") and grid()["add"][0] == "failed"
    assert not launch(instance, "try_an_arm", "hindi|add", only=["adapted_checkpoint"], raise_on_error=False).success
    assert not stored("adapted")

    forced = {"resources": {"settings": {"config": {"overrides": {"force": True}}}}}
    for config in (forced, None):  # Once it is trained, there is nothing left to block.
        result = launch(instance, "try_an_arm", "hindi|add", config)
        gate = checks_of(result)["verdict", "worth_training"]
        assert "adapted_ability_report" in made_by(result) and (gate.passed, gate.severity) == (False, WARN)


def test_a_failed_verification_blocks_all_that_follows(instance, monkeypatch):
    monkeypatch.setattr("tokext_assets.checkpoint.resize.resize_checkpoint", Mock(side_effect=VerificationError("odd")))
    result = launch(instance, "build_arm", "hindi|add", raise_on_error=False)
    passed, failed = (checks_of(result)[asset, "verified"] for asset in ("extended_tokenizer", "resized_checkpoint"))
    assert passed.passed and (failed.passed, failed.severity, failed.description) == (False, ERROR, "odd")
    assert made_by(result) == ["corpus", "base_fluency", "extended_tokenizer", "fertility_report"] and not stored(
        "checkpoint"
    )


def test_checks_alone_build_nothing(instance):
    every = dg.AssetSelection.checks_for_assets("extended_tokenizer", "resized_checkpoint", "fertility_report")
    defs = dg.Definitions.merge(definitions(), dg.Definitions(jobs=[dg.define_asset_job("checks", every)]))
    build("add", until="tokenizer")
    result = defs.resolve_job_def("checks").execute_in_process(QUIET, instance, tags={"dagster/partition": "hindi|add"})
    assert {asset for asset, _ in checks_of(result)} == {"extended_tokenizer", "fertility_report"}
    assert made_by(result) == stored("checkpoint") == []


def test_an_undecided_check_is_neither_passed_nor_failed(instance, compared):
    found = checks_of(launch(instance, "build_arm", "hindi|add"))
    assert compared()["arms"][0]["readiness"] == "unknown" and ("ability_report", "abilities_kept") not in found
    assert all(check.passed for check in found.values()) and ("ability_report", "up_to_date") in found
