from contextlib import contextmanager
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file

from tokext_assets.training import loop
from tokext_assets.utils.model_files import weight_shards
from tokext_assets_tests.conftest import HINDI, load

INPUT, OUTPUT = "model.embed_tokens.weight", "lm_head.weight"
SMALL_BUDGETS = {"corpus__path": HINDI, "calibrated__tokens": 800, "calibrated__reference_tokens": 400}


def weights(folder):
    return {name: tensor for shard in weight_shards(Path(folder)) for name, tensor in load_file(shard).items()}


def edit_weights(folder, change):
    tensors = {name: tensor.clone() for name, tensor in weights(folder).items()}
    change(tensors)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


@contextmanager
def killed(at_step):
    """The training that runs inside saves its state after every step, and dies before this one."""
    train = loop.Trainer.train

    def interrupted(trainer):
        if trainer.work and trainer.progress.step == at_step:
            raise RuntimeError("killed")
        return train(trainer)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(RuntimeError, match="killed"):
        patch.setattr(loop, "SAVE_EVERY_SECONDS", 0)
        patch.setattr(loop, "SAVING_SHARE", float("inf"))
        patch.setattr(loop.Trainer, "train", interrupted)
        yield


@pytest.fixture
def resize(tokext, extended):
    """Runs `init-embeddings` into `out`, and returns its report."""

    def run(base_model, name="smol", how="add", **keys):
        arm = "replace" if how == "replace" else "add"
        given = {"extended_tokenizer": extended(name, how), "arm": arm, "output_dir": "out", "method": "subword"} | keys
        tokext("init-embeddings", base_model=base_model, **given)
        return load(Path(given["output_dir"], "init_report.json"))

    return run
