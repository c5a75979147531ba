"""What a stage declares. Its key, its plan, its status, its asset and its pod all follow from this."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from tokext_assets.config.keyed import keyed
from tokext_assets.config.recipe import Recipe
from tokext_assets.evaluation.metric import Metric
from tokext_assets.evaluation.results import Lineage, Record
from tokext_assets.evaluation.statistics import paired_change
from tokext_assets.evaluation.tables import Series
from tokext_assets.pipeline.arm import Step
from tokext_assets.pipeline.store.artifacts import Address
from tokext_assets.report import ui
from tokext_assets.utils.fingerprints import fingerprint


@dataclass(frozen=True)
class Input:
    """Something that a stage needs, and that tokext does not make."""

    name: str
    label: str
    """How a message names it when it has changed."""
    fingerprint: Callable[[Step], str | None]
    """None where the arm has no such input, which then counts in no key."""
    asset: str | None = None
    """The asset that stands for it in Dagster."""
    of_base: bool = False
    """Whether it is part of the base model, which a sensor watches."""


class Stage(ABC):
    """A subclass's docstring describes its asset."""

    name: str
    asset: str
    version: int = 1
    """Raise it when a change to the code changes what the stage makes."""
    needs: Sequence["Stage | Input"] = ()
    reads: Sequence[str] = ()
    """Keys of the recipe. They count in the stage's key, and the stage can see no others."""
    hardware: str | None = None
    """The key among those that holds the device and dtype, if the stage runs a model."""
    after: Sequence["Stage"] = ()
    """Built first, but no part of the key."""
    after_if_wanted: Sequence["Stage"] = ()
    """Likewise, but only where the recipe asks for them."""
    goes_with: "Stage | None" = None
    """`--until` that stage builds this one too."""
    by_recipe: bool = True
    """False for one that the arms of a language share, unless a recipe names other text."""
    kinds: frozenset[str] = frozenset()
    """The icons of its asset."""
    on_request: bool = False
    """True for a costly stage. It, and all that follows from it, is built only where `is_wanted`, or by hand."""
    trains: bool = False
    """True for hours of work. It is built only where the settings ask for it, and never for an arm that failed its
    verdict. `gc` keeps what it made."""
    group: str = "training"
    """Of its asset, if it is built only on request."""

    def is_wanted(self, recipe: Recipe) -> bool:
        return not self.is_optional or (self.applies_to(recipe) and all(p.is_wanted(recipe) for p in self.parents))

    def applies_to(self, recipe: Recipe) -> bool:
        """Whether it has anything to do, given that its parents are built."""
        return True

    def is_repeated_unasked(self, recipe: Recipe) -> bool:
        """Whether the sensor may build it again for a new base."""
        return not self.trains

    @cached_property
    def is_optional(self) -> bool:
        return any(stage.on_request for stage in self.with_ancestors())

    def ignored(self, settings: Recipe) -> set[str]:
        """Of what it reads, the dotted keys that change no result."""
        return set()

    def check_ready_to_run(self, step: Step) -> None:  # noqa: B027 (most stages have nothing to check)
        """Raises for a mistake that would otherwise show only after the earlier stages' work."""

    def key(self, *identity: Any) -> str:
        return fingerprint(self.name, self.version, identity)

    def counted_settings(self, step: Step) -> dict[str, Any]:
        return keyed(step.settings, self.ignored(step.settings))

    @abstractmethod
    def own_keys(self, step: Step, needs: Lineage) -> Lineage:
        """What this stage adds to its lineage, given the key of each thing that it needs. Empty removes one."""

    def lineage_of(self, step: Step) -> Lineage:
        inherited: Lineage = {}
        needs: Lineage = {}
        for need in self.needs:
            if isinstance(need, Input):
                if found := step.input(need):
                    needs[need.name] = found
            else:
                inherited |= (theirs := step.of(need).lineage)
                needs |= (
                    {name: theirs[name] for name in need.key_names()} if isinstance(need, ArtifactStage) else theirs
                )
        lineage = inherited | needs | self.own_keys(step, needs)
        return {name: key for name, key in lineage.items() if key}

    @property
    def parents(self) -> list["Stage"]:
        return [need for need in (*self.needs, *self.after) if isinstance(need, Stage)]

    def with_ancestors(self, recipe: Recipe | None = None) -> list["Stage"]:
        """In an order in which they can be built. With a recipe, also those that come first where it wants them."""
        parents = [*self.parents, *(stage for stage in self.after_if_wanted if recipe and stage.is_wanted(recipe))]
        return list(dict.fromkeys([*(stage for parent in parents for stage in parent.with_ancestors(recipe)), self]))

    @cached_property
    def depth(self) -> int:
        """Greater than that of any stage that may come before it."""
        return max([len(self.with_ancestors()), *(stage.depth + 1 for stage in self.after_if_wanted)])


class ArtifactStage(Stage):
    """Makes a folder, which every arm with the same key shares."""

    intermediate_kinds: Sequence[str] = ()
    """What else it keeps in the store, for `gc`."""
    is_verified: bool = False
    """Whether its build checks invariants, and raises `VerificationError` for a broken one."""
    progress: Series | None = None
    """The warehouse's table for what it passes to `step.note_progress` while it builds."""

    @abstractmethod
    def build(self, step: Step, folder: Path) -> None: ...

    def own_keys(self, step: Step, needs: Lineage) -> Lineage:
        return {self.name: self.key(needs, self.counted_settings(step))}

    def key_names(self) -> list[str]:
        return [self.name]

    def parts(self, step: Step) -> dict[Address, Callable[[Path], object]]:
        """Each folder, with what builds it."""
        return {Address(self.name, step.lineage[self.name]): lambda folder: self.build(step, folder)}

    def intermediates(self, step: Step) -> list[Address]:
        return []

    def estimated_bytes(self, step: Step, address: Address | None) -> int:
        """For `run --dry-run`. The address is None while an input has not been downloaded."""
        return 0

    def forecast(self, step: Step) -> dict[str, Any] | None:
        """For `run --dry-run`: what else a long build would take."""
        return None

    def request(self, step: Step) -> dict[str, str] | None:
        """Kept with the arm's build, by a stage that later goes by that and not by its key."""
        return None

    def after_publishing(self, step: Step) -> None:
        """Removes what was kept only to resume the build."""

    def describe(self, step: Step) -> dict[str, Any]:
        """What the UI shows of the stored artifact."""
        return {}


class Report(Stage):
    """Measures an arm against its base, and adds a record to the arm's results."""

    metric: Metric

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.metric.name

    @abstractmethod
    def measure(self, step: Step) -> dict[str, Any]:
        """The record's own fields. `sets` is one of them: a `scored_set` for each evaluation set."""

    def own_keys(self, step: Step, needs: Lineage) -> Lineage:
        return {self.name: self.key(self.counted_settings(step))} if self.reads else {}

    def lineage_of(self, step: Step) -> Lineage:
        return super().lineage_of(step) | {f"{self.name}_version": str(self.version)}

    def is_measured(self, step: Step) -> bool:
        """Whether the store holds every figure already, so that a new record would need no model."""
        return False

    def describe_record(self, record: Record) -> dict[str, Any]:
        """What the UI shows."""
        return ui.of_record(self.metric, record)

    def scored_set(
        self, described: dict[str, Any], base: Any, arm: Any, paired: Sequence[Sequence[float]], *comparable_by: Any
    ) -> dict[str, Any]:
        """`paired` has the base's and the arm's amounts by document, from which the change and its interval come."""
        key, change = fingerprint(*comparable_by, self.version), asdict(paired_change(*paired))
        return described | {"comparison_key": key, "vs_base": change, "base": base, "arm": arm}
