"""A peft adapter, and in `base/` the checkpoint that it goes on: the trained embeddings, and the base's own layers."""

import shutil
from dataclasses import replace
from pathlib import Path

from tokext_assets.model import adapters
from tokext_assets.pipeline.export.request import ExportFormat, ExportRequest
from tokext_assets.pipeline.stages.checkpoint import CHECKPOINT
from tokext_assets.pipeline.store.artifacts import Address
from tokext_assets.utils import model_files
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.files import checksums_of, read_json, write_config


def _write(request: ExportRequest, folder: Path) -> dict[str, str]:
    from tokext_assets.training.writing import write_over

    state, adapted = request.choice.state, request.checkpoint
    name, adapter = f"{state.language}/{state.recipe_name}", adapted.folder / model_files.ADAPTER_FOLDER
    if not adapter.is_dir():
        raise UserError(f"this checkpoint of {name} has no adapter. Train it with adapt.recipe=lora.")
    resized = request.store.folder(Address(CHECKPOINT.name, request.choice.lineage[CHECKPOINT.name]))
    if not resized.is_dir():
        raise UserError(f"{name} has lost the checkpoint that its adapter applies to. Run `{state.command}`.")
    for artifact in (adapted.folder, resized):
        request.require_intact(artifact)
    (base := folder / adapters.BASE_FOLDER).mkdir()
    write_over(
        replace(adapted, name=str(resized)), {matrix.name: matrix.read for matrix in adapted.layout.matrices}, base
    )
    # With the dot, a path that is not there is an error, and no stranger's model on the Hub.
    place = {"base_model_name_or_path": f"./{request.destination.relative.folder / base.name}"}
    write_config(folder / model_files.ADAPTER_CONFIG, read_json(adapter / model_files.ADAPTER_CONFIG) | place)
    shutil.copyfile(adapter / adapters.ADAPTER_WEIGHTS, folder / adapters.ADAPTER_WEIGHTS)
    others = (*model_files.TOKENIZER_FILES, *model_files.COMPANION_FILES, model_files.ADAPT_REPORT)
    model_files.copy_files(adapted.folder, others, folder)
    return checksums_of(folder)


def _next_steps(request: ExportRequest, folder: Path) -> dict[str, str | None]:
    return {"peft": f"peft.AutoPeftModelForCausalLM.from_pretrained({str(folder)!r})"}


PEFT_ADAPTER = ExportFormat(_write, _next_steps)
