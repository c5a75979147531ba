"""Reads a written checkpoint back and checks it against its base, before it is published."""

from pathlib import Path
from typing import Any

import torch
from transformers import AutoTokenizer

from tokext_assets.embeddings.layout import Layout, read_layout, stored_tensors
from tokext_assets.embeddings.plan import Plan
from tokext_assets.embeddings.tables import Table
from tokext_assets.errors import VerificationError
from tokext_assets.files import read_json
from tokext_assets.formats.bpe import Bpe
from tokext_assets.formats.causal_lm import read_config
from tokext_assets.formats.opening import open_tokenizer
from tokext_assets.formats.pinning import pin_saved_pipeline

_PROBES = ("Hello, world: it's  12345!\n\n\tx² café", " starts with a space")


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise VerificationError(f"the checkpoint failed verification, so nothing was written: {problem}.")


def verify_weights(folder: Path, layout: Layout, plan: Plan, tables: list[Table], trust: bool) -> list[dict[str, Any]]:
    """Returns each table's row norms, as they were read back."""
    written = read_layout(folder, trust)
    _require(written.rows == plan.rows, f"its config has {written.rows:,} rows and not {plan.rows:,}")
    tied = not any(table.role == "output" for table in tables)
    _require(written.tied == tied, "its config ties the weights differently than they were written")
    before, after = stored_tensors(layout.folder), stored_tensors(folder)
    _require(after.keys() == before.keys() | {table.name for table in tables}, "it has other tensors than the base")
    for name, tensor in before.items():
        _require(after[name].dtype == tensor.dtype and after[name].shape[1:] == tensor.shape[1:], f"{name} changed")
    return [
        _verify_table(Table(t.name, t.role, after[t.name].read().view(plan.rows, -1), t.trained), t, plan)
        for t in tables
    ]


def _verify_table(saved: Table, base: Table, plan: Plan) -> dict[str, Any]:
    for old, new in zip(plan.old_ids.split(4096), plan.kept_ids.split(4096), strict=True):
        same_bits = torch.equal(base.values[old].view(torch.uint8), saved.values[new].view(torch.uint8))
        _require(same_bits, f"kept rows of {base.name} differ from the base's")
    norms = saved.norms(torch.tensor([*plan.new_ids, *plan.padding_ids]))
    _require(norms.isfinite().all(), f"new rows of {base.name} are not finite")

    def spread(values: torch.Tensor) -> dict[str, float]:
        return {"min": float(values.min()), "median": float(values.median()), "max": float(values.max())}

    norms_by_kind = {"base": spread(base.norms(base.trained)), "new": spread(norms[: len(plan.new_ids)])}
    untrained = len(plan.base.tokens) - len(base.trained)
    shape = list(saved.values.shape)
    return {"name": base.name, "role": base.role, "shape": shape, "untrained_rows": untrained, "norms": norms_by_kind}


def verify_tokenizer(folder: Path, layout: Layout, plan: Plan, trust: bool) -> None:
    """Also pins the saved pipeline, if Transformers turns out to overrule it under this model type."""
    if not _loads_alike(folder, plan.extended):
        pin_saved_pipeline(folder)
        _require(_loads_alike(folder, plan.extended), "AutoTokenizer gives other ids than tokenizer.json does")
    saved, extended = open_tokenizer(folder), plan.extended.files
    same_template = saved.config.get("chat_template") == extended.config.get("chat_template")
    _require(same_template and saved.chat_templates == extended.chat_templates, "its chat template changed")

    configs = [read_config(f, trust).get_text_config().to_dict() for f in (layout.folder, folder)]
    pairs = [configs]
    if (layout.folder / "generation_config.json").is_file():
        pairs.append([read_json(f / "generation_config.json") for f in (layout.folder, folder)])
    for old, new in pairs:
        for key in (key for key in old if key.endswith("_token_id") and old[key] is not None):
            for was, now in zip(_listed(old[key]), _listed(new[key]), strict=True):
                if 0 <= was < len(plan.base.tokens):
                    _require(plan.extended.tokens[now] == plan.base.tokens[was], f"{key} names another token")


def _listed(value: Any) -> list[int]:
    return value if isinstance(value, list) else [value]


def _loads_alike(folder: Path, extended: Bpe) -> bool:
    # The saved tokenizer needs no code of the model's, so none is run to load it.
    loaded = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    last = [extended.token_bytes[i].decode(errors="ignore") for i in range(len(extended.tokens))[-2000::5]]
    texts = [*_PROBES, *last, *("".join(last[i : i + 20]) for i in range(0, len(last), 20))]
    same_ids = loaded(texts, add_special_tokens=False)["input_ids"] == extended.files.encode(texts)
    pipelines = [repr((t.normalizer, t.pre_tokenizer)) for t in (loaded.backend_tokenizer, extended.files.backend)]
    return same_ids and len(loaded) == len(extended.tokens) and pipelines[0] == pipelines[1]
