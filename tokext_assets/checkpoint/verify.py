"""Reads a written checkpoint back and checks it against its base, before it is published."""

import json
from typing import Any

import torch

from tokext_assets.checkpoint.configs import TOKEN_COUNT_KEYS, base_generation, id_rewriter
from tokext_assets.checkpoint.plan import ResizePlan
from tokext_assets.model.checkpoint import Checkpoint
from tokext_assets.model.embedding_matrix import EmbeddingMatrix
from tokext_assets.model.layout import Layout
from tokext_assets.tokenizer.llama_cpp.converter_guard import without_guard
from tokext_assets.utils.errors import VerificationError
from tokext_assets.utils.files import read_optional_json
from tokext_assets.utils.trees import leaves


def require(holds: object, problem: str) -> None:
    if not holds:
        raise VerificationError(f"the checkpoint failed verification, so nothing was written: {problem}.")


def verify_weights(
    written: Layout,
    layout: Layout,
    plan: ResizePlan,
    matrices: list[EmbeddingMatrix],
    copies: dict[str, EmbeddingMatrix],
) -> list[dict[str, Any]]:
    """Returns the norms of each matrix's embeddings, as they were read back."""
    require(written.rows == plan.rows, f"its config has {written.rows:,} embeddings and not {plan.rows:,}")
    tied = layout.tied and not any(matrix.role == "output" for matrix in matrices)
    require(written.tied == tied, "its config ties the weights differently than they were written")
    before, after = layout.tensors, written.tensors
    require(after.keys() == before.keys() | {matrix.name for matrix in matrices}, "it has other tensors than the base")
    for name, tensor in before.items():
        require(after[name].dtype == tensor.dtype and after[name].shape[1:] == tensor.shape[1:], f"{name} changed")
    for name, matrix in copies.items():
        require(torch.equal(after[name].read(), after[matrix.name].read()), f"{name} no longer equals {matrix.name}")
    return [
        _verify_matrix(EmbeddingMatrix(t.name, t.role, after[t.name].read().view(plan.rows, -1), t.trained), t, plan)
        for t in matrices
    ]


def _verify_matrix(saved: EmbeddingMatrix, base: EmbeddingMatrix, plan: ResizePlan) -> dict[str, Any]:
    for old, new in zip(plan.old_ids.split(4096), plan.kept_ids.split(4096), strict=True):
        same_bits = torch.equal(base.values[old].view(torch.uint8), saved.values[new].view(torch.uint8))
        require(same_bits, f"kept embeddings of {base.name} differ from the base's")
    norms = saved.norms(torch.tensor([*plan.new_ids, *plan.padding_ids], dtype=torch.long))
    require(norms.isfinite().all(), f"new embeddings of {base.name} are not finite")
    specials = saved.values[[i for i in plan.new_ids if plan.is_special(i)]].float()
    if len(specials) > 1 and base.role in ("input", "output"):
        require(len(specials.unique(dim=0)) == len(specials), f"two special tokens have one embedding of {base.name}")

    def spread(values: torch.Tensor) -> dict[str, float] | None:
        if not len(values):
            return None
        return {"min": float(values.min()), "median": float(values.median()), "max": float(values.max())}

    norms_by_kind = {"base": spread(base.norms(base.trained)), "new": spread(norms[: len(plan.new_ids)])}
    untrained = len(plan.base.tokens) - len(base.trained)
    shape = list(saved.values.shape)
    return {"name": base.name, "role": base.role, "shape": shape, "untrained_rows": untrained, "norms": norms_by_kind}


def verify_configs(written: Checkpoint, base: Checkpoint, plan: ResizePlan) -> None:
    """Every setting, as Transformers loads it, is the base's, but for the sizes, the tying and the renumbered ids."""
    ids = id_rewriter(layout := base.layout, plan)
    changes = {*layout.size_keys, *TOKEN_COUNT_KEYS, "vocab_size", "tie_word_embeddings", "_name_or_path"}
    before, after = (without_guard(each.config.to_dict()) for each in (base, written))
    pairs = [
        (before, after),
        (base_generation(layout, plan) or {}, read_optional_json(written.folder / "generation_config.json")),
    ]
    for was, now in pairs:
        expected, found = (dict(leaves(json.loads(json.dumps(each, default=str)))) for each in (ids.config(was), now))
        for key in (key for key in expected if key.rpartition(".")[2] not in changes):
            was_loaded, is_loaded = repr(expected[key]), repr(found.get(key))
            problem = f"its config loads with {key}={is_loaded[:40]}, and not {was_loaded[:40]}. Choose another base"
            require(is_loaded == was_loaded, problem)
