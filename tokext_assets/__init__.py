"""Extend an LLM's tokenizer for a language, train the model to use it, and measure the result."""

from typing import TYPE_CHECKING, Any

from tokext_assets.utils.version import __version__ as __version__

if TYPE_CHECKING:  # For editors, which do not run `__getattr__`.
    from tokext_assets.api import (
        compare,
        dagster_definitions,
        eval_init,
        evaluate,
        export,
        extend,
        init_embeddings,
        query,
        run,
        score,
        status,
        tokenize,
    )
    from tokext_assets.tokenizer.metadata import write_metadata
    from tokext_assets.tokenizer.opening import from_pretrained
    from tokext_assets.tokenizer.tokenizer import Tokenizer
    from tokext_assets.utils.errors import UserError, VerificationError

__all__ = [
    "Tokenizer",
    "UserError",
    "VerificationError",
    "compare",
    "dagster_definitions",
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
    import tokext_assets.api as api

    return getattr(api, name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
