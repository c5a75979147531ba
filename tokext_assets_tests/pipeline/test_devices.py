"""The devices and memory that steps are given."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tokext_assets.config.project import Project
from tokext_assets.pipeline import leases
from tokext_assets.pipeline.arm import Arm
from tokext_assets.pipeline.inputs import Inputs
from tokext_assets.pipeline.plan import check_inputs
from tokext_assets.pipeline.resolve import given_spec
from tokext_assets.pipeline.stages.checkpoint import CHECKPOINT
from tokext_assets.utils import system
from tokext_assets.utils.model_files import model_folder, weights_size
from tokext_assets_tests.bases import PYTHIA
from tokext_assets_tests.conftest import append, build


def test_a_large_model_needs_a_gpu_unless_the_user_insists(project, refusal, monkeypatch):
    def mistakes(until, **overrides):
        return check_inputs(project / ".tokext", [given_spec(Project.here(), "hindi", "add", overrides)], until)[1]

    monkeypatch.setattr(leases, "LARGE_MODEL_BYTES", 1000)
    monkeypatch.setattr(leases, "visible_gpus", list)
    assert "resources.gpus=0" in refusal("run", "hindi") and not Path(".tokext/artifacts").exists()
    assert "larger machine" in refusal("run", "hindi", resources="{gpus: 0, memory_gb: 1e6}")
    assert mistakes("checkpoint") == mistakes(None, resources={"gpus": 0}) == []  # `subword` runs no model.
    build("add", until="checkpoint")
    build("add", resources={"gpus": 0})
    assert mistakes(None) == []  # Nothing is left to run.


@pytest.mark.usefixtures("short_fit")
def test_a_cache_hit_takes_no_device(project, monkeypatch, grid):
    append("tokext.yaml", "recipes: {twin: {method: add}}")
    init = {"method": "calibrated", "calibrated": {"tokens": 100, "reference_tokens": 100}}
    build("add", init=init)
    monkeypatch.setattr(leases, "leased", lambda *_: pytest.fail("a device was taken"))
    build("add", "twin", init=init)
    assert grid()["twin"] == ("fresh", "bpb")


def test_steps_lock_the_gpus_that_they_use(project, monkeypatch):
    monkeypatch.setattr(leases, "visible_gpus", lambda: [f"{project.name}-{i}" for i in range(3)])
    monkeypatch.setattr("tempfile.tempdir", str(project))
    monkeypatch.setattr(leases, "release_models", lambda: None)

    def lease(gpus):
        spec = given_spec(Project.here(), "hindi", "add", {"resources": {"gpus": gpus}})
        return leases.leased(spec, spec.recipe.bpb, project)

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


def test_a_hub_model_has_its_size_before_it_is_fetched(tmp_path, monkeypatch):
    size = (model_folder(PYTHIA) / "model.safetensors").stat().st_size
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    assert weights_size(PYTHIA) == size and not list(tmp_path.rglob("*.safetensors"))


def test_an_encoder_takes_a_device_though_the_base_is_not_run(project, monkeypatch):
    monkeypatch.setattr(leases, "LARGE_MODEL_BYTES", 1000)
    monkeypatch.setattr(leases, "visible_gpus", lambda: [project.name])
    for weighting, device in (("uniform", None), ("bert_weighted", "cuda:0")):
        spec = given_spec(Project.here(), "hindi", "add", {"init": {"subword": {"input_averaging": weighting}}})
        with Arm(spec, Inputs(project / ".tokext")).step(CHECKPOINT).device() as settings:
            assert settings.device == device


@pytest.mark.parametrize("name", ["memory.max", "memory/memory.limit_in_bytes"])
def test_a_containers_memory_limit_counts(tmp_path, monkeypatch, name):
    monkeypatch.setattr(system, "CGROUPS", tmp_path)
    (tmp_path / "memory.max").write_text("max")
    assert system.usable_memory() > 1_000_000
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("1000000")
    assert system.usable_memory() == 1_000_000
