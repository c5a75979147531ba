"""Chooses the tokens that `swap` and `trim` give up.

Each token is made by one merge, wherever it stands. So one that no survivor is made from can go without stranding any,
and each use of it then becomes about one use of each of its parts. Those leaves go first, the least needed first.

A token's need is its share of the protected texts, plus a guess for the words that so small a sample misses. The guess
falls with merge rank, as frequency did in the base's own corpus, and rises with how much of the token's kind the texts
use: English prose makes an unseen English word likelier than an unseen Korean one.
"""

import heapq
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from tokext_assets.corpus.documents import batches
from tokext_assets.tokenizer.bpe import BYTE_TOKEN, METASPACE, Bpe
from tokext_assets.vocab.curve import token_uses
from tokext_assets.vocab.segment import building_merges

ASCII, SIGNS, FRAGMENTS = "ASCII", "signs and emoji", "parts of characters"
_SMOOTHING = 50
_TYPICAL_RANK, _TYPICAL_SHARE = 50_000, 2e-7
"""The guess for a token of that rank, in a text that uses its kind fully."""


@dataclass(frozen=True)
class Guess:
    tail: float
    """The power of the rank by which frequency falls."""
    ascii: float
    signs: float
    others: float = 0.01
    """These three are the least affinity of such tokens, whatever the texts hold."""


GUESSES = {"swap": Guess(tail=2, ascii=1, signs=0.3), "trim": Guess(tail=1, ascii=0.1, signs=0.1)}
"""A swapped model must still serve code and markup, which are ASCII. A trimmed one is for the protected texts alone."""


class Pruner:
    def __init__(self, bpe: Bpe) -> None:
        self.bpe = bpe

    def with_parts(self, ids: Iterable[int]) -> set[int]:
        """Those, and every token that they are made from."""
        found, pending = set[int](), list(ids)
        while pending:
            if (token := pending.pop()) not in found:
                found.add(token)
                pending += self._parts[token]
        return found

    def least_needed(
        self,
        count: int,
        protected: Iterable[list[str]],
        kept: Collection[int],
        untrained: Collection[int],
        guess: Guess,
    ) -> list[int]:
        """Fewer than `count` if no more can go. Bytes and added tokens always stay, like those in `kept`."""
        needs, parts, bpe = self._needs(protected, untrained, guess).tolist(), self._parts, self.bpe
        made_from = np.bincount([part for own in parts for part in own], minlength=len(parts)).tolist()
        for i, token in enumerate(bpe.tokens):
            made_from[i] += i in kept or i in bpe.added or _is_basic(token, bpe.byte_level)
        leaves, removed = [(need, -i) for i, need in enumerate(needs) if not made_from[i]], list[int]()
        heapq.heapify(leaves)
        while leaves and len(removed) < count:
            need, negated = heapq.heappop(leaves)
            removed.append(-negated)
            for part in parts[-negated]:
                needs[part], made_from[part] = needs[part] + need, made_from[part] - 1
                if not made_from[part]:
                    heapq.heappush(leaves, (needs[part], -part))
        return removed

    def paid_by_script(self, removed: Collection[int], base_size: int, saved: Tokenizer) -> list[dict[str, Any]]:
        """With no text of a script at hand, its growth is estimated from its own tokens, weighted by Zipf's law."""
        members, rows = defaultdict(list), []
        for i in self._by_rank.tolist():
            if i < base_size and i not in self.bpe.added:
                members[self._scripts[i]].append(i)
        for script, ids in members.items():
            if lost := sum(i in removed for i in ids):
                lengths = [len(saved.model.tokenize(self.bpe.tokens[i])) if i in removed else 1 for i in ids]
                growth = float(np.average(lengths, weights=1 / np.arange(10, 10 + len(ids)))) - 1
                rows.append(
                    {"script": script, "tokens": len(ids), "removed": lost, "growth_estimate": round(growth, 3)}
                )
        return sorted(rows, key=lambda row: -row["removed"])

    def _needs(self, protected: Iterable[list[str]], untrained: Collection[int], guess: Guess) -> np.ndarray:
        bpe, size = self.bpe, len(self.bpe.tokens)
        names, kinds = np.unique(list(map(_kind, self._scripts, bpe.token_bytes)), return_inverse=True)
        shares = np.zeros(size)
        affinity = np.array(
            [guess.ascii if ASCII in n else guess.signs if n == SIGNS else guess.others for n in names], float
        )
        for texts in filter(None, protected):
            uses = sum((token_uses(bpe.files.backend, batch) for batch in batches(texts, max_chars=200_000)), 0 * kinds)
            shares += uses / max(1, uses.sum())
            used = np.bincount(kinds, uses > 0) / (np.bincount(kinds) + _SMOOTHING)
            affinity = np.maximum(affinity, used / max(used.max(), 1e-9))
        ranks = np.argsort(self._by_rank) + _SMOOTHING
        needs = shares + _TYPICAL_SHARE * affinity[kinds] * (_TYPICAL_RANK / ranks) ** guess.tail
        if not bpe.ignore_merges:  # No text can reach such a token.
            needs[(self._merges < 0) & (np.array(list(map(len, bpe.tokens))) > 1)] = 0
        # The model never learned such a token, and reads its subtokens better.
        needs[list(untrained)] = 0
        return needs

    @cached_property
    def _merges(self) -> np.ndarray:
        return building_merges(self.bpe)

    @cached_property
    def _parts(self) -> list[list[int]]:
        parts = self.bpe.merge_ids[:, :2].tolist()
        return [parts[rank] if rank >= 0 else [] for rank in self._merges.tolist()]

    @cached_property
    def _by_rank(self) -> np.ndarray:
        """Ids in the order of their merges. A token that no merge makes follows the id before it."""
        known = np.maximum.accumulate(np.where(self._merges >= 0, np.arange(len(self._merges)), 0))
        return np.argsort(self._merges[known], kind="stable")

    @cached_property
    def _scripts(self) -> list[str]:
        return list(map(_script, self.bpe.token_bytes))


def _is_basic(token: str, byte_level: bool) -> bool:
    if byte_level:
        return len(token) == 1
    return token == METASPACE or (len(token) == 1 and token.isascii()) or bool(BYTE_TOKEN.fullmatch(token))


def _script(data: bytes) -> str:
    if data.isascii():
        return ASCII
    if (text := data.decode(errors="ignore")).isascii():
        return FRAGMENTS
    return next(filter(None, map(_script_of_letter, text)), SIGNS)


@cache
def _script_of_letter(character: str) -> str | None:
    if character.isascii() or unicodedata.category(character)[0] not in "LM":
        return None
    name = unicodedata.name(character, "other").replace("-", " ").split()[0].capitalize()
    return {"Cjk": "Han", "Latin": "accented Latin", "Combining": "accented Latin"}.get(name, name)


def _kind(script: str, data: bytes) -> str:
    if script != ASCII or not (word := data.removeprefix(b" ")).isalpha():
        return script
    return (
        f"{ASCII}, {'starts' if word != data else 'continues'} a word in {'lower' if word.islower() else 'upper'} case"
    )
