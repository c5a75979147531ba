"""One base, language and method: learns tokens from counts, and makes a tokenizer of any prefix of them."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import Any

from tokenizers import Tokenizer

from tokext_assets.config.languages import Language
from tokext_assets.config.vocabulary import VocabularySettings
from tokext_assets.corpus.chunks import Chunking
from tokext_assets.corpus.counting import Counting, WordCounts
from tokext_assets.corpus.own_tokens import OwnTokens
from tokext_assets.tokenizer.bpe import Bpe
from tokext_assets.tokenizer.files import TokenizerFiles
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.notices import progress, warn
from tokext_assets.utils.system import release_memory
from tokext_assets.vocab import curve
from tokext_assets.vocab.added_tokens import Expansion
from tokext_assets.vocab.intermediate_tokens import with_intermediates
from tokext_assets.vocab.learn import NewToken, learn_tokens
from tokext_assets.vocab.patterns import Mode, choose_mode, learning_pretokenizer, saved_pretokenizer
from tokext_assets.vocab.pretokens import count_pretokens
from tokext_assets.vocab.runtime_pattern import fit
from tokext_assets.vocab.specials import with_specials
from tokext_assets.vocab.splice import append_tokens, prune
from tokext_assets.vocab.target_script import required_script_chars
from tokext_assets.vocab.terms import Terms
from tokext_assets.vocab.whole_words import has_whole_words, looking_words_up, whole_words

INTERMEDIATES_SHARE = 0.25
"""Of the budget, at most."""


class Extension:
    """`start` is the base with all that is not learned: pruning, intermediate tokens, terms and special tokens."""

    def __init__(
        self,
        settings: VocabularySettings,
        language: Language,
        base: Bpe,
        sample: list[str],
        reference: list[str],
        own: OwnTokens,
        prior_ids: Collection[int],
    ) -> None:
        self.settings, self.language = settings, language
        if (had_words := has_whole_words(base, prior_ids)) and settings.pretokenizer == "phrases":
            raise UserError(f"{base.files.name} has whole words, which no phrase could hold. Unset pretokenizer.")
        if settings.whole_words:
            base = looking_words_up(base)
        self.choice = choose_mode(base, language, settings.pretokenizer, sample)
        if not settings.extension_size and settings.pretokenizer == "auto":
            self.choice = replace(self.choice, mode="keep", reason="no tokens are learned")
        self.fitting = None
        # Terms may need a pattern of their own, and llama.cpp matches the tokens of expand in another order.
        tries = settings.pretokenizer == "auto" and settings.extension_size and settings.vocab_method != "expand"
        if settings.runtime or (tries and not own.terms):
            self.fitting = fit(
                base,
                language,
                self.choice,
                sample,
                reference,
                bool(settings.runtime),
                bool(settings.whole_words) or had_words,
            )
        self.base = start = self.fitting.base if self.fitting else base
        self.new_ids: dict[int, int] | None = None
        if settings.vocab_method == "replace":
            start, self.new_ids = prune(self.base, language.pruned_characters(settings.remove_script), prior_ids)
            if len(self.new_ids) == len(base.tokens):
                warn(f"replace found no token to prune in {base.files.name}, so it does the same as add.")
        self.first_new = len(start.tokens)
        budget = settings.extension_size if isinstance(settings.extension_size, int) else 4 * curve.AUTO_STEP
        self.completed = with_intermediates(base, start, reference, int(INTERMEDIATES_SHARE * budget))
        self.script_chars = required_script_chars(language, settings.target_only, sample)
        self.mode: Mode = self.choice.mode
        if self.fitting:
            self.choice, self.mode = self.fitting.choice, "keep" if base.byte_level else self.mode
        # Added tokens are matched before the pattern cuts, so expand learns across cuts and leaves the pattern be.
        stays = settings.vocab_method == "expand" or self.fitting
        pretokenizer = saved_pretokenizer(self.base, language, "keep" if stays else self.mode)
        is_free = not self.fitting and settings.pretokenizer != "keep"
        self.terms = Terms(own.terms, self.completed.base, pretokenizer, may_change_pattern=is_free)
        self.start, self.specials = with_specials(self.terms.base, list(own.specials))
        self.pretokenizer = self.terms.pretokenizer
        self.expansion = None
        if settings.vocab_method == "expand":
            self.expansion = Expansion(self.start, self.script_chars, self.pretokenizer, own.terms)

    @property
    def counting(self) -> Counting:
        joined = self.language.word_characters if self.choice.mode == "phrases" else None
        chunking = Chunking(joined, self.language.keeps_whitespace)
        return Counting(self.settings.max_words, chunking, self.settings.min_documents > 1)

    def learn(self, counts: WordCounts, budget: int, min_frequency: int) -> list[NewToken]:
        """Holds no reference to the counts, or to the pre-tokens, while it merges."""
        cut, least = (
            learning_pretokenizer(self.start, self.language, self.mode, digits_apart=True),
            self.settings.min_documents,
        )
        release_memory()
        pretokens = count_pretokens(counts, self.start, cut, self.language, self.script_chars)
        if self.settings.whole_words:
            tokens = whole_words(pretokens, self.start, min_frequency, least)
        else:
            tokens = learn_tokens(pretokens, self.start, self.script_chars, min_frequency, least)
        del counts, pretokens
        release_memory()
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

        uses_at = (
            by_encoding if self.expansion or self.settings.whole_words else curve.by_undoing_merges(full, tokens, texts)
        )
        return curve.Curve(cache(uses_at), texts, len(self.start.tokens))
