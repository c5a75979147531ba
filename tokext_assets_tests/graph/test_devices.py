"""The devices and memory that steps are given."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tokext_assets.config.project import Project
from tokext_assets.formats.models import model_folder, weights_size
from tokext_assets.graph import devices
from tokext_assets.graph.plan import check_inputs
from tokext_assets.graph.registry import stages_until
from tokext_assets.graph.resolve import given_spec
from tokext_assets_tests.bases import PYTHIA
from tokext_assets_tests.conftest import append, build


def test_a_large_model_needs_a_gpu_unless_the_user_insists(project, refusal, monkeypatch):
    def mistakes(until, **overrides):
        return check_inputs(
            project / ".tokext", [given_spec(Project.here(), "hindi", "add", overrides)], stages_until(until)
        )[1]

    monkeypatch.setattr(devices, "LARGE_MODEL_BYTES", 1000)
    monkeypatch.setattr(devices, "visible_gpus", list)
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
    monkeypatch.setattr(devices, "leased", lambda *_: pytest.fail("a device was taken"))
    build("add", "twin", init=init)
    assert grid()["twin"] == ("fresh", "bpb")


def test_steps_lock_the_gpus_that_they_use(project, monkeypatch):
    monkeypatch.setattr(devices, "visible_gpus", lambda: [f"{project.name}-{i}" for i in range(3)])
    monkeypatch.setattr("tempfile.tempdir", str(project))
    monkeypatch.setattr(devices, "_free_gpu_memory", lambda: None)

    def lease(gpus):
        spec = given_spec(Project.here(), "hindi", "add", {"resources": {"gpus": gpus}})
        return devices.leased(spec, spec.recipe.bpb, project)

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
