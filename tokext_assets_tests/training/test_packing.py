from pathlib import Path

import numpy as np
import pytest
import torch

from tokext_assets.config.hardware import Hardware
from tokext_assets.model.causal_lm import CausalLM
from tokext_assets.model.packing import packable_tokens, read_together


@pytest.mark.parametrize(
    ("model_type", "keys", "packs"),
    [
        ("llama", {}, True),
        ("gpt2", {"max_position_embeddings": 64}, True),
        ("mistral", {"sliding_window": 24}, True),
        ("bloom", {}, False),
        ("mamba", {}, False),
    ],
)
def test_sequences_read_together_have_the_states_that_each_has_alone(model, model_type, keys, packs):
    lm, rng = CausalLM.load(Path(model("smol", model_type, **keys)), Hardware(), False), np.random.default_rng(0)
    packable = packable_tokens(lm)
    assert bool(packable) == packs
    for longest in (4, 8, 30) * 4:
        # So few kinds of token that sequences share openings, and one may be the opening of another.
        sequences = [rng.integers(40, 42, rng.integers(1, longest)) for _ in range(3)]
        for ids, found in zip(sequences, read_together(lm, lm.layers, sequences, [0.5], packable), strict=True):
            alone = [layer[0] for layer in lm.layers(torch.from_numpy(ids)[None], [0.5])]
            torch.testing.assert_close(found, alone, atol=1e-4, rtol=0)


def test_a_shared_opening_is_computed_once_and_nothing_is_padded(model):
    lm, shapes = CausalLM.load(Path(model()), Hardware(), False), []
    lm.model.get_input_embeddings().register_forward_pre_hook(lambda _, given: shapes.append(given[0].shape))
    read_together(lm, lm.layers, [np.array([5, 6, 7, 8, 9]), np.array([5, 6, 9]), np.array([3])], (), 100)
    assert shapes == [(1, 7)]
