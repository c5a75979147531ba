"""The user's terms, as tokens that merges build.

An added token would swallow the space before it, or match inside longer words and cut them up. Merges do neither, and
every runtime reads them. Each term is built twice, with and without its leading space.
"""

import re
from collections.abc import Iterator
from typing import Any

from tokenizers import Tokenizer

from tokext_assets.tokenizer.bpe import METASPACE, Bpe
from tokext_assets.tokenizer.load_rules import Json
from tokext_assets.vocab.joining import Joiner
from tokext_assets.vocab.patterns import splitter, with_first_alternative
from tokext_assets.vocab.pretokens import unicode_normalizer

PLACES = {
    "after a space": ("a ", " b"),
    "at the start of a line": ("a\n", "."),
    "after a bracket": ("a(", ")"),
    "after a quotation mark": ('"', '"'),
}
_IN_A_WORD = r"\p{L}\p{M}\p{N}"


class Terms:
    def __init__(self, terms: list[str], base: Bpe, pretokenizer: Json | None, may_change_pattern: bool) -> None:
        normalizer = unicode_normalizer(base)
        self.spellings = {term: normalizer.normalize_str(term) if normalizer else term for term in terms}
        self.pretokenizer, self._may_change_pattern = pretokenizer, may_change_pattern
        texts = list(dict.fromkeys(self.spellings.values()))
        cut = self._cut(texts, base)
        if cut and may_change_pattern:
            self.pretokenizer = _keeping_whole(list(cut), pretokenizer)
            cut = self._cut(texts, base)
        self._cut_terms = cut
        self.base = _built([text for text in texts if "after a space" not in cut.get(text, ())], base)

    def findings(self, saved: Tokenizer) -> list[dict[str, Any]]:
        """The terms that the finished tokenizer does not give as one token everywhere, each with the reason."""
        found = []
        for term, text in self.spellings.items():
            if places := [place for place, around in PLACES.items() if not _is_one_token(saved, term, *around)]:
                reason = "the base joins a part of it to the text beside it"
                if text in self._cut_terms:
                    reason = "the pre-tokenizer cuts it, or joins it to a sign"
                    reason += (
                        ", and runtime or pretokenizer=keep rules out a change" if not self._may_change_pattern else ""
                    )
                if added := [t.content for t in saved.get_added_tokens_decoder().values() if t.content in f" {term}"]:
                    reason = f"it holds the added token {added[0]!r}"
                where = "anywhere" if len(places) == len(PLACES) else " or ".join(places)
                found.append({"token": term, "reason": f"not one token {where}: {reason}"})
        return found

    def _cut(self, texts: list[str], base: Bpe) -> dict[str, list[str]]:
        """The places where the pre-tokenizer does not give a term as a pre-token of its own."""
        if not (texts and (split := splitter(self.pretokenizer))):
            return {}

        def places(text: str) -> Iterator[str]:
            for place, (before, after) in PLACES.items():
                start, end = len(before.rstrip(" ")), len(before) + len(text)
                probe = (before + text + after).replace(" ", " " if base.byte_level else METASPACE)
                spans = [span for _, span in split.pre_tokenize_str(probe)]
                # A SentencePiece base cuts at spaces at most, and learns no token across a sign.
                inside = any(start < first < end for first, _ in spans)
                if inside or (base.byte_level and not any(first == start for first, _ in spans)):
                    yield place

        return {text: found for text in texts if (found := list(places(text)))}


def _built(texts: list[str], base: Bpe) -> Bpe:
    if not base.byte_level:  # A character that is spelled in bytes must be a token before a merge can use it.
        missing = dict.fromkeys(c for text in texts for c in text.replace(" ", METASPACE) if c not in base.ids)
        base = base.with_tokens(list(missing), []) if missing else base
    joiner = Joiner(base)
    for text in texts:
        for form in (f" {text}", text):
            joiner.join([base.tokens[i] for i in base.subtokens(form.encode())])
    return joiner.joined()


def _is_one_token(tokenizer: Tokenizer, term: str, before: str, after: str) -> bool:
    encoding = tokenizer.encode(before + term + after, add_special_tokens=False)
    return sum(first < len(before) + len(term) and end > len(before) for first, end in encoding.offsets) == 1


def _keeping_whole(terms: list[str], pretokenizer: Json | None) -> Json | None:
    term = f"{_any_of(terms)}(?![{_IN_A_WORD}])"
    # Many patterns let one sign lead a word, and would take `(term` as a pre-token.
    alternative = f"(?: |(?<![{_IN_A_WORD}])){term}|[^\\s{_IN_A_WORD}](?={term})"
    return with_first_alternative(pretokenizer, alternative, any(c.isnumeric() for text in terms for c in text))


def _any_of(texts: list[str]) -> str:
    """As a tree of prefixes, so that a match costs no more among many terms. The longest is tried first."""
    rests: dict[str, list[str]] = {}
    for text in filter(None, texts):
        rests.setdefault(text[0], []).append(text[1:])
    branches = [re.escape(first) + _any_of(rest) for first, rest in sorted(rests.items())]
    optional = "?" if "" in texts else ""
    return f"(?:{'|'.join(branches)}){optional}" if branches[1:] or (branches and optional) else "".join(branches)
