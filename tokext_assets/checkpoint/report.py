"""`init_report.json`: what a resized checkpoint holds, and where its new embeddings came from."""

import math
from typing import Any

import numpy as np

from tokext_assets.checkpoint.context import Context, NewEmbeddings, ResizeJob
from tokext_assets.checkpoint.plan import ResizePlan
from tokext_assets.config.initialisers import SampleTokens
from tokext_assets.model.layout import Layout
from tokext_assets.tokenizer.bpe import Bpe
from tokext_assets.tokenizer.token_ids import as_ranges, from_ranges
from tokext_assets.utils.model_files import licence_of

FORMAT_VERSION = 1


def describe_checkpoint(context: Context, new: NewEmbeddings) -> dict[str, Any]:
    job, plan = context.job, context.plan
    settings, layout, untied_parameters = job.settings, job.base.layout, parameters_added_by_untying(context)
    head = context.matrix("output") or context.matrices[0]
    return {
        "format_version": FORMAT_VERSION,
        "base_model": job.base.name,
        "language": job.language.name,
        "arm": job.vocab_method,
        "method": settings.initialiser,
        "seed": settings.seed,
        "text_start": list(plan.base.files.text_start) or None,
        "license": licence_of(job.base.name),
        "dtype": str(head.values.dtype).removeprefix("torch."),
        "tied": layout.tied and context.tied,
        "vocab_size": len(plan.extended.tokens),
        "base_rows": layout.rows,
        "rows": plan.rows,
        "kept_rows": len(plan.kept),
        "new_rows": len(plan.new_ids),
        "new_ids": as_ranges(plan.new_ids),
        "earlier": _prior_extensions(job, plan),
        "padding_rows": len(plan.padding_ids),
        # The mean embedding's logit is the mean logit, and a geometric mean is at most the arithmetic one.
        "padding_probability_bound": len(plan.padding_ids) / len(head.trained),
        "parameters_added": sum((plan.rows - layout.rows) * t.values.shape[1] for t in context.matrices)
        + (layout.rows * layout.input.shape[1] if untied_parameters else 0),
        "base_parameters": _parameters(layout)
        + sum(layout.rows * t.values.shape[1] for t in context.matrices)
        - (layout.rows * layout.input.shape[1] if untied_parameters else 0),
        "parameters_per_token": _parameters_per_token(layout, plan.rows),
        "parameters_added_by_untying": untied_parameters,
        "engine": new.details,
        "samples": _samples(context, new),
    }


def parameters_added_by_untying(context: Context) -> int:
    layout = context.job.base.layout
    return context.plan.rows * layout.input.shape[1] if layout.tied and context.job.settings.untie else 0


def _prior_extensions(job: ResizeJob, plan: ResizePlan) -> list[dict[str, Any]]:
    """The base's own extensions, with their embeddings where they are now."""
    return [
        each | {"new_ids": as_ranges(plan.kept[i] for i in from_ranges(each["new_ids"]) if i in plan.kept)}
        for each in job.base.prior.extensions
    ]


def _parameters(layout: Layout) -> int:
    """Outside the embedding matrices."""
    # Tensors of four dimensions are attention masks, which older checkpoints store.
    return sum(math.prod(t.shape) for t in layout.tensors.values() if t not in layout.matrices and len(t.shape) < 4)


def _parameters_per_token(layout: Layout, rows: int) -> dict[str, int]:
    """What a generated token is multiplied by: the layers and the head. Looking an embedding up costs nothing."""
    body, width = _parameters(layout), layout.input.shape[1]
    return {"base": body + layout.rows * width, "resized": body + rows * width}


def _samples(context: Context, new: NewEmbeddings) -> list[dict[str, Any]]:
    settings, plan = context.job.settings, context.plan
    wanted = (SampleTokens() if settings.runs_the_base else getattr(settings, settings.initialiser)).num_samples
    shown = settings.focus.top_contributors if settings.initialiser == "focus" else None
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
