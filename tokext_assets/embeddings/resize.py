"""The checkpoint stage: a base and an extended tokenizer in, a verified checkpoint and its report out."""

import importlib
import math
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tokext_assets.config.embeddings import Examples
from tokext_assets.embeddings import verify
from tokext_assets.embeddings.configs import write_configs
from tokext_assets.embeddings.context import Context, Job, NewRows
from tokext_assets.embeddings.layout import Layout, read_layout, stored_tensors
from tokext_assets.embeddings.model_tokenizer import for_model, with_names_of
from tokext_assets.embeddings.plan import Plan, make_plan, read_descriptions, read_remap
from tokext_assets.embeddings.special_rows import with_special_rows
from tokext_assets.embeddings.tables import load_tables
from tokext_assets.embeddings.verify_tokenizer import verify_tokenizer
from tokext_assets.embeddings.writer import require_space, write_weights
from tokext_assets.errors import UserError, listed
from tokext_assets.files import folder_listing, write_json
from tokext_assets.formats.bpe import Bpe
from tokext_assets.formats.causal_lm import read_config
from tokext_assets.formats.earlier import earlier_extensions
from tokext_assets.formats.models import INIT_REPORT, files_left_behind, licence_of, model_folder
from tokext_assets.formats.opening import open_tokenizer
from tokext_assets.formats.token_ids import as_ranges, from_ranges
from tokext_assets.notices import collected_warnings, log, warn

FORMAT_VERSION = 1
_ALWAYS_TIED = ("gemma", "cohere", "recurrent_gemma", "vaultgemma")
"""Model types for which other libraries assume that the head is the input table."""


def resize_checkpoint(job: Job, folder: Path) -> dict[str, Any]:
    started, settings, trust = time.perf_counter(), job.settings, job.trust_remote_code
    if not job.extended_tokenizer.is_dir():
        raise UserError(f"extended_tokenizer, {job.extended_tokenizer}, is not a folder. Run `tokext extend` first.")
    with collected_warnings() as warnings:
        remap = read_remap(job.extended_tokenizer, job.arm)
        layout = read_layout(model_folder(job.base_model), trust)
        base = Bpe(open_tokenizer(job.base_model, trust))
        extended = with_names_of(base, Bpe(open_tokenizer(job.extended_tokenizer, trust)), remap)
        plan = make_plan(base, extended, remap, layout.rows, settings.pad_to_multiple_of, job.arm)
        extended = for_model(base, extended, remap, job.extended_tokenizer)
        plan = replace(plan, extended=extended, descriptions=read_descriptions(job.extended_tokenizer))
        if settings.runs_the_base:
            plan = plan.starting_with(job.text_start())
        own_tables, copies = load_tables(layout, len(base.tokens), settings.untie)
        context, config = Context(job, layout.folder, plan, own_tables), read_config(layout.folder, trust)
        _warn_of_losses(job, layout, config)
        write_configs(layout, plan, context.tied, config.to_dict(), folder)  # First, since it may refuse.
        require_space(layout, plan, context.tables, settings.hard_links, folder)

        untied_parameters = plan.rows * layout.input.shape[1] if layout.tied and settings.untie else 0
        if untied_parameters:
            log.info("untie adds %s parameters", f"{untied_parameters:,}")
        new = _new_rows(context)

        by_name = {table.name: table for table in context.tables} | copies
        write_weights(layout, plan, by_name, new.rows, settings.hard_links, folder)
        plan.extended.files.save(folder)
        tables = verify.verify_weights(folder, layout, plan, context.tables, copies, trust)
        verify.verify_configs(folder, layout, plan, trust)
        verified = ["kept rows identical", "new rows finite", *["copies of tables equal"] * bool(copies)]
        verified += ["config and generation settings", *verify_tokenizer(folder, layout.folder, plan, trust)]

    head = context.table("output") or context.tables[0]
    report = {
        "format_version": FORMAT_VERSION,
        "base_model": job.base_model,
        "language": job.language.name,
        "arm": job.arm,
        "method": settings.method,
        "seed": settings.seed,
        "text_start": list(plan.base.files.text_start) or None,
        "license": licence_of(job.base_model),
        "dtype": str(head.values.dtype).removeprefix("torch."),
        "tied": layout.tied and context.tied,
        "vocab_size": len(extended.tokens),
        "base_rows": layout.rows,
        "rows": plan.rows,
        "kept_rows": len(plan.kept),
        "new_rows": len(plan.new_ids),
        "new_ids": as_ranges(plan.new_ids),
        "earlier": _earlier(job, plan),
        "padding_rows": len(plan.padding_ids),
        # The mean row's logit is the mean logit, and a geometric mean is at most the arithmetic one.
        "padding_probability_bound": len(plan.padding_ids) / len(head.trained),
        "parameters_added": sum((plan.rows - layout.rows) * t.values.shape[1] for t in context.tables)
        + (layout.rows * layout.input.shape[1] if untied_parameters else 0),
        "base_parameters": _parameters(layout)
        + sum(layout.rows * t.values.shape[1] for t in context.tables)
        - (layout.rows * layout.input.shape[1] if untied_parameters else 0),
        "parameters_per_token": _parameters_per_token(layout, plan.rows),
        "parameters_added_by_untying": untied_parameters,
        "verified": verified,
        "tables": tables,
        "engine": new.details,
        "samples": _samples(context, new),
        "warnings": warnings,
        "elapsed_sec": round(time.perf_counter() - started, 2),
        "files": folder_listing(folder),
    }
    write_json(folder / INIT_REPORT, report)
    return report


def _new_rows(context: Context) -> NewRows:
    plan, settings = context.plan, context.job.settings
    if not plan.new_ids:
        return NewRows({table.name: torch.empty(0, table.values.shape[1]) for table in context.tables}, None)
    new = importlib.import_module(f"tokext_assets.embeddings.engines.{settings.method}").initialise(context)
    if settings.runs_the_base:  # It began from the special rows, and fitted them with the others.
        return new
    rows = {
        table.name: with_special_rows(new.rows[table.name], table, plan, context.is_output(table))
        for table in context.tables
    }
    return replace(new, rows=rows)


def _earlier(job: Job, plan: Plan) -> list[dict[str, Any]]:
    """The base's own extensions, with their rows where they are now."""
    return [
        each | {"new_ids": as_ranges(plan.kept[i] for i in from_ranges(each["new_ids"]) if i in plan.kept)}
        for each in earlier_extensions(job.base_model)
    ]


def _warn_of_losses(job: Job, layout: Layout, config: Any) -> None:
    if left := files_left_behind(job.base_model):
        warn(
            f"these files of the base are not in the checkpoint: {listed(left, 12)}. Other weights, and whatever holds "
            "token ids, would not fit it; copy anything else that you need."
        )
    if job.settings.untie and layout.tied and config.get_text_config().model_type.startswith(_ALWAYS_TIED):
        warn(
            f"untie=true gives this {config.model_type} model a head of its own, which vLLM rejects or ignores, and "
            "Megatron Bridge may drop. Leave untie false unless you train and serve with Transformers alone."
        )


def _parameters(layout: Layout) -> int:
    """Outside the tables."""
    tensors = stored_tensors(layout.folder).values()
    # Tensors of four dimensions are attention masks, which older checkpoints store.
    return sum(math.prod(t.shape) for t in tensors if t not in layout.tables and len(t.shape) < 4)


def _parameters_per_token(layout: Layout, rows: int) -> dict[str, int]:
    """What a generated token is multiplied by: the layers and the head. Looking a row up costs nothing."""
    body, width = _parameters(layout), layout.input.shape[1]
    return {"base": body + layout.rows * width, "resized": body + rows * width}


def _samples(context: Context, new: NewRows) -> list[dict[str, Any]]:
    settings, plan = context.job.settings, context.plan
    wanted = (Examples() if settings.runs_the_base else getattr(settings, settings.method)).num_samples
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
