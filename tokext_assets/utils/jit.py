"""Numba's compiler, for kernels that must also run where nothing can be written."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Cached on disk, unless both the installation and the home folder are read-only, as under Apptainer."""

    def compile_later(function: Callable[..., Any]) -> Any:
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:
            return numba.njit(**options)(function)

    return compile_later


def inlined(function: Callable[..., Any]) -> Any:
    """For a kernel's helper that makes no array. Counting references to its arguments would cost more than its work."""
    options: dict[str, Any] = {"forceinline": True, "_nrt": False}
    return numba.njit(**options)(function)
