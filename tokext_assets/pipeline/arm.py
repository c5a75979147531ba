"""One language under one recipe: its settings, and the fingerprints that follow from them. Builds nothing."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tokext_assets.config.corpus_choice import Member, members_of, reference_of
from tokext_assets.config.extend import VocabularySettings
from tokext_assets.config.languages import Language
from tokext_assets.config.loading import Tree, validate
from tokext_assets.config.project import Project, default_base_model
from tokext_assets.config.scripts import Characters
from tokext_assets.config.sources import CorpusSettings, EvaluationSet
from tokext_assets.errors import UserError, redacted
from tokext_assets.pipeline.inputs import Inputs
from tokext_assets.store.artifacts import ArtifactStore
from tokext_assets.store.fingerprints import fingerprint
from tokext_assets.store.overrides import OverrideStore

CODE_VERSIONS = {"corpus": 1, "word_counts": 1, "tokenizer": 1, "checkpoint": 1, "fertility": 1, "bpb": 1, "overlap": 1}
"""Raise a stage's number when a change to its code changes what it makes."""
HELDOUT, REFERENCE = "heldout", "reference"
_UNUSED_BLOCKS = {
    "baseline": {"subword", "focus", "calibrated", "refine"},
    "subword": {"baseline", "focus", "calibrated", "refine"},
    "focus": {"baseline", "subword", "calibrated", "refine"},
    "calibrated": {"baseline", "focus", "refine"},
    "refine": {"baseline", "focus"},
}


def stage_fingerprint(stage: str, *inputs: Any) -> str:
    return fingerprint(stage, CODE_VERSIONS[stage], inputs)


@dataclass(frozen=True)
class ScoredText:
    """An evaluation set: a member's held-out text, the reference's, or one that the user named."""

    name: str
    role: str
    fingerprint: str
    member: Member | None = None
    own: EvaluationSet | None = None


class Arm:
    def __init__(
        self, project: Project, language: str, method: str, overrides: Tree | None = None, inputs: Inputs | None = None
    ) -> None:
        """With no `overrides`, those that stayed with the partition."""
        self.project, self.method = project, method
        self.language = project.language(language)
        self.overrides = (
            OverrideStore(project.home).read(self.language.name).of(method) if overrides is None else overrides
        )
        self.recipe = project.recipe(method, self.overrides)
        self.inputs = inputs or Inputs(project.home)
        self.store = ArtifactStore(project.home, self.inputs.confirm)

    def __str__(self) -> str:
        return f"{self.language.name}/{self.method}"

    @cached_property
    def base_model(self) -> str:
        return self.recipe.base_model or default_base_model(self.project.root, "base_model")

    @cached_property
    def members(self) -> list[Member]:
        return [
            Member(m.language, self._anchored(m.corpus), m.weight, m.normalizer)
            for m in members_of(self.language, self.recipe, self.recipe.script_normalizer)
        ]

    @property
    def reference(self) -> CorpusSettings:
        return reference_of(self.recipe)

    def corpus_fingerprint(self, member: Member | None) -> str:
        """Of a member's corpus, or of the reference's."""
        if member is None:
            return stage_fingerprint("corpus", self.inputs.text(self.reference))
        return stage_fingerprint(
            "corpus", self.inputs.text(member.corpus), member.normalizer, _alphabet(member.language)
        )

    def counts_fingerprint(self, corpus: str, phrases: Characters | None) -> str:
        return stage_fingerprint("word_counts", corpus, self.recipe.max_words, phrases and sorted(phrases))

    @cached_property
    def scored_texts(self) -> list[ScoredText]:
        prefix = {m.language.name: f"{m.language.name}/" if self.language.mixed else "" for m in self.members}
        texts = [
            ScoredText(prefix[m.language.name] + HELDOUT, HELDOUT, self.corpus_fingerprint(m), m) for m in self.members
        ]
        named = {
            prefix[m.language.name] + name: (m, own)
            for m in self.members
            for name, own in m.language.profile.evaluation_sets.items()
        }
        own_sets = self.language.profile.evaluation_sets | self.recipe.evaluation_sets
        named |= {name: (self.members[0], own) for name, own in own_sets.items()}
        for name, (member, own) in named.items():
            if name.rpartition("/")[2] in (HELDOUT, REFERENCE):
                raise UserError(f"the evaluation set '{name}' has the name of a built-in one. Rename it.")
            own = self._anchored(own.required(f"evaluation_sets.{name}"))
            prints = fingerprint(self.inputs.text(own), own.parallel and self.inputs.text(own.parallel))
            texts.append(ScoredText(name, "extra", prints, member, own))
        return [*texts, ScoredText(REFERENCE, REFERENCE, self.corpus_fingerprint(None))]

    @cached_property
    def corpora_fingerprint(self) -> str:
        corpora = [self.corpus_fingerprint(member) for member in self.members]
        return corpora[0] if len(corpora) == 1 else fingerprint(corpora)

    @cached_property
    def tokenizer_inputs(self) -> dict[str, str]:
        inputs = {
            "corpus": self.corpora_fingerprint,
            "reference_corpus": self.corpus_fingerprint(None),
            "language": fingerprint(
                _alphabet(self.language), [(m.weight, m.corpus.min_frequency) for m in self.members]
            ),
            "base_tokenizer": self.inputs.base_tokenizer(self.base_model),
        }
        settings = self.recipe.model_dump(include=set(VocabularySettings.model_fields))
        return inputs | {"tokenizer": stage_fingerprint("tokenizer", inputs, settings)}

    @cached_property
    def checkpoint_inputs(self) -> dict[str, str]:
        init = self.recipe.init
        weights = self.inputs.base_weights(self.base_model)
        settings = init.model_dump(exclude={"device", "hard_links", *_UNUSED_BLOCKS[init.method]})
        profile = self.language.profile
        helpers = [profile.encoder, profile.fasttext] if init.method in ("subword", "focus") else []
        checkpoint = stage_fingerprint("checkpoint", self.tokenizer_inputs["tokenizer"], weights, settings, helpers)
        return self.tokenizer_inputs | {"base_weights": weights, "checkpoint": checkpoint}

    @cached_property
    def protocol(self) -> str:
        return fingerprint(self.recipe.bpb.model_dump(exclude={"device", "batch_tokens"}))

    def lineage(self, kind: str) -> dict[str, str]:
        """Every fingerprint that a result of this kind depends on."""
        texts = {"evaluation_sets": fingerprint([(text.name, text.fingerprint) for text in self.scored_texts])}
        if kind == "fertility":
            return self.tokenizer_inputs | texts | {"base": self.tokenizer_inputs["base_tokenizer"]}
        inputs = self.checkpoint_inputs
        base = fingerprint(inputs["base_tokenizer"], inputs["base_weights"])
        return inputs | texts | {"base": base, "protocol": self.protocol}

    def stored_settings(self) -> Tree:
        """As a result records them: without what changes no result, and with any credential blanked."""
        return json.loads(redacted(self.recipe.model_dump_json(exclude={"thresholds", "resources"})))

    def _anchored(self, source: Any) -> Any:
        return validate(type(source), self.project.anchored(source.given()))


def _alphabet(language: Language) -> list[Any]:
    """Of the profiles, only what decides tokens: a new default corpus or fastText code redoes nothing."""
    return [m.profile.model_dump(include={"name", "script", "ranges", "word_characters"}) for m in language.members]
