"""A variant is a recipe at another budget or initialiser. Its name says which, so `tokext.yaml` need not."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import get_args

from tokext_assets.config.initialisers import InitialiserName
from tokext_assets.utils.trees import Tree

INITIALISER_NAMES = get_args(InitialiserName)
NAMING = "a recipe's name followed by a budget, an initialiser or both, such as add-300 or add-15k-refine"
_SUFFIX = re.compile(rf"(?:-(?P<budget>[0-9]{{1,9}}k?|auto|fastest))?(?:-(?P<engine>{'|'.join(INITIALISER_NAMES)}))?")


@dataclass(frozen=True)
class Variant:
    recipe: str
    extension_size: int | str | None
    initialiser: str | None

    @classmethod
    def named(cls, name: str, recipes: Iterable[str]) -> "Variant | None":
        """None for a recipe's own name too."""
        for recipe in sorted(recipes, key=len, reverse=True):
            if name.startswith(recipe) and (suffix := _SUFFIX.fullmatch(name, len(recipe))):
                budget = suffix["budget"]
                size = budget if budget in (None, "auto", "fastest") else int(budget.replace("k", "000"))
                return cls(recipe, size, suffix["engine"]) if suffix[0] else None
        return None

    @property
    def name(self) -> str:
        return "-".join(str(part) for part in (self.recipe, self.extension_size, self.initialiser) if part is not None)

    @property
    def settings(self) -> Tree:
        budget = {} if self.extension_size is None else {"extension_size": self.extension_size}
        return budget | ({"init": {"method": self.initialiser}} if self.initialiser else {})

    def inheriting(self, overrides: Tree) -> Tree:
        """Another arm's overrides, without those that this name decides."""
        kept = {key: value for key, value in overrides.items() if key not in self.settings}
        if self.initialiser and isinstance(init := overrides.get("init"), dict):
            kept["init"] = {key: value for key, value in init.items() if key != "method"}
        return kept
