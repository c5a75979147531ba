"""The checkpoint stage: a base and an extended tokenizer in, a verified checkpoint and its report out."""

import importlib
import math
import time
from pathlib import Path
from typing import Any

import numpy as np

from tokext_assets.embeddings import verify
from tokext_assets.embeddings.configs import SPECIAL_ID_KEYS, write_configs
from tokext_assets.embeddings.context import Context, Job, NewRows
from tokext_assets.embeddings.layout import Layout, read_layout, stored_tensors
from tokext_assets.embeddings.plan import make_plan, read_remap
from tokext_assets.embeddings.tables import load_tables
from tokext_assets.embeddings.writer import require_space, write_weights
from tokext_assets.errors import UserError
from tokext_assets.files import folder_listing, write_json
from tokext_assets.formats.bpe import Bpe
from tokext_assets.formats.causal_lm import read_config
from tokext_assets.formats.models import INIT_REPORT, model_folder
from tokext_assets.formats.opening import open_tokenizer
from tokext_assets.notices import collected_warnings, log

FORMAT_VERSION = 1


def resize_checkpoint(job: Job, folder: Path) -> dict[str, Any]:
    started, settings, trust = time.perf_counter(), job.settings, job.trust_remote_code
    if not job.extended_tokenizer.is_dir():
        raise UserError(f"extended_tokenizer, {job.extended_tokenizer}, is not a folder. Run `tokext extend` first.")
    with collected_warnings() as warnings:
        remap = read_remap(job.extended_tokenizer, job.arm)
        extended = Bpe(open_tokenizer(job.extended_tokenizer, trust))
        layout = read_layout(model_folder(job.base_model), trust)
        base = Bpe(open_tokenizer(job.base_model, trust))
        plan = make_plan(base, extended, remap, layout.rows, settings.pad_to_multiple_of)
        context = Context(job, layout.folder, plan, load_tables(layout, len(base.tokens), settings.untie))
        require_space(layout, plan, context.tables, settings.hard_links, folder)

        untied_parameters = plan.rows * layout.input.shape[1] if layout.tied and settings.untie else 0
        if untied_parameters:
            log.info("untie adds %s parameters", f"{untied_parameters:,}")
        new = importlib.import_module(f"tokext_assets.embeddings.engines.{settings.method}").initialise(context)

        write_weights(layout, plan, context.tables, new.rows, settings.hard_links, folder)
        loaded = read_config(layout.folder, trust).get_text_config()
        defaults = {key: value for key in SPECIAL_ID_KEYS if (value := getattr(loaded, key, None)) is not None}
        write_configs(layout, plan, context.tied, defaults, folder)
        extended.files.save(folder)
        tables = verify.verify_weights(folder, layout, plan, context.tables, trust)
        verify.verify_tokenizer(folder, layout, plan, trust)

    head = context.table("output") or context.tables[0]
    report = {
        "format_version": FORMAT_VERSION,
        "base_model": job.base_model,
        "language": job.language.name,
        "arm": job.arm,
        "method": settings.method,
        "seed": settings.seed,
        "dtype": str(head.values.dtype).removeprefix("torch."),
        "tied": context.tied,
        "vocab_size": len(extended.tokens),
        "base_rows": layout.rows,
        "rows": plan.rows,
        "kept_rows": len(plan.kept),
        "new_rows": len(plan.new_ids),
        "padding_rows": len(plan.padding_ids),
        # The mean row's logit is the mean logit, and a geometric mean is at most the arithmetic one.
        "padding_probability_bound": len(plan.padding_ids) / len(head.trained),
        "parameters_added": sum((plan.rows - layout.rows) * t.values.shape[1] for t in context.tables)
        + (layout.rows * layout.input.shape[1] if untied_parameters else 0),
        "parameters_per_token": _parameters_per_token(layout, plan.rows),
        "parameters_added_by_untying": untied_parameters,
        "verified": ["kept rows identical", "new rows finite", "special ids", "chat template", "AutoTokenizer ids"],
        "tables": tables,
        "engine": new.details,
        "samples": _samples(context, new),
        "warnings": warnings,
        "elapsed_sec": round(time.perf_counter() - started, 2),
        "files": folder_listing(folder),
    }
    write_json(folder / INIT_REPORT, report)
    return report


def _parameters_per_token(layout: Layout, rows: int) -> dict[str, int]:
    """What a generated token is multiplied by: the layers and the head. Looking a row up costs nothing."""
    tensors = stored_tensors(layout.folder).values()
    # Tensors of four dimensions are attention masks, which older checkpoints store.
    body = sum(math.prod(t.shape) for t in tensors if t not in layout.tables and len(t.shape) < 4)
    width = layout.input.shape[1]
    return {"base": body + layout.rows * width, "resized": body + rows * width}


def _samples(context: Context, new: NewRows) -> list[dict[str, Any]]:
    settings, plan = context.job.settings, context.plan
    wanted = {"baseline": settings.baseline, "focus": settings.focus}.get(settings.method, settings.subword).num_samples
    shown = settings.focus.top_contributors if settings.method == "focus" else None
    samples = []
    for index in np.linspace(0, len(plan.new_ids) - 1, min(wanted, len(plan.new_ids)), dtype=int):
        sources = list(zip(new.sources.ids[index], new.sources.weights[index], strict=True)) if new.sources else []
        if shown is not None:
            sources = sorted(sources, key=lambda source: -source[1])[:shown]
        described = [{"id": i, "token": _readable(plan.base, i), "weight": round(w, 4)} for i, w in sources]
        token_id = plan.new_ids[index]
        samples.append({"id": token_id, "token": _readable(plan.extended, token_id), "sources": described})
    return samples


def _readable(bpe: Bpe, token_id: int) -> str:
    return bpe.token_bytes[token_id].decode(errors="backslashreplace")
