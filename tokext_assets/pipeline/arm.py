"""One language under one recipe: the keys that follow from its spec, and what each stage is shown of it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, TypeVar

from tokext_assets.config.corpus_choice import Member
from tokext_assets.config.hardware import Hardware
from tokext_assets.config.recipe import Recipe
from tokext_assets.config.sources import CorpusSettings, EvaluationSet, Source
from tokext_assets.config.spec import Spec, without_credentials
from tokext_assets.evaluation.results import Build, Lineage
from tokext_assets.model.checkpoint import Checkpoint
from tokext_assets.pipeline import leases
from tokext_assets.pipeline.inputs import Inputs
from tokext_assets.pipeline.store.artifacts import Address, ArtifactStore
from tokext_assets.pipeline.store.builds import Builds
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.fingerprints import fingerprint
from tokext_assets.utils.trees import Tree

T = TypeVar("T")

_NOT_STORED = {"thresholds", "force", "resources", "dask", "device", "dtype", "seed"}
"""They change no result, or do so through the blocks that took them over."""
RESUME = "resume"
"""In the home: the state of work that is under way, or was killed."""
JOBS = f"{RESUME}/shards"
"""The finished shards of corpus work."""


class StepStage(Protocol):
    """What a step needs to know of its stage."""

    @property
    def name(self) -> str: ...

    @property
    def version(self) -> int: ...

    @property
    def reads(self) -> Sequence[str]: ...

    @property
    def needs(self) -> Sequence[Any]: ...

    @property
    def hardware(self) -> str | None: ...

    def lineage_of(self, step: "Step") -> Lineage: ...

    def with_ancestors(self) -> Sequence["StepStage"]: ...


class Arm:
    """Builds nothing. Unless it is about to be trained, it keeps the weights that it trained on an earlier base."""

    def __init__(self, spec: Spec, inputs: Inputs, trains: bool = False) -> None:
        self.spec, self.inputs, self.home, self.trains = spec, inputs, inputs.home, trains
        self.store = ArtifactStore(inputs.home, inputs.confirm)
        self._steps: dict[StepStage, Step] = {}
        self._remembered: dict[Any, Any] = {}

    def __str__(self) -> str:
        return str(self.spec)

    def step(self, stage: StepStage) -> "Step":
        if stage not in self._steps:
            self._steps[stage] = Step(self, stage)
        return self._steps[stage]

    def once(self, name: Any, find: Callable[[], T]) -> T:
        if name not in self._remembered:
            self._remembered[name] = find()
        return self._remembered[name]

    def stored_settings(self, stage: StepStage) -> Tree:
        """As a record holds them: without what changes no result, and with any credential blanked."""
        tree = self.spec.recipe.model_dump(mode="json", exclude=_NOT_STORED)
        for each in stage.with_ancestors():
            if "thresholds" in each.reads:
                tree["thresholds"] = self.spec.recipe.thresholds.tree()
            if each.hardware:
                tree[each.hardware] = getattr(self.step(each).settings, each.hardware).tree()
        return without_credentials(tree)


class Step:
    """A stage of an arm. The stage's code is given this, and so sees only the settings that count in its key."""

    def __init__(self, arm: Arm, stage: StepStage) -> None:
        self._arm, self._spec, self.stage = arm, arm.spec, stage
        self.inputs: Inputs = arm.inputs
        self.store, self.home, self.once, self.trains = arm.store, arm.home, arm.once, arm.trains
        self.language, self.trust_remote_code = arm.spec.language, arm.spec.recipe.trust_remote_code
        self.workers = arm.spec.recipe.dask.workers_in(arm.home / JOBS)
        self.note_progress: Callable[[int, dict[str, Any]], None] = lambda number, figures: None

    def __str__(self) -> str:
        return str(self._spec)

    @cached_property
    def settings(self) -> Recipe:
        """Reading a key that the stage does not declare raises AttributeError."""
        view = self._spec.recipe.model_copy()
        for key in vars(view).keys() - set(self.stage.reads):
            del vars(view)[key]
        if self.stage.hardware:
            vars(view)[self.stage.hardware] = self._with_dtype(getattr(view, self.stage.hardware))
        return view

    @cached_property
    def lineage(self) -> Lineage:
        return self.stage.lineage_of(self)

    @property
    def base_model(self) -> str:
        return self._spec.base_model

    @property
    def base(self) -> Checkpoint:
        return self.open(self.base_model)

    def open(self, model: str | Path) -> Checkpoint:
        return self.inputs.checkpoint(str(model), self.trust_remote_code)

    @property
    def members(self) -> list[Member]:
        return self._spec.members

    @property
    def corpora(self) -> dict[str, CorpusSettings]:
        """By language, as the user gave them."""
        return self._spec.recipe.corpora

    @property
    def reference(self) -> CorpusSettings:
        return self._spec.reference

    @property
    def evaluation_sets(self) -> dict[str, tuple[Member, EvaluationSet]]:
        return self._spec.evaluation_sets

    def set_name(self, member: Member, name: str) -> str:
        return self._spec.set_name(member, name)

    def of(self, ancestor: StepStage) -> "Step":
        return self._arm.step(ancestor)

    def input(self, need: Any) -> str | None:
        """The fingerprint of an `Input`, which sees the settings of the first stage that needs it."""
        owner = next(stage for stage in self.stage.with_ancestors() if need in stage.needs)
        return self.once(need, lambda: need.fingerprint(self.of(owner)))

    def last_build(self) -> Build | None:
        """The artifact that this stage last made for the arm, if the store still has its folder."""

        def find() -> Build | None:
            last = Builds(self.home).read(self.language.name, self._spec.recipe_name)
            build = last.artifacts.get(name := self.stage.name) if last else None
            return build if build and self.store.folder(Address(name, build.fingerprints[name])).is_dir() else None

        return self.once((Builds, self.stage), find)

    def folder(self, stage: StepStage) -> Path:
        """Of this stage or an ancestor, which is built by the time this one is."""
        return self.store.folder(Address(stage.name, self.lineage[stage.name]))

    def address(self, kind: str, *identity: Any) -> Address:
        """For something that the stage keeps on the way, and that other arms may share."""
        return Address(kind, fingerprint(kind, self.stage.version, identity))

    def text_fingerprint(self, source: Source) -> str:
        try:
            return self.inputs.text(source)
        except UserError as error:
            if origin := self._spec.origins.get(source.path or ""):
                raise UserError(f"{origin}: {error}") from error
            raise

    @property
    def hardware(self) -> Hardware | None:
        """None unless, with these settings, the stage runs a model."""
        found = getattr(self.settings, self.stage.hardware) if self.stage.hardware else None
        return found if found and found.runs_the_base else None

    def require_capacity(self) -> None:
        if self.hardware:
            leases.require_capacity(self._spec, self.hardware)

    @contextmanager
    def device(self) -> Iterator[Any]:
        """Waits for a device if the stage runs a model, and yields its hardware settings with that device."""
        assert self.stage.hardware, f"{self.stage.name} declares no hardware"
        if not (hardware := getattr(self.settings, self.stage.hardware)).takes_a_device:
            yield hardware
            return
        with leases.leased(self._spec, hardware, self.home) as leased:
            yield leased.model_copy(update={"dtype": hardware.dtype or "float32"})

    def _with_dtype(self, hardware: Hardware) -> Hardware:
        if hardware.dtype or not hardware.runs_the_base:
            return hardware
        return hardware.model_copy(update={"dtype": self._default_dtype(hardware)})

    def _default_dtype(self, hardware: Hardware) -> str:
        on_cpu = hardware.device in ("cpu", "mps") or (hardware.device in (None, "auto") and not self.gpus)
        return "float32" if on_cpu else self.inputs.default_dtype(runs_elsewhere=self._spec.executor != "local")

    @property
    def training_gpus(self) -> int:
        """As a machine that has none itself can tell: only a GPU makes bfloat16 the default."""
        adapt = self._spec.recipe.adapt
        return max(1, self.gpus) * adapt.nodes if self._default_dtype(adapt) == "bfloat16" else 0

    def gave(self, block: str, key: str) -> bool:
        """Whether the user set it."""
        return getattr(getattr(self._spec.recipe, block), key) is not None

    @property
    def given(self) -> Tree:
        """The recipe's keys that the user set."""
        return self._spec.recipe.given()

    @property
    def gpus(self) -> int:
        return self._spec.recipe.resources.gpus
