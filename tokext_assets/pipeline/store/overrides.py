"""The overrides that a run was given. They stay with a partition, so that the UI builds the same thing."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from filelock import FileLock

from tokext_assets.config.spec import Spec
from tokext_assets.config.variants import Variant
from tokext_assets.utils.files import read_versioned, write_json
from tokext_assets.utils.trees import Tree

FORMAT_VERSION = 1


@dataclass
class LanguageOverrides:
    by_method: dict[str, Tree] = field(default_factory=dict)
    last_run: list[str] = field(default_factory=list)
    """The methods of the language's latest run."""

    def of(self, recipe_name: str, variant: Variant | None = None) -> Tree:
        """An arm that was never run follows the language's latest run, and so learns from the same text.

        A variant follows its recipe's arm.
        """
        if recipe_name in self.by_method:
            return self.by_method[recipe_name]
        if variant:
            return variant.inheriting(self.of(variant.recipe))
        return self.by_method[self.last_run[0]] if self.last_run else {}


class OverrideStore:
    def __init__(self, home: Path) -> None:
        self.home, self.folder = home, home / "overrides"

    def languages(self) -> list[str]:
        return sorted(path.stem for path in self.folder.glob("*.json"))

    def read(self, language: str) -> LanguageOverrides:
        path = self.folder / f"{language}.json"
        if not path.is_file():
            return LanguageOverrides()
        stored = read_versioned(path, FORMAT_VERSION)
        return LanguageOverrides(stored["by_method"], stored["last_run"])

    def start_run(self, language: str, recipe_names: list[str], overrides: Tree) -> None:
        with self._editing(language) as state:
            state.by_method |= dict.fromkeys(recipe_names, overrides)
            state.last_run = recipe_names

    def keep(self, spec: Spec) -> None:
        """After a build. What an arm inherited becomes its own, so that later runs of others leave it be."""
        with self._editing(spec.language.name) as state:
            if not (spec.inherited and spec.recipe_name in state.by_method):
                state.by_method[spec.recipe_name] = spec.overrides

    @contextmanager
    def _editing(self, language: str) -> Iterator[LanguageOverrides]:
        with FileLock(self.home / "locks" / f"overrides-{language}.lock"):
            before = asdict(state := self.read(language))
            yield state
            if asdict(state) != before:
                write_json(self.folder / f"{language}.json", {"format_version": FORMAT_VERSION, **asdict(state)})
