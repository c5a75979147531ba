"""Merges that make one token of given pieces, and change as little other text as they can."""

from itertools import pairwise

from tokext_assets.tokenizer.bpe import Bpe


class Joiner:
    def __init__(self, base: Bpe) -> None:
        self.base = base
        self.ranks: dict[tuple[str, str], int] = {}
        self.made: dict[str, None] = {}
        """What the merges make that the base lacks, with the tokens that they pass through."""

    def join(self, pieces: list[str]) -> None:
        ids = self.base.ids
        while len(pieces := self._merged(pieces)) > 1:
            # Later tokens are rarer, so their pair stands in the fewest other words.
            pair = max(pairwise(pieces), key=lambda pair: sum(ids.get(part, len(ids)) for part in pair))
            self.ranks[pair] = len(self.ranks)
            if (token := "".join(pair)) not in ids:
                self.made[token] = None

    def joined(self) -> Bpe:
        return self.base.with_tokens(list(self.made), list(self.ranks)) if self.ranks else self.base

    def _merged(self, pieces: list[str]) -> list[str]:
        while found := [(self.ranks[pair], at) for at, pair in enumerate(pairwise(pieces)) if pair in self.ranks]:
            _, at = min(found)
            pieces = [*pieces[:at], pieces[at] + pieces[at + 1], *pieces[at + 2 :]]
        return pieces
