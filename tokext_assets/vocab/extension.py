"""One base, language and method: learns tokens from counts, and makes a tokenizer of any prefix of them."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice
from typing import Any

from tokenizers import Tokenizer

from tokext_assets.config.extend import VocabularySettings
from tokext_assets.config.languages import Language
from tokext_assets.corpus.counting import WordCounts
from tokext_assets.formats.bpe import Bpe
from tokext_assets.formats.huggingface import TokenizerFiles
from tokext_assets.notices import progress, warn
from tokext_assets.vocab import curve
from tokext_assets.vocab.bridges import with_bridges
from tokext_assets.vocab.expand import Expansion
from tokext_assets.vocab.learn import NewToken, learn_tokens
from tokext_assets.vocab.llama_cpp import fit
from tokext_assets.vocab.markers import required_markers
from tokext_assets.vocab.patterns import Mode, choose_mode, cutter, saved_pretokenizer
from tokext_assets.vocab.splice import append_tokens, prune
from tokext_assets.vocab.units import count_units

BRIDGES_SHARE = 0.25
"""Of the budget, at most."""


class Extension:
    def __init__(
        self, settings: VocabularySettings, language: Language, base: Bpe, sample: list[str], reference: list[str]
    ) -> None:
        self.language, self.choice = language, choose_mode(base, language, settings.pretokenizer, sample)
        self.fitting = fit(base, language, self.choice, sample, reference) if settings.runtime else None
        self.base = self.start = self.fitting.base if self.fitting else base
        self.new_ids = {i: i for i in range(len(base.tokens))}
        if settings.method == "replace":
            self.start, self.new_ids = prune(self.base, language.pruned_characters(settings.remove_script))
            if len(self.new_ids) == len(base.tokens):
                warn(f"replace found no token to prune in {base.files.name}, so it does the same as add.")
        budget = settings.extension_size if isinstance(settings.extension_size, int) else 4 * curve.AUTO_STEP
        self.bridged = with_bridges(base, self.start, reference, int(BRIDGES_SHARE * budget))
        self.start, self.markers = self.bridged.base, required_markers(language, settings.target_only, sample)
        self.expansion = Expansion(base, self.markers) if settings.method == "expand" else None
        self.mode: Mode = self.choice.mode
        if self.fitting:
            self.choice, self.mode = self.fitting.choice, "keep" if base.byte_level else self.mode
        # Added tokens are matched before the pattern cuts, so expand learns across cuts and leaves the pattern be.
        stays = self.expansion or self.fitting
        self.pretokenizer = saved_pretokenizer(self.base, language, "keep" if stays else self.mode)

    def learn(self, counts: WordCounts, budget: int, min_frequency: int) -> list[NewToken]:
        cut = cutter(self.start, self.language, self.mode)
        units = count_units(counts, self.start, cut, self.language, self.markers)
        tokens: Iterator[NewToken] = learn_tokens(units, self.start, self.markers, min_frequency)
        if self.expansion:
            tokens = self.expansion.usable(tokens)
        return list(progress("learning merges", " tokens", budget, islice(tokens, budget)))

    def build(self, tokens: Sequence[NewToken]) -> TokenizerFiles:
        if self.expansion:
            return self.expansion.register(tokens)
        return append_tokens(self.start, tokens, self.pretokenizer)

    def curve(self, full: Tokenizer, tokens: list[NewToken], texts: list[str]) -> curve.Curve:
        def by_encoding(budget: int) -> Any:
            return curve.token_uses(self.build(tokens[:budget]).backend, texts)

        uses_at = by_encoding if self.expansion else curve.by_undoing_merges(full, tokens, texts)
        return curve.Curve(cache(uses_at), texts, len(self.start.tokens))
