"""A folder that Transformers, vLLM and Megatron load."""

from pathlib import Path

from tokext_assets.megatron.hand_off import checkpoint_flags
from tokext_assets.pipeline.export.request import ExportFormat, ExportRequest


def _write(request: ExportRequest, folder: Path) -> dict[str, str]:
    return request.copy(request.checkpoint.folder, folder)


def _next_steps(request: ExportRequest, folder: Path) -> dict[str, str | None]:
    report = request.checkpoint.init_report
    return checkpoint_flags(folder, report["vocab_size"], report["rows"], request.tensor_parallel)


HUGGINGFACE = ExportFormat(_write, _next_steps)
