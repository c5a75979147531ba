"""`tokext.yaml`: a project's base model, corpora, thresholds, recipes and execution profiles.

A recipe is a method with its budget, initialiser and base. Its settings are, from weakest to strongest: the defaults,
the top level of `tokext.yaml`, its own block under `recipes`, and the overrides that the run was given.
"""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from tokext_assets.config.execution import LOCAL, ExecutionProfile
from tokext_assets.config.languages import Language, load_language
from tokext_assets.config.recipe import Recipe, Thresholds
from tokext_assets.config.settings import validate
from tokext_assets.config.sources import Name, layered, outranked_corpora
from tokext_assets.config.variants import NAMING, Variant
from tokext_assets.utils.errors import ProjectFileError, UserError, unknown
from tokext_assets.utils.remote import is_address
from tokext_assets.utils.trees import Tree, leaves, merged
from tokext_assets.utils.yaml_files import read_yaml

PROJECT_FILE = "tokext.yaml"
BUILT_IN_RECIPES = ("add", "replace", "expand")
RECIPES_ON_REQUEST = ("swap", "trim")
"""They remove tokens of other languages, so they become partitions only once a run names them, as a variant does."""
BASE = "base"
"""The `method` under which the base's own results are stored."""
_PATH_KEYS = ("path", "fasttext_model", "prompts", "lm_eval_folder", "chat_rows", "carry_from")
_PATH_OR_HUB_KEYS = ("base_model", "carry_base", "hf_dataset", "bert_model", "gemma_model")


@dataclass(frozen=True)
class Project:
    """Reads each file once: make a new one to see changes."""

    root: Path
    _languages: dict[str, Language] = field(default_factory=dict, compare=False, repr=False)
    _recipes: dict[tuple[str, str, str], Recipe] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def here(cls) -> "Project":
        """Dagster's processes do not all start in the project's folder, so `tokext ui` names it for them."""
        return cls(Path(os.environ.get("TOKEXT_PROJECT") or Path.cwd()).resolve())

    @cached_property
    def home(self) -> Path:
        return (self.root / Path(os.environ.get("TOKEXT_HOME") or ".tokext").expanduser()).resolve()

    @cached_property
    def _file(self) -> Tree:
        path = self.root / PROJECT_FILE
        return read_yaml(path) if path.is_file() else {}

    @cached_property
    def recipes(self) -> dict[str, Tree]:
        try:
            own = TypeAdapter(dict[Name, Tree | None]).validate_python(self._file.get("recipes") or {})
        except ValidationError as error:
            raise UserError(
                f"{PROJECT_FILE}: recipes.{error.errors()[0]['loc'][0] if error.errors()[0]['loc'] else '*'} must be "
                "a block of keys, under a name of letters, digits, `-`, `_` and `.`."
            ) from error
        if BASE in own:
            raise UserError(f"{PROJECT_FILE}: a recipe cannot be named '{BASE}', as the base's results are. Rename it.")
        return {name: self._implied_by(name) | (own.get(name) or {}) for name in (*BUILT_IN_RECIPES, *own)}

    def _implied_by(self, name: str) -> Tree:
        """A recipe that is named `swap`, or `swap-large`, need not say `method: swap`."""
        first, _, rest = name.partition("-")
        is_implied = first in (*BUILT_IN_RECIPES, *RECIPES_ON_REQUEST) and not (rest and "method" in self._file)
        return {"method": first} if is_implied else {}

    def default_recipes(self, partitions: Sequence[str] | None = None) -> list[str]:
        """What a run builds when it names none: `add`, and the recipes that `tokext.yaml` lists.

        `partitions` are a deployed instance's methods, where each variant that was ever run stands beside the recipes.
        """
        recipes = self.recipes  # First, since it refuses a block of the wrong shape.
        listed = {str(name).lower() for name in self._file.get("recipes") or ()}
        return [
            name
            for name in (recipes if partitions is None else partitions)
            if name == "add"
            or name in listed
            or not (name in BUILT_IN_RECIPES or _is_on_request(name, partitions or ()))
        ]

    @cached_property
    def _known_recipes(self) -> dict[str, Tree]:
        return {name: {"method": name} for name in RECIPES_ON_REQUEST} | self.recipes

    def language(self, name: str) -> Language:
        if name not in self._languages:
            self._languages[name] = load_language(name, self.root, self.anchored)
        return self._languages[name]

    def variant(self, name: str) -> Variant | None:
        return Variant.named(name, self._known_recipes)

    def joins_on_request(self, name: str) -> bool:
        """Whether it is a partition only once a run has named it."""
        return name not in self.recipes and (name in RECIPES_ON_REQUEST or self.variant(name) is not None)

    def recipe(self, name: str, overrides: Tree, language: Language | None = None) -> Recipe:
        """Of a recipe's name, or a variant's. A language brings its thresholds, and ranks its entries of `corpora`."""
        if (key := (name, repr(overrides), language.name if language else "")) not in self._recipes:
            members = [member.name for member in language.members] if language else []
            keys = self._with_paths(stacked(self._layers(name, overrides, language).values(), members))
            variant = self.variant(name)
            if overrides or variant:  # So that a mistake in the file is blamed on the file.
                self.recipe(variant.recipe if variant else name, {})
                recipe = validate(Recipe, keys, name if variant else "")
            else:
                try:
                    recipe = validate(Recipe, keys, f"{PROJECT_FILE} (recipe {name})")
                except UserError as error:
                    raise ProjectFileError(str(error)) from error
            if variant:
                _refuse_contradiction(name, variant, recipe)
            self._recipes[key] = recipe
        return self._recipes[key]

    def thresholds(self, overrides: Tree) -> Thresholds:
        """Those of the top level, which judge an arm whose recipe is gone or broken."""
        return validate(Thresholds, merged(self._file, overrides).get("thresholds"))

    def origins(self, language: Language, recipe_name: str, overrides: Tree) -> dict[str, str]:
        """For each path that an arm is given, the file and the key that hold it."""
        layers = {f"{each.file}: ": each.profile.given() for each in (*language.mixed.values(), language)}
        return {
            self.anchored(value, "path"): place + key
            for place, layer in (layers | self._layers(recipe_name, overrides)).items()
            for key, value in leaves(layer)
            if key.endswith(".path") and isinstance(value, str)
        }

    def _layers(self, name: str, overrides: Tree, language: Language | None = None) -> dict[str, Tree]:
        """Weakest first, each under the words that introduce one of its keys in a message."""
        variant = self.variant(name)
        if (recipe := variant.recipe if variant else name) not in self._known_recipes:
            raise UserError(
                f"{unknown('method', name, self._known_recipes)}; or give {NAMING}; or add it under `recipes` in "
                f"{PROJECT_FILE}."
            )
        return {
            f"{PROJECT_FILE}: ": {
                key: value for key, value in self._file.items() if key not in ("recipes", "profiles")
            },
            "the language's profile: ": _thresholds_of(language) if language else {},
            f"{PROJECT_FILE}: recipes.{recipe}.": self._known_recipes[recipe],
            f"the name {name}: ": variant.settings if variant else {},
            "the override ": overrides,
        }

    @cached_property
    def executor(self) -> str:
        """With no profile named, no file is read, so a broken one cannot stop the code from loading."""
        return self.profile().executor if os.environ.get("TOKEXT_PROFILE") else LOCAL

    def profile(self, name: str | None = None) -> ExecutionProfile:
        """Unnamed, the one in TOKEXT_PROFILE, by which a deployed instance knows its own."""
        name = name or os.environ.get("TOKEXT_PROFILE") or LOCAL
        profiles = self._file.get("profiles") or {}
        if not isinstance(profiles, dict):
            raise UserError(f"{PROJECT_FILE}: profiles must be a block, with a block of keys under each name.")
        if name != LOCAL and name not in profiles:
            choices = map(str, {LOCAL, *profiles})
            raise UserError(f"{unknown('profile', name, choices)}; or add it under `profiles` in {PROJECT_FILE}.")
        return validate(ExecutionProfile, profiles.get(name), f"{PROJECT_FILE} (profile {name})")

    def base_model(self, recipe: str, overrides: Tree) -> str | None:
        """Reads this one key, so that a mistake elsewhere in a recipe does not hide its base."""
        named = stacked(self._layers(recipe, overrides).values()).get("base_model")
        return self.anchored(named, "base_model") if isinstance(named, str) else None

    def _with_paths(self, keys: Tree) -> Tree:
        """Deeper down, `tokens` is a number; and a special token may have any name."""
        own: Tree = {key: keys[key] for key in ("tokens", "special_tokens") if key in keys}
        own |= {key: self.anchored(value, "path") for key, value in own.items() if isinstance(value, str)}
        if protect := keys.get("protect"):
            own["protect"] = [self.anchored(x, "path") for x in (protect if isinstance(protect, list) else [protect])]
        return self.anchored(keys) | own

    def anchored(self, value: Any, key: str = "") -> Any:
        """Settings with their paths taken from the project's folder, wherever the process runs."""
        if isinstance(value, dict):
            return {name: self.anchored(item, name) for name, item in value.items()}
        if key in (*_PATH_KEYS, *_PATH_OR_HUB_KEYS) and isinstance(value, str) and value and not is_address(value):
            path = self.root / Path(value).expanduser()
            if key in _PATH_KEYS or value.startswith(".") or path.exists():
                return os.path.normpath(path)
        return value


def _thresholds_of(language: Language) -> Tree:
    given = validate(Thresholds, language.profile.thresholds, f"{language.file}: thresholds").given()
    return {"thresholds": given} if given else {}


def _is_on_request(name: str, recipe_names: Sequence[str]) -> bool:
    others = {*recipe_names, *RECIPES_ON_REQUEST} - {name}
    return name in RECIPES_ON_REQUEST or Variant.named(name, others) is not None


def _refuse_contradiction(name: str, variant: Variant, recipe: Recipe) -> None:
    found = {"extension_size": recipe.extension_size, "init.method": recipe.init.initialiser}
    for key, value in leaves(variant.settings):
        if found[key] != value:
            raise UserError(f"the name {name} sets {key}={value}, and an override sets {found[key]}. Drop one of them.")


def stacked(layers: Iterable[Tree], languages: Sequence[str] = ()) -> Tree:
    """Weakest first. For `languages`, a stronger layer's `corpus` beats a weaker one's entry of `corpora`."""

    def sources(lower: Tree, upper: Tree, names: Iterable[str]) -> Tree:
        both = (name for name in names if isinstance(lower.get(name), dict) and isinstance(upper.get(name), dict))
        return {name: layered(lower[name], upper[name]) for name in both}

    def onto(lower: Tree, upper: Tree) -> Tree:
        lower = outranked_corpora(lower, upper, languages)
        result = merged(lower, upper) | sources(lower, upper, ("corpus", "reference_corpus"))
        if isinstance(below := lower.get("corpora"), dict) and isinstance(above := upper.get("corpora"), dict):
            result["corpora"] |= sources(below, above, above)
        return result

    return reduce(onto, layers)


def default_base_model(root: Path, key: str) -> str:
    if base_model := Project(root).base_model("add", {}):
        return base_model
    raise UserError(f"no base model is named. Give {key}=<Hub id or folder>, or set base_model in {PROJECT_FILE}.")
