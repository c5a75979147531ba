"""Every causal and multimodal architecture is resized rightly, or refused with a reason. `-rA` lists which."""

from pathlib import Path

import pytest
import torch
from transformers import AutoConfig, AutoTokenizer

import tokext_assets
from tokext_assets.tokenizer.opening import open_tokenizer
from tokext_assets.utils.trees import leaves
from tokext_assets_tests.checkpoint.architectures import ID, MODEL_TYPES, whole_class, write_architecture
from tokext_assets_tests.conftest import HINDI, lines

pytestmark = pytest.mark.slow


def loaded(folder):
    config = AutoConfig.from_pretrained(folder)
    model, loading = whole_class(config).from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    return model.eval(), {kind: sorted(map(str, keys)) for kind, keys in loading.items()}


def named(config, files):
    ids = {key: value for key, value in leaves(config.to_dict()) if ID.fullmatch(key) and value is not None}
    return {
        key: [files.token(i) for i in (value if isinstance(value, list) else [value]) if i >= 0]
        for key, value in ids.items()
    }


@torch.no_grad()
def logits(model, ids):
    torch.manual_seed(0)
    return model(input_ids=torch.tensor([ids])).logits[0][..., ids]


@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_it_is_right_or_clearly_refused(model_type, base, extended):
    if reason := write_architecture(model_type, base("llama3"), folder := Path("base").resolve()):
        pytest.skip(f"no tiny {model_type} could be made: {reason}")
    (before, loading), old, text = loaded(folder), open_tokenizer(folder), "The quick brown fox, 12 times."
    try:
        expected = logits(before, old.encode([text])[0])
    except Exception:  # It needs an image, or a size that was not shrunk to fit.
        expected = None
    for method in ("add", "replace"):
        try:
            keys = {"extended_tokenizer": extended("llama3", method), "arm": method, "output_dir": method}
            tokext_assets.init_embeddings(base_model=folder, method="subword", **keys)
        except tokext_assets.UserError as error:
            print(f"outcome: {model_type} {method} refused: {error}")
            assert "hoose another base" in str(error) and not Path(method).exists()
            continue
        (after, now_loading), new = loaded(method), open_tokenizer(method)
        assert now_loading == loading and named(after.config, new) == named(before.config, old)
        ids = [(i, new.backend.token_to_id(old.token(i))) for i in range(old.size)]
        was, now = torch.tensor([pair for pair in ids if pair[1] is not None]).T
        tensors = after.state_dict()
        for name, tensor in before.state_dict().items():
            if tensor.shape == tensors[name].shape:
                assert old.size not in tensor.shape and torch.equal(tensor.nan_to_num(), tensors[name].nan_to_num()), (
                    name
                )
            else:
                assert torch.equal(tensor[was], tensors[name][now]), name
        if expected is not None:
            torch.testing.assert_close(
                logits(after, new.encode([text])[0]), expected, equal_nan=True, atol=1e-4, rtol=1e-3
            )
        hindi = lines(HINDI)[:3]
        assert AutoTokenizer.from_pretrained(method)(hindi, add_special_tokens=False)["input_ids"] == new.encode(hindi)
        print(f"outcome: {model_type} {method} right{', with the same logits' * (expected is not None)}")
