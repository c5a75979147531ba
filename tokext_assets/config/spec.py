"""An arm's settings, resolved once. Nothing that builds reads `tokext.yaml`, a language's file or stored overrides."""

import json
from dataclasses import dataclass
from functools import cached_property

from tokext_assets.config.corpus_choice import Member, members_of, reference_of
from tokext_assets.config.languages import Language, Profile
from tokext_assets.config.project import PROJECT_FILE, Project
from tokext_assets.config.recipe import Recipe
from tokext_assets.config.settings import validate
from tokext_assets.config.sources import CorpusSettings, EvaluationSet
from tokext_assets.utils.errors import UserError, redacted
from tokext_assets.utils.trees import Tree

HELDOUT, EARLIER, REFERENCE = "heldout", "earlier", "reference"


@dataclass(frozen=True)
class Spec:
    language: Language
    recipe_name: str
    recipe: Recipe
    overrides: Tree
    """Already part of `recipe`. Kept so that they can stay with the partition."""
    inherited: bool
    """Whether the overrides came from an earlier run, and not from this one's user."""
    origins: dict[str, str]
    """For each path, the file and key that gave it."""
    executor: str

    @classmethod
    def resolve(
        cls, project: Project, language: str, recipe_name: str, overrides: Tree, inherited: bool = False
    ) -> "Spec":
        recipe = project.recipe(recipe_name, overrides, found := project.language(language))
        origins = project.origins(found, recipe_name, overrides)
        return cls(found, recipe_name, recipe, overrides, inherited, origins, project.executor)

    @classmethod
    def from_tree(cls, tree: Tree) -> "Spec":
        profile, *members = (validate(Profile, keys) for keys in tree["profiles"])
        language = Language(profile, {member.name: Language(member) for member in members})
        plain = {key: tree[key] for key in ("overrides", "inherited", "origins", "executor")}
        return cls(language=language, recipe_name=tree["method"], recipe=validate(Recipe, tree["recipe"]), **plain)

    def tree(self) -> Tree:
        """Only what was given, since a corpus is layered from the keys that each file sets."""
        profiles = [language.profile.given() for language in (self.language, *self.language.mixed.values())]
        plain = {key: getattr(self, key) for key in ("overrides", "inherited", "origins", "executor")}
        return plain | {"method": self.recipe_name, "profiles": profiles, "recipe": self.recipe.given()}

    def shown(self) -> Tree:
        """Every setting with its value, and with any credential blanked."""
        corpora = {member.language.name: member.whole.tree() for member in self.members}
        texts = {"corpora": corpora, "reference_corpus": self.reference.tree()}
        recipe = {key: value for key, value in self.recipe.tree().items() if key != "corpus"}
        return without_credentials({"language": self.language.name, "recipe": self.recipe_name} | recipe | texts)

    def __str__(self) -> str:
        return f"{self.language.name}/{self.recipe_name}"

    @property
    def base_model(self) -> str:
        if not self.recipe.base_model:
            raise UserError(
                f"no base model is named. Give base_model=<Hub id or folder>, or set base_model in {PROJECT_FILE}."
            )
        return self.recipe.base_model

    @cached_property
    def members(self) -> list[Member]:
        return members_of(self.language, self.recipe, self.recipe.script_normalizer)

    @cached_property
    def reference(self) -> CorpusSettings:
        return reference_of(self.recipe)

    def set_name(self, member: Member, name: str) -> str:
        """Of a member's own text, or of a set of its language."""
        language = member.language.name if self.language.mixed else ""
        return "/".join(filter(None, (language, member.source_name if name == HELDOUT else "", name)))

    @cached_property
    def evaluation_sets(self) -> dict[str, tuple[Member, EvaluationSet]]:
        """Those that the user named, each with the member whose language it is in."""
        named = {
            self.set_name(member, name): (member, text)
            for member in self.members
            for name, text in member.language.profile.evaluation_sets.items()
        }
        own = self.language.profile.evaluation_sets | self.recipe.evaluation_sets
        named |= {name: (self.members[0], text) for name, text in own.items()}
        for name, (_, text) in named.items():
            if name.rpartition("/")[2] in (HELDOUT, REFERENCE):
                raise UserError(f"the evaluation set '{name}' has the name of a built-in one. Rename it.")
            text.required(f"evaluation_sets.{name}")
        return named


def without_credentials(tree: Tree) -> Tree:
    return json.loads(redacted(json.dumps(tree, ensure_ascii=False, default=str)))
