"""The trainer on pythia-70m's own weights."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from tokext_assets.training import losses
from tokext_assets.training.examples import Batch
from tokext_assets_tests.bases import write_small_pythia
from tokext_assets_tests.conftest import ENGLISH, HINDI, lines, load

CURVE = Path(__file__).with_name("loss_curve.json")


@pytest.fixture
def pythia(project):
    shutil.rmtree("base")
    write_small_pythia(Path("base"), [*lines(ENGLISH), *lines(HINDI), "1. \n2. \n3. \n4. "])


@pytest.mark.usefixtures("pythia")
def test_training_improves_it_along_the_stored_loss_curve(train, trainers, monkeypatch):
    """A change that is meant to alter training replaces `loss_curve.json` with the curve that this prints."""
    keys = {"tokens": 3840, "length": 64, "batch_tokens": 128, "checks": 3, "check_texts": 4, "backbone_rate": 4e-4}
    init = {"method": "subword", "subword": {"output_averaging": "first"}}
    _, report = train(hidden_weight=1, arm={"init": init}, **keys)
    first, *_, last = (point["ratios"] for point in report["curve"])
    assert last["target"]["context"]["value"] < 0.9 * first["target"]["context"]["value"]
    assert last["reference"]["context"]["value"] < 1.05
    curve = [{name: round(loss, 3) for name, loss in point["losses"].items()} for point in report["curve"][1:]]
    assert curve == [pytest.approx(point, rel=0.02, abs=0.005) for point in load(CURVE)], json.dumps(curve)

    # The sampled softmax, against the whole one.
    objective, batch = trainers[0].objective, Batch(0, [trainers[0].mixture[number] for number in range(8)])

    def loss_and_gradient():
        loss, totals = objective(batch)
        return totals[:, 0], torch.autograd.grad(loss, objective.model.embeddings.input_step)[0].flatten()

    whole = loss_and_gradient()
    monkeypatch.setattr(losses, "SAMPLED_ABOVE_ROWS", 0)
    monkeypatch.setattr(losses, "RARE_ROWS", 20)
    sampled = loss_and_gradient()
    assert sampled[0].tolist() == pytest.approx(whole[0].tolist(), rel=0.05, abs=1) and not torch.equal(
        sampled[0], whole[0]
    )
    assert torch.cosine_similarity(sampled[1], whole[1], dim=0) > 0.99
