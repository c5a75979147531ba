"""`status`, `gc`, `run --dry-run`, retries, and the means that steps are given."""

import errno
import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dagster as dg
import pytest

from tokext_assets.config.project import Project
from tokext_assets.defs import steps
from tokext_assets.defs.instance import home_for_dagster, open_instance
from tokext_assets.formats.models import model_folder, weights_size
from tokext_assets.pipeline import build, devices
from tokext_assets.pipeline.arm import Arm
from tokext_assets.store.artifacts import ArtifactStore
from tokext_assets.store.results import Results
from tokext_assets_tests.bases import PYTHIA
from tokext_assets_tests.defs.conftest import append


@pytest.fixture
def grid(tokext):
    def states():
        arms = json.loads(tokext("status", "hindi", "--json").out)["arms"]
        return {arm["method"]: (arm["state"], arm["built"], *arm["reasons"]) for arm in arms}

    return states


def size_of(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())


def test_status_tells_fresh_stale_failed_and_missing_apart(project, tokext, grid, model):
    assert "missing, under every recipe: amharic" in tokext("status").out
    append(project / "tokext.yaml", "recipes:\n  expand: {corpus: {min_frequency: 99999}}\n  typo: {methd: add}\n")
    tokext("run", "hindi", "--method", "add", extension_size=60)
    assert "recipe typo" in tokext("run", "hindi", "--until", "tokenizer", status=2, extension_size=60).err
    found = grid()
    assert (found["add"], found["replace"], found["typo"]) == (
        ("fresh", "bpb"),
        ("fresh", "tokenizer"),
        ("missing", None),
    )
    assert found["expand"][0] == "failed" and found["expand"][2].startswith("extended_tokenizer: 0 tokens")

    shutil.copy(model(seed=1) / "model.safetensors", project / "base")
    printed = tokext("status").out
    assert "hindi/add stale: the base's weights" in printed and "overrides: extension_size=60" in printed
    assert "problem: tokext.yaml (recipe typo)" in printed and grid()["replace"][0] == "fresh"
    tokext("run", "hindi", "--method", "expand", "--until", "tokenizer", corpus__min_frequency=0)
    assert grid()["expand"] == ("fresh", "tokenizer")


def test_the_dry_run_foresees_the_disk_and_gc_frees_only_what_is_superseded(project, tokext, refusal):
    foreseen = float(re.search(r"about ([\d.]+) MB", tokext("run", "hindi", "--method", "add", "--dry-run").out)[1])
    tokext("run", "hindi", "--method", "add")
    assert 0.7 < foreseen * 1e6 / size_of(".tokext/artifacts") < 1.5
    assert "about 0.0 MB" in tokext("run", "hindi", "--method", "add", "--dry-run").out
    append(project / "tokext.yaml", "pretokenizer: keep\n")
    assert tokext("gc").out == "Nothing to free.\n"  # A stale arm keeps what it has.

    tokext("run", "hindi", "--method", "add")
    killed = Path(".tokext/artifacts/checkpoint/.0123.abc.partial")
    killed.mkdir()
    results, size = Results(project / ".tokext").history(), size_of(".tokext/artifacts")
    with ArtifactStore(project / ".tokext").unless_busy(killed):
        listed = json.loads(tokext("gc", "--dry-run", "--json").out)
    assert [item["kind"] for item in listed] == ["tokenizer", "checkpoint"] and size_of(".tokext/artifacts") == size
    (project / "base").rename("away")
    assert "nothing was removed" in refusal("gc")
    Path("away").rename("base")
    tokext("gc")
    assert size - size_of(".tokext/artifacts") == sum(item["bytes"] for item in listed) and not killed.exists()
    assert Results(project / ".tokext").history() == results
    assert "build" not in tokext("run", "hindi", "--method", "add", "--dry-run").out


@pytest.mark.parametrize(
    ("error", "failures", "attempts", "status"),
    [
        (OSError(errno.ESTALE, "Stale file handle"), 2, 3, 0),
        (ConnectionResetError("lost https://me:hunter2secret@host/x?signature=hunter2secret"), 9, 4, 2),
        (OSError(errno.ENOSPC, "No space left on device"), 9, 1, 2),
    ],
)
def test_only_transient_errors_are_retried(project, tokext, monkeypatch, error, failures, attempts, status):
    calls = []

    def flaky(arm, original=build.tokenizer):
        calls.append(arm)
        if len(calls) <= failures:
            raise error
        monkeypatch.setattr(build, "tokenizer", original)
        return original(arm)

    monkeypatch.setattr(build, "tokenizer", flaky)
    monkeypatch.setattr(steps, "RETRY_SECONDS", (0, 0, 0))
    outcome = tokext("run", "hindi", "--method", "add", "--until", "tokenizer", status=status)
    assert len(calls) == attempts and "Traceback" not in outcome.err and "hunter2" not in outcome.err
    assert not [path for path in Path(".tokext").rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]


@pytest.mark.slow
def test_arms_run_side_by_side_each_in_its_own_process(project, tokext, grid):
    append(
        project / "tokext.yaml", "  wide: {max_concurrent_runs: 3}\nrecipes:\n  add: {corpus: {min_frequency: 999}}\n"
    )
    assert "0 tokens" in tokext("run", "hindi", "--until", "tokenizer", "--profile", "wide", status=2).err
    assert [state[0] for state in grid().values()] == ["failed", "fresh", "fresh"]


def test_a_large_model_needs_a_gpu_unless_the_user_insists(project, tokext, refusal, monkeypatch):
    monkeypatch.setattr(devices, "LARGE_MODEL_BYTES", 1000)
    monkeypatch.setattr(devices, "visible_gpus", list)
    assert "resources.gpus=0" in refusal("run", "hindi") and not Path(".tokext/artifacts").exists()
    assert "larger machine" in refusal("run", "hindi", resources="{gpus: 0, memory_gb: 1e6}")
    tokext("run", "hindi", "--method", "add", "--until", "checkpoint")  # `subword` runs no model.
    tokext("run", "hindi", "--method", "add", resources__gpus=0)


def test_steps_lock_the_gpus_that_they_use(project, monkeypatch):
    monkeypatch.setattr(devices, "visible_gpus", lambda: [f"{project.name}-{i}" for i in range(3)])
    monkeypatch.setattr("tempfile.tempdir", str(project))

    def lease(gpus):
        arm = Arm(Project.here(), "hindi", "add", {"resources": {"gpus": gpus}})
        return devices.leased(arm, arm.recipe.bpb)

    def device_for(gpus):
        with lease(gpus) as settings:
            return settings.device

    with ThreadPoolExecutor() as pool:
        with lease(2) as first:
            assert (first.device, device_for(1), device_for(0)) == ("cuda:0,1", "cuda:2", "cpu")
            waiting = pool.submit(device_for, 3)
            with pytest.raises(TimeoutError):
                waiting.result(1)
            assert device_for(1) == "cuda:2"  # The one that waits holds none meanwhile.
        assert waiting.result(10) == "cuda:0,1,2"


def test_a_profile_that_cannot_be_used_is_named(project, refusal):
    append(project / "tokext.yaml", "  far: {executor: kubernetes}\n")
    assert "Did you mean 'far'" in refusal("run", "hindi", "--profile", "fa")
    assert "has no url" in refusal("run", "hindi", "--profile", "far")


def test_dagster_keeps_its_settings_under_a_folder_with_brackets(tmp_path):
    project = Project(tmp_path / "runs [old]")
    with open_instance(project) as instance, dg.DagsterInstance.from_config(str(home_for_dagster(project))) as of_ui:
        assert not instance.telemetry_enabled and not of_ui.telemetry_enabled
        assert "hindi" in of_ui.get_dynamic_partitions("language")


def test_a_hub_model_has_its_size_before_it_is_fetched(tmp_path, monkeypatch):
    size = (model_folder(PYTHIA) / "model.safetensors").stat().st_size
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    assert weights_size(PYTHIA) == size and not list(tmp_path.rglob("*.safetensors"))
