"""The code location that `workspace.yaml` names."""

from tokext_assets.config.project import Project
from tokext_assets.defs.code_location import definitions_of

defs = definitions_of(Project.here().root)
