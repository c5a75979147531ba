"""The checkpoint stage: a base and an extended tokenizer in, a verified checkpoint and its report out."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from tokext_assets.checkpoint import verify
from tokext_assets.checkpoint.configs import write_configs
from tokext_assets.checkpoint.context import Context, Initialiser, NewEmbeddings, ResizeJob
from tokext_assets.checkpoint.plan import make_plan
from tokext_assets.checkpoint.report import describe_checkpoint, parameters_added_by_untying
from tokext_assets.checkpoint.tokenizer import for_model, save_for_transformers, with_names_of
from tokext_assets.checkpoint.verify_tokenizer import verify_tokenizer
from tokext_assets.checkpoint.writer import require_space, write_weights
from tokext_assets.model.checkpoint import Checkpoint
from tokext_assets.model.embedding_matrix import load_matrices
from tokext_assets.model.layout import Layout
from tokext_assets.tokenizer.bpe import Bpe
from tokext_assets.utils.errors import UserError, listed
from tokext_assets.utils.files import folder_listing, write_json
from tokext_assets.utils.model_files import INIT_REPORT, files_left_behind
from tokext_assets.utils.notices import collected_warnings, log, warn

_ALWAYS_TIED = ("gemma", "cohere", "recurrent_gemma", "vaultgemma")
"""Model types for which other libraries assume that the head is the input embedding matrix."""


def resize_checkpoint(job: ResizeJob, initialise: Initialiser, folder: Path) -> dict[str, Any]:
    started, settings, tokenizer = time.perf_counter(), job.settings, job.tokenizer
    if not tokenizer.folder.is_dir():
        raise UserError(f"extended_tokenizer, {tokenizer.folder}, is not a folder. Run `tokext extend` first.")
    with collected_warnings() as warnings:
        remap, layout, base = tokenizer.remap(job.vocab_method), job.base.layout, job.base.bpe
        extended = with_names_of(base, Bpe(tokenizer.files), remap)
        plan = make_plan(base, extended, remap, layout.rows, settings.pad_to_multiple_of, job.vocab_method)
        extended = for_model(base, extended, remap, tokenizer.summary.get("model_id"))
        plan = replace(plan, extended=extended, descriptions=tokenizer.descriptions)
        if settings.runs_the_base:
            plan = plan.starting_with(job.text_start())
        config = job.base.config
        if settings.untie == "auto":
            untie = not config.get_text_config().model_type.startswith(_ALWAYS_TIED)
            job = replace(job, settings=settings.model_copy(update={"untie": untie}))
        own_matrices, copies = load_matrices(layout, len(base.tokens), bool(job.settings.untie))
        context = Context(job, plan, own_matrices)
        _warn_of_losses(job, layout, config)
        write_configs(layout, plan, context.tied, config.to_dict(), folder)  # First, since it may refuse.
        require_space(layout, plan, context.matrices, settings.hard_links, folder)

        if untied_parameters := parameters_added_by_untying(context):
            log.info("untie adds %s parameters", f"{untied_parameters:,}")
        new = _new_embeddings(context, initialise)

        by_name = {matrix.name: matrix for matrix in context.matrices} | copies
        write_weights(layout, plan, by_name, new.embeddings, settings.hard_links, folder)
        loaded = save_for_transformers(folder, job.base, plan)
        written = Checkpoint(str(folder), job.base.trust_remote_code)
        matrices = verify.verify_weights(written.layout, layout, plan, context.matrices, copies)
        verify.verify_configs(written, job.base, plan)
        verified = [
            "kept embeddings identical",
            "new embeddings finite",
            *(["copies of embedding matrices equal"] if copies else []),
        ]
        verified += ["config and generation settings", *verify_tokenizer(written, loaded, plan)]

    report = describe_checkpoint(context, new) | {"verified": verified, "tables": matrices, "warnings": warnings}
    report |= {"elapsed_sec": round(time.perf_counter() - started, 2), "files": folder_listing(folder)}
    write_json(folder / INIT_REPORT, report)
    return report


def _new_embeddings(context: Context, initialise: Initialiser) -> NewEmbeddings:
    plan, settings = context.plan, context.job.settings
    if not plan.new_ids:
        return NewEmbeddings({matrix.name: torch.empty(0, matrix.values.shape[1]) for matrix in context.matrices}, None)
    new = initialise(context)
    if settings.runs_the_base:  # It began from the special embeddings, and fitted them with the others.
        return new
    embeddings = {
        matrix.name: context.with_special_tokens(new.embeddings[matrix.name], matrix) for matrix in context.matrices
    }
    return replace(new, embeddings=embeddings)


def _warn_of_losses(job: ResizeJob, layout: Layout, config: Any) -> None:
    if left := files_left_behind(job.base.name):
        warn(
            f"these files of the base are not in the checkpoint: {listed(left, 12)}. Other weights, and whatever holds "
            "token ids, would not fit it; copy anything else that you need."
        )
    if job.settings.untie and layout.tied and config.get_text_config().model_type.startswith(_ALWAYS_TIED):
        warn(
            f"untie=true gives this {config.model_type} model a head of its own, which vLLM rejects or ignores, and "
            "Megatron Bridge may drop. Leave untie false unless you train and serve with Transformers alone."
        )
