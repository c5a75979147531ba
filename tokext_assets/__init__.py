"""Extend an LLM's tokenizer for a language, and hand a verified checkpoint to continued pretraining."""

import importlib
from typing import Any

__version__ = "0.2.0"
__all__ = [
    "Tokenizer",
    "UserError",
    "VerificationError",
    "compare",
    "eval_init",
    "evaluate",
    "extend",
    "from_pretrained",
    "init_embeddings",
    "query",
    "write_metadata",
]


def __getattr__(name: str) -> Any:
    """Every module of the package runs this file first, so it imports the API only when that is asked for."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.api"), name)
