"""The sensors, a tick at a time, on a real instance."""

import os
import shutil

import dagster as dg
import pytest

from tokext_assets.config.project import Project
from tokext_assets.definitions import defs
from tokext_assets.defs import base_sensor, sensors
from tokext_assets.defs.instance import open_instance
from tokext_assets.errors import UserError
from tokext_assets.pipeline.base_watch import WatchedBase
from tokext_assets.store import fingerprints
from tokext_assets_tests.conftest import edit
from tokext_assets_tests.defs.conftest import append

TOKENIZER, CHECKPOINT = ["extended_tokenizer", "fertility_report"], ["resized_checkpoint"]


def tick(sensor, cursor=None):
    with open_instance(Project.here()) as instance:
        return sensor.evaluate_tick(
            dg.build_sensor_context(instance, cursor, definitions=defs, instance_ref=instance.get_ref())
        )


class Watcher:
    """Ticks as the daemon does, and runs the fingerprinting job when it is asked for."""

    cursor = None

    def requested(self, ticks=4):
        arms = []
        for _ in range(ticks):
            outcome = tick(base_sensor.base_model_changed, self.cursor)
            self.cursor, self.reason = outcome.cursor, outcome.skip_message
            for request in outcome.run_requests:
                if request.job_name == "fingerprint_base":
                    base_sensor.fingerprint_base.execute_in_process(request.run_config)
                else:
                    arms.append((request.partition_key, [key.path[0] for key in request.asset_selection]))
        return sorted(arms)


def test_the_base_sensor_asks_once_for_exactly_what_a_change_made_stale(project, tokext, model, monkeypatch):
    for method, until in (("add", "bpb"), ("expand", "checkpoint"), ("replace", "tokenizer")):
        tokext("run", "hindi", "--method", method, "--until", until)
    watcher, weights = Watcher(), project / "base/model.safetensors"
    assert watcher.requested() == []

    (project / "base/README.md").write_text("touched")
    with monkeypatch.context() as patch:
        patch.setattr(fingerprints.ContentHashes, "of", lambda *_: pytest.fail("an idle tick hashed files"))
        assert watcher.requested(2) == []
    weights.touch()
    assert watcher.requested() == []

    new = (model(seed=1) / "model.safetensors").read_bytes()
    weights.write_bytes(new[: len(new) // 2])
    assert watcher.requested(3) == [] and "incomplete" in watcher.reason
    for written in (1000, 200_000, 400_000):  # Preallocated, and filling.
        weights.write_bytes(new[: written + 5000].ljust(len(new), b"\0"))
        assert watcher.requested(1) == [] and "next tick" in watcher.reason
    weights.write_bytes(new)
    assert watcher.requested(5) == [("hindi|add", [*CHECKPOINT, "bpb_report"]), ("hindi|expand", CHECKPOINT)]
    weights.touch()
    assert watcher.requested() == []

    edit(project / "base/tokenizer_config.json", model_max_length=77)
    assert watcher.requested(5) == [
        ("hindi|add", [*TOKENIZER, *CHECKPOINT, "bpb_report"]),
        ("hindi|expand", TOKENIZER + CHECKPOINT),
        ("hindi|replace", TOKENIZER),
    ]

    # A run that names another base has said how far it wants to go.
    tokext("run", "hindi", "--method", "add", "--until", "tokenizer", base_model=model(seed=1))
    assert watcher.requested() == []
    shutil.rmtree(project / "base")
    assert watcher.requested(2) == [] and "does not exist" in watcher.reason


def test_a_hub_base_is_watched_by_its_commit_and_an_outage_is_no_change(hub, tmp_path):
    base = WatchedBase(tmp_path, "owner/model@main", with_weights=True)
    first = base.signature()
    hub["status"] = 503
    with pytest.raises(UserError, match="cannot be reached"):
        base.signature()
    hub["status"] = 200
    assert base.signature() == first
    hub["sha"] = "b" * 40
    assert base.signature() != first


def test_partitions_follow_the_files_and_a_broken_one_stops_no_other(project):
    def keys(dimension):
        with open_instance(Project.here()) as instance:
            return instance.get_dynamic_partitions(dimension)

    (project / "languages").mkdir()
    (project / "languages/sinhala.yaml").write_text("name: sinhala\nscript: sinhala")
    (project / "languages/lao.yaml").write_text("name: lao\nscirpt: lao")
    append(project / "tokext.yaml", "recipes:\n  small: {method: add}\n  odd: {method: merge}\n")
    message = tick(sensors.sync_partitions).skip_message
    assert "lao.yaml" in message and "recipe odd" in message
    assert "sinhala" in keys("language") and "lao" not in keys("language") and "small" in keys("method")
    (project / "tokext.yaml").write_text("recipes: [")
    assert "tokext.yaml" in tick(sensors.sync_partitions).skip_message and "small" in keys("method")
    (project / "tokext.yaml").write_text("")
    (project / "languages/sinhala.yaml").unlink()
    assert "small" not in keys("method") and "sinhala" not in keys("language")


def test_reports_are_redone_only_when_results_are_newer(project, tokext, monkeypatch):
    tokext("run", "hindi", "--method", "add", "--until", "tokenizer")
    monkeypatch.setattr(sensors, "QUIET_SECONDS", 0)
    assert not tick(sensors.refresh_reports).run_requests
    os.utime(project / ".tokext/reports/hindi.html", (0, 0))
    (project / ".tokext/warehouse.duckdb").unlink()
    requests = tick(sensors.refresh_reports).run_requests
    assert [(r.job_name, r.partition_key) for r in requests] == [
        ("compare_language", "hindi"),
        ("publish_warehouse", None),
    ]
