"""`tokext eval-init`."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

from tokext_assets.config.steps import EvalInitSettings
from tokext_assets.corpus.discovery import find_files
from tokext_assets.corpus.documents import read_documents
from tokext_assets.corpus.formats import format_by_name
from tokext_assets.evaluation.statistics import paired_change
from tokext_assets.model.checkpoint import Checkpoint
from tokext_assets.model.devices import resolve_hardware
from tokext_assets.tokenizer.files import TokenizerFiles
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.files import write_json
from tokext_assets.utils.notices import log, warn

BASE_LABEL = "base_model (reference)"


def eval_init(settings: EvalInitSettings, project: Path = Path()) -> dict[str, Any]:
    """Returns the bits-per-byte report, and writes it to `output_json` if that is set."""
    label, documents = _text(settings)
    if settings.max_tokens > 0:
        warn("max_tokens stops each tokenizer at a different document. Use max_docs alone to compare models.")
    named = ({BASE_LABEL: settings.base_model} if settings.base_model else {}) | _labelled(settings.models)
    models = {name: Checkpoint(model, settings.trust_remote_code) for name, model in named.items()}
    for model in models.values():  # A wrong name is refused before PyTorch is imported.
        _ = model.tokenizer, model.folder

    from tokext_assets.evaluation.metrics.bpb import FORMAT_VERSION, Protocol, Scorer

    protocol = Protocol.fitting(settings, settings.compares, list(models.values()))
    results: dict[str, Any] = {}
    of_base: list[str] = []
    for name, model in models.items():
        log.info("scoring %s", name)
        lm = model.load(settings)
        # A checkpoint starts a text as its base does, which its report records.
        start = _text_start(lm, model.tokenizer, model.init_report.get("text_start") or of_base)
        of_base = start if name == BASE_LABEL else of_base
        files = model.tokenizer.starting_with(start)
        result = results[name] = Scorer(lm, files, protocol).summary(documents(), settings.max_tokens)
        del lm  # Before the next one is loaded.
        base = results.get(BASE_LABEL)
        if base and base is not result and base["text_fingerprint"] == result["text_fingerprint"]:
            result["bpb_vs_base"] = asdict(paired_change(base["documents"]["nats"], result["documents"]["nats"]))

    report = {
        "format_version": FORMAT_VERSION,
        "data_file": label,
        "max_docs": settings.max_docs,
        "max_tokens": settings.max_tokens,
        **protocol.describe(),
        "dtype": resolve_hardware(settings)[1],
        "results": results,
    }
    if settings.output_json:
        write_json(Path(settings.output_json).expanduser(), report)
    return report


def _text(settings: EvalInitSettings) -> tuple[str, Callable[[], Iterator[str]]]:
    source = settings.text()
    if not source.is_set:
        raise UserError("no text is named (missing_data_file). Set data_file to local files, or hf_dataset.")
    if source.path and (settings.hf_dataset or settings.corpus.hf_dataset):
        warn(f"data_file is set, so {source.path} is scored and hf_dataset is ignored.")
    try:
        files = find_files(source) if source.path else []
    except UserError as error:
        raise UserError(f"data_file (missing_data_file): {error}") from error
    lines = bool(files) and all((source.format or format_by_name(file) or "text") == "text" for file in files)
    if lines:
        source = source.model_copy(update={"format": "text"})

    def documents() -> Iterator[str]:
        text = read_documents(source.model_copy(update={"num_docs": limit}))
        return map(str.strip, text) if lines else text

    limit = min((cap for cap in (settings.max_docs, source.num_docs) if cap > 0), default=0)
    if not list(islice(documents(), 1)):  # Also names a wrong column before any model is loaded.
        raise UserError(f"{source.label} holds no text to score (wrong_text_field). Check text_field and skip_docs.")
    return source.label, documents


def _labelled(models: list[str]) -> dict[str, str]:
    seen: Counter[str] = Counter()
    labelled = {}
    for model in models:
        name = Path(model).name or model
        seen[name] += 1
        labelled[name if seen[name] == 1 else f"{name} ({seen[name]})"] = model
    return labelled


def _text_start(lm: Any, files: TokenizerFiles, recorded: list[str]) -> list[str]:
    from tokext_assets.model.text_start import choose_start

    if recorded and not files.added_before_text and None not in map(files.backend.token_to_id, recorded):
        return recorded
    return choose_start(lambda: lm, files)["tokens"]
