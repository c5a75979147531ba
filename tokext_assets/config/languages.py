"""Language profiles: one YAML file each, the project's own on top of the shipped ones."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, PositiveFloat, field_validator, model_validator

from tokext_assets.config.scripts import (
    UNSPACED_SCRIPTS,
    Characters,
    characters_in,
    characters_matching,
    script_characters,
    union,
)
from tokext_assets.config.settings import Settings, validate
from tokext_assets.config.sources import AnyCase, CommaSeparated, CorpusSettings, EvaluationSet, Name, Normalizer
from tokext_assets.utils.errors import UserError, listed, unknown
from tokext_assets.utils.notices import warn
from tokext_assets.utils.trees import Tree
from tokext_assets.utils.yaml_files import read_yaml

_PACKAGE = Path(__file__).parent.parent
# A wheel carries the profiles inside the package; a checkout has them beside it.
SHIPPED = _PACKAGE / "languages" if (_PACKAGE / "languages").is_dir() else _PACKAGE.parent / "languages"

ScriptNames = Annotated[list[Annotated[str, AnyCase]], CommaSeparated]
_JOINERS = frozenset("\u200c\u200d")
_COMBINING_ACCENTS = characters_in(["0300-036F"])


class Profile(Settings):
    aliases: ClassVar = {"script_normalizer": "normalizer", "scripts": "script"}

    name: Name = Field(description="The partition key. It matches the file's name.")
    script: ScriptNames = Field([], description="One or more scripts, by name.")
    ranges: Annotated[list[str], CommaSeparated] = Field([], description="Code points that replace the script's own.")
    word_characters: Annotated[list[str], CommaSeparated] = Field(
        [], description="What words are made of. Unset: the script's letters and marks, and the joiners."
    )
    normalizer: Normalizer = Field("none", description="Applied to training text only.")
    keep_whitespace: bool = Field(False, description="For code: indentation and line ends are kept, and learned.")
    thresholds: dict[str, float] = Field(
        {}, description="Override the top-level thresholds of tokext.yaml, but not a recipe's."
    )
    fasttext: str | None = Field(None, description="The fastText code, for the `focus` initialiser.")
    encoder: str = Field("FacebookAI/xlm-roberta-base", description="The encoder of the `bert_weighted` weighting.")
    corpus: CorpusSettings = Field(default_factory=CorpusSettings.model_construct, description="The default corpus.")
    evaluation_sets: dict[Name, EvaluationSet] = Field({}, description="More text to score, by name.")
    mix: dict[Name, PositiveFloat] = Field({}, description="In place of `script`: other profiles, with weights.")

    @field_validator("ranges", "word_characters", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return [] if value is None else [value] if isinstance(value, int) else value

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if bool(self.script) == bool(self.mix):
            raise ValueError("give either script (such as `script: devanagari`) or mix, not both")
        _ = self.characters, characters_in(self.word_characters)
        return self

    @property
    def characters(self) -> Characters:
        return characters_in(self.ranges) if self.ranges else union(map(script_characters, self.script))


@dataclass(frozen=True)
class Language:
    """A profile with its members resolved, and the sets of characters that follow from it."""

    profile: Profile
    mixed: Mapping[str, "Language"] = field(default_factory=dict)
    file: Path | None = field(default=None, compare=False)

    @property
    def name(self) -> str:
        return self.profile.name

    @property
    def members(self) -> list["Language"]:
        return list(self.mixed.values()) or [self]

    @property
    def scripts(self) -> list[str]:
        return list(dict.fromkeys(script for member in self.members for script in member.profile.script))

    @cached_property
    def characters(self) -> Characters:
        """A token that holds one of these is a *target token*. Never ASCII, which every language shares."""
        return frozenset(c for member in self.members for c in member.profile.characters if not c.isascii())

    @cached_property
    def is_latin(self) -> bool:
        return any(characters_matching(r"\p{Latin}", member.profile.characters) for member in self.members)

    @cached_property
    def script_chars(self) -> Characters:
        """Characters whose presence marks text as this language's. Empty for a language in plain ASCII."""
        # Vietnamese's ranges hold only the letters that no other language has; `à` marks it too.
        accented = any(member.is_latin and member.characters for member in self.members)
        return self.characters | (
            characters_matching(r"[^\x00-\x7f]", script_characters("latin")) if accented else frozenset()
        )

    @cached_property
    def word_characters(self) -> Characters:
        if self.mixed:
            return union(member.word_characters for member in self.members)
        if self.profile.word_characters:
            return characters_in(self.profile.word_characters)
        letters = characters_matching(r"[\p{L}\p{M}]", self.characters)
        return letters | (script_characters("latin") | _COMBINING_ACCENTS if self.is_latin else _JOINERS)

    @property
    def keeps_whitespace(self) -> bool:
        return any(member.profile.keep_whitespace for member in self.members)

    @cached_property
    def is_unspaced(self) -> bool:
        return bool(characters_matching(UNSPACED_SCRIPTS, self.characters))

    def pruned_characters(self, remove_script: list[str] | None) -> Characters:
        if remove_script is None:
            return self.characters
        return frozenset(c for c in union(map(script_characters, remove_script)) if not c.isascii())

    def warn_of_contradictions(self, normalizer: str | None, remove_script: list[str] | None) -> None:
        written = f"{self.name}, which is written in {', '.join(self.scripts)}"
        own = self.script_chars | self.word_characters - _JOINERS
        if others := [script for script in remove_script or () if script_characters(script).isdisjoint(own)]:
            warn(f"remove_script={listed(others, 5)} contradicts {written}: replace prunes another language's tokens.")
        if normalizer == "devanagari" and self.characters.isdisjoint(script_characters("devanagari")):
            warn(f"script_normalizer=devanagari contradicts {written}.")


def profile_files(project: Path) -> dict[str, Path]:
    return {name: folder / file for name, (folder, file) in _listed(project).items()}


def _listed(project: Path) -> dict[str, tuple[Path, str]]:
    """As plain strings, since it is listed again for every language that is loaded."""
    folders = [folder for folder in (SHIPPED, project / "languages") if folder.is_dir()]
    return {
        file.rpartition(".")[0].lower(): (folder, file)
        for folder in folders
        for file in sorted(os.listdir(folder))  # noqa: PTH208
        if file.lower().endswith((".yaml", ".yml")) and not file.startswith(".")
    }


def load_language(name: str, project: Path, anchored: Callable[[Tree], Tree] = dict) -> Language:
    """Reads only the files that this language needs, so that a broken one stops no other."""
    language = _load_profile(name, project, anchored)
    members = {member: _load_profile(member, project, anchored) for member in language.profile.mix}
    for member in members.values():
        if member.profile.mix:
            raise UserError(f"the mix {language.name} names another mix, {member.name}. List its languages instead.")
    return replace(language, mixed=members)


def _load_profile(name: str, project: Path, anchored: Callable[[Tree], Tree]) -> Language:
    files = _listed(project)
    name = name.strip().lower()
    if name not in files:
        raise UserError(f"{unknown('language', name, files)}; or add languages/{name}.yaml with its name and script.")
    path = Path(*files[name])
    profile = validate(Profile, anchored(read_yaml(path)), path)
    if profile.name != name:
        raise UserError(f"{path} says `name: {profile.name}`. Make the name and the file's name agree.")
    return Language(profile, file=path)
