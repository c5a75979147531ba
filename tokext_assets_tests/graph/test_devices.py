"""The devices and memory that steps are given."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tokext_assets import cores
from tokext_assets.config.project import Project
from tokext_assets.formats.models import model_folder, weights_size
from tokext_assets.graph import devices
from tokext_assets.graph.arm import Arm
from tokext_assets.graph.inputs import Inputs
from tokext_assets.graph.plan import check_inputs
from tokext_assets.graph.resolve import given_spec
from tokext_assets.stages.checkpoint import CHECKPOINT
from tokext_assets_tests.bases import PYTHIA
from tokext_assets_tests.conftest import append, build


def test_a_large_model_needs_a_gpu_unless_the_user_insists(project, refusal, monkeypatch):
    def mistakes(until, **overrides):
        return check_inputs(project / ".tokext", [given_spec(Project.here(), "hindi", "add", overrides)], until)[1]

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


def test_an_encoder_takes_a_device_though_the_base_is_not_run(project, monkeypatch):
    monkeypatch.setattr(devices, "LARGE_MODEL_BYTES", 1000)
    monkeypatch.setattr(devices, "visible_gpus", lambda: [project.name])
    for weighting, device in (("uniform", None), ("bert_weighted", "cuda:0")):
        spec = given_spec(Project.here(), "hindi", "add", {"init": {"subword": {"input_averaging": weighting}}})
        with Arm(spec, Inputs(project / ".tokext")).step(CHECKPOINT).device() as settings:
            assert settings.device == device


@pytest.mark.parametrize(
    "files",
    [
        {"cpu.max": "50000 100000", "memory.max": "1000000"},
        {
            "cpu/cpu.cfs_quota_us": "100000",
            "cpu/cpu.cfs_period_us": "100000",
            "memory/memory.limit_in_bytes": "1000000",
        },
    ],
)
def test_a_containers_limits_count(tmp_path, monkeypatch, files):
    monkeypatch.setattr(cores, "CGROUPS", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64))
    (tmp_path / "cpu.max").write_text("max 100000")
    assert cores.usable_cores() == 64 and cores.usable_memory() > 1_000_000
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert (cores.usable_cores(), cores.usable_memory()) == (1, 1_000_000)
