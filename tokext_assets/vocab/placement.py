"""Gives the new tokens their ids. They are learned as under `add`; `swap` and `trim` then make room for them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import chain, count
from typing import Any

from tokenizers import Tokenizer

from tokext_assets.config.vocabulary import VocabularySettings
from tokext_assets.model.vocabulary_use import ModelUse
from tokext_assets.tokenizer.bpe import Bpe
from tokext_assets.tokenizer.reserved import reserved_ids
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.notices import warn
from tokext_assets.vocab.pruning import ASCII, FRAGMENTS, GUESSES, SIGNS, Pruner
from tokext_assets.vocab.splice import renumbered

NOTABLE_GROWTH, NOTABLE_TOKENS = 0.1, 50


@dataclass(frozen=True)
class Protection:
    texts: Sequence[list[str]] = ()
    """Each counts alike, whatever its length."""
    prior_ids: Collection[int] = ()
    """What tokext added to the base before."""
    use: ModelUse = field(default_factory=ModelUse)


class Placement:
    def __init__(self, appended: Bpe, first_new: int, settings: VocabularySettings, protection: Protection) -> None:
        """`appended` has the new tokens last, from `first_new` on."""
        self.appended, self._first_new, self._protection = appended, first_new, protection
        self._pruner, new = Pruner(appended), range(first_new, len(appended.tokens))
        specials = [i for i in new if appended.added.get(i, {}).get("special")]
        reserved = reserved_ids(appended) if settings.use_reserved else []
        reserved = [i for i in reserved if i < first_new and i not in protection.use.named]
        if settings.use_reserved and not reserved:
            warn(f"use_reserved is set, but {appended.files.name} has no reserved token that is free.")
        self._padding, self._pruned = 0, list[int]()
        if settings.vocab_method == "trim":
            assert settings.vocab_size
            self._reserved = reserved[: (excess := len(appended.tokens) - settings.vocab_size)]
            self._prune(excess - len(self._reserved), "trim")
        elif settings.vocab_method == "swap":
            named = min(len(specials), len(reserved))
            self._padding = min(len(new) - named, len(protection.use.padding_ids(first_new)))
            self._reserved = reserved[: len(new) - self._padding]
            self._prune(len(new) - self._padding - len(self._reserved), "swap")
        else:
            self._reserved = reserved[: len(specials)]

        removed = {*self._reserved, *self._pruned}
        survivors = [i for i in range(first_new) if i not in removed]
        if settings.vocab_method == "trim":
            self.ids = dict(zip(chain(survivors, new), count()))
        elif removed:
            free = chain(sorted(self._reserved), sorted(self._pruned), count(first_new))
            self.ids = {i: i for i in survivors} | dict(zip(dict.fromkeys([*specials, *new]), free, strict=False))
        else:
            self.ids = {i: i for i in range(len(appended.tokens))}
        self.placed = renumbered(appended, self.ids) if removed else appended

    def summary(self, saved: Tokenizer) -> dict[str, Any]:
        untrained = self._protection.use.untrained
        scripts = self._pruner.paid_by_script(set(self._pruned), self._first_new, saved) if self._pruned else []
        harmed = [s for s in scripts if s["growth_estimate"] > NOTABLE_GROWTH and s["tokens"] >= NOTABLE_TOKENS]
        if names := [s["script"] for s in harmed if s["script"] not in (ASCII, SIGNS, FRAGMENTS)]:
            warn(
                f"text in these scripts now takes more tokens, and the model may read it worse: {', '.join(names)}. "
                "To keep a language, add some of its text to protect."
            )
        return {
            "padding_ids_taken": self._padding,
            "reserved_ids_taken": len(self._reserved),
            "pruned": len(self._pruned),
            "pruned_untrained": None if untrained is None else len(untrained.intersection(self._pruned)),
            "scripts": scripts,
        }

    def _prune(self, wanted: int, vocab_method: str) -> None:
        if wanted <= 0:
            return
        bpe, protection = self.appended, self._protection
        templates = [text.replace("\\n", "\n") for text in bpe.files.named_templates().values()]
        kept = {*range(self._first_new, len(bpe.tokens)), *protection.prior_ids, *protection.use.named}
        kept.update(*bpe.files.encode(templates))
        untrained = protection.use.untrained or ()
        self._pruned = self._pruner.least_needed(wanted, protection.texts, kept, untrained, GUESSES[vocab_method])
        if short := wanted - len(self._pruned):
            remedy = "Raise vocab_size" if vocab_method == "trim" else "Lower extension_size"
            raise UserError(
                f"{wanted:,} tokens of {bpe.files.name} would have to go, and only {len(self._pruned):,} can: the rest "
                f"are bytes, special tokens, or parts of tokens that must stay. {remedy} by at least {short:,}."
            )
