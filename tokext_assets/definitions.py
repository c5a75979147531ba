"""The code location that `workspace.yaml` names."""

from tokext_assets.defs.code_location import defs

__all__ = ["defs"]
