"""Extend an LLM's tokenizer for a language, train the model to use it, and measure the result."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # For editors, which do not run `__getattr__`.
    from tokext_assets.api import (
        Tokenizer,
        UserError,
        VerificationError,
        compare,
        eval_init,
        evaluate,
        export,
        extend,
        from_pretrained,
        init_embeddings,
        query,
        run,
        score,
        status,
        tokenize,
        write_metadata,
    )

__version__ = "0.3.0"
__all__ = [
    "Tokenizer",
    "UserError",
    "VerificationError",
    "compare",
    "eval_init",
    "evaluate",
    "export",
    "extend",
    "from_pretrained",
    "init_embeddings",
    "query",
    "run",
    "score",
    "status",
    "tokenize",
    "write_metadata",
]


def __getattr__(name: str) -> Any:
    """Every module of the package runs this file first, so it imports the API only when that is asked for."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.api"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
