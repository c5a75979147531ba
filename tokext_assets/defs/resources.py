"""What assets and sensors are given: a project, its store and its warehouse."""

from pathlib import Path
from typing import Any

import dagster as dg

from tokext_assets.config.project import Project
from tokext_assets.config.spec import Spec
from tokext_assets.pipeline.arm import Arm
from tokext_assets.pipeline.comparisons import Comparisons
from tokext_assets.pipeline.inputs import Inputs
from tokext_assets.pipeline.store.failures import Failures

ASSET_TAG = "tokext/asset"
"""Jobs select by it, so that they need not know the prefix."""


class ProjectResource(dg.ConfigurableResource):
    """A tokext project, and the names that its definitions have in this Dagster."""

    folder: str
    prefix: str = ""
    corpora: dict[str, list[str]] = {}  # noqa: RUF012 (Pydantic copies a default)
    """By language, the key of the asset that is its corpus."""

    def open(self) -> Project:
        """As its files are now."""
        return Project(Path(self.folder))

    def key(self, asset: str) -> dg.AssetKey:
        return dg.AssetKey([*filter(None, [self.prefix]), asset])

    def named(self, name: str) -> str:
        """Of an op, a group or a set of partitions."""
        return self.key(name).to_python_identifier()

    def asset(self, name: str, group: str, *deps: str) -> dict[str, Any]:
        """The arguments that every asset is declared with."""
        given = {"key": self.key(name), "group_name": self.named(group), "tags": {ASSET_TAG: name}}
        return given | ({"deps": list(map(self.key, deps))} if deps else {})

    @property
    def by_language(self) -> dg.PartitionsDefinition:
        return dg.DynamicPartitionsDefinition(name=self.named("language"))

    @property
    def by_arm(self) -> dg.PartitionsDefinition:
        by_recipe = dg.DynamicPartitionsDefinition(name=self.named("method"))
        return dg.MultiPartitionsDefinition({"language": self.by_language, "method": by_recipe})


class StoreResource(dg.ConfigurableResource):
    """The artifacts and results in a project's home."""

    project: ProjectResource

    def arm(self, spec: Spec, trains: bool = False) -> Arm:
        return Arm(spec, Inputs(self.project.open().home), trains)

    def failures(self) -> Failures:
        return Failures(self.project.open().home)


class WarehouseResource(dg.ConfigurableResource):
    """A project's DuckDB warehouse, which is made from the store's results."""

    store: StoreResource

    def open(self) -> Comparisons:
        return Comparisons(self.store.project.open())

    def query(self, sql: str) -> list[dict[str, Any]]:
        return self.open().query(sql).to_pylist()
