import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from tokext_assets.pipeline.stages.adapted import ADAPTED
from tokext_assets.pipeline.stages.base_text import text_start
from tokext_assets.pipeline.stages.corpus import CORPUS
from tokext_assets.training.adapt import adapt
from tokext_assets.training.worker import Worker
from tokext_assets_tests.checkpoint.conftest import weights
from tokext_assets_tests.conftest import build

SHORT = {"tokens": 1536, "length": 32, "batch_tokens": 160, "checks": 2, "check_texts": 2, "stop_when_ready": False}
SHORT |= {"lora_rank": 4, "backbone_rate": 0.003}


def same_weights(one, other, tolerance=0.0):
    """Where a gradient is about zero, Adam turns its rounding into part of a step. So a few weights may differ more."""
    first, second = weights(one), weights(other)
    torch.testing.assert_close(first, second, atol=50 * tolerance, rtol=0)
    assert all(((first[name] - second[name]).abs() > tolerance).float().mean() <= 0.01 for name in first)


@pytest.fixture
def rebase(project, model):
    """Gives the project another base."""

    def change(*arguments, **keys):
        shutil.rmtree("base")
        shutil.copytree(model(*arguments, **keys), "base")

    return change


@pytest.fixture
def train(project):
    """Trains the project's arm into a folder, without its reports. Returns the job and its report."""

    def run(folder="out", method="add", control_steps=None, arm=None, **keys):
        step = build(method, until="checkpoint", adapt=SHORT | keys, **arm or {}).of(ADAPTED)
        job = ADAPTED._job(step, step.settings.adapt, text_start(step), control_steps)
        job = replace(job, work=Path(f"work-{folder}").resolve())
        Path(folder).mkdir(exist_ok=True)
        return job, adapt(job, [(CORPUS.text(step, step.members[0]), 1)], CORPUS.text(step, None), Path(folder))

    return run


@pytest.fixture
def keeps_the_last(monkeypatch):
    """A random model is not improved by every recipe, and its last state is then kept all the same."""
    monkeypatch.setattr("tokext_assets.training.validation.Validation.rank", (0, 0))


@pytest.fixture
def trainers(monkeypatch):
    seen, run = [], Worker.run

    def noted(trainer):
        seen.append(trainer)
        run(trainer)

    monkeypatch.setattr(Worker, "run", noted)
    return seen
