"""Merges that make one token of given subtokens, and change as little other text as they can."""

from itertools import pairwise

from tokext_assets.tokenizer.bpe import Bpe


class Joiner:
    def __init__(self, base: Bpe) -> None:
        self.base = base
        self.ranks: dict[tuple[str, str], int] = {}
        self.made: dict[str, None] = {}
        """What the merges make that the base lacks, with the tokens that they pass through."""

    def join(self, subtokens: list[str]) -> None:
        ids = self.base.ids
        while len(subtokens := self._merged(subtokens)) > 1:
            # Later tokens are rarer, so their pair stands in the fewest other words.
            pair = max(pairwise(subtokens), key=lambda pair: sum(ids.get(part, len(ids)) for part in pair))
            self.ranks[pair] = len(self.ranks)
            if (token := "".join(pair)) not in ids:
                self.made[token] = None

    def joined(self) -> Bpe:
        return self.base.with_tokens(list(self.made), list(self.ranks)) if self.ranks else self.base

    def _merged(self, subtokens: list[str]) -> list[str]:
        while found := [(self.ranks[pair], at) for at, pair in enumerate(pairwise(subtokens)) if pair in self.ranks]:
            _, at = min(found)
            subtokens = [*subtokens[:at], subtokens[at] + subtokens[at + 1], *subtokens[at + 2 :]]
        return subtokens
