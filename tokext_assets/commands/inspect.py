"""`tokext inspect`."""

from pathlib import Path
from typing import Any

from tokext_assets.config.languages import load_language
from tokext_assets.config.steps import InspectSettings
from tokext_assets.corpus.documents import first_documents, read_documents
from tokext_assets.tokenizer.opening import open_configured
from tokext_assets.utils.errors import UserError
from tokext_assets.vocab.inspection import inspect_tokenizer

INSPECTED_CHARS = 1_000_000


def inspect(tokenizer: str, settings: InspectSettings, language: str | None) -> dict[str, Any]:
    profile = load_language(language, Path()) if language else None
    if not (texts := first_documents(read_documents(settings), INSPECTED_CHARS, INSPECTED_CHARS)):
        raise UserError(f"{settings.path} holds no text. Check the file and text_field.")
    how = settings.tokenizer_metadata, settings.tokenizer_options, settings.trust_remote_code
    return inspect_tokenizer(open_configured(tokenizer, *how), texts, profile)
