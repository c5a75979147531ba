"""The probability of a text over all its spellings: a model may write a new token, or the old ones that it joins.

There are too many to score each. The usual spelling and the one in old tokens are scored exactly, and the others by
importance sampling. That estimate of the probability is unbiased, so on average it never makes the bits too few.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from tokext_assets.model.runtime import Runtime, Scored
from tokext_assets.tokenizer.bpe import Bpe

SAMPLES = 4


class Spellings:
    """Of one model, beside its base. All ids are the model's own."""

    def __init__(self, base: Bpe, own: Bpe) -> None:
        self.base, self.own = base, own
        self.new_ids = [i for i, token in enumerate(own.tokens) if token not in base.ids]

    def old_ids(self, token_id: int) -> list[int]:
        """The token itself, if it is old, special, or made of some that were pruned."""
        if self.own.tokens[token_id] in self.base.ids or self.own.added.get(token_id, {}).get("special"):
            return [token_id]
        old = [self.base.tokens[i] for i in self.base.subtokens(self.own.token_bytes[token_id])]
        return [self.own.ids[token] for token in old] if old and all(t in self.own.ids for t in old) else [token_id]

    def from_base(self, base_ids: Sequence[int]) -> list[int]:
        tokens = ((self.own.ids.get(self.base.tokens[i]), self.base.token_bytes[i]) for i in base_ids)
        return [each for own, data in tokens for each in (self.own.subtokens(data) if own is None else [own])]

    @cached_property
    def first_base_ids(self) -> Tensor:
        """By id, the base's id of the token or of its first subtoken. It is -1 where there is none."""
        base, own = self.base, self.own
        ids = (base.ids.get(token) for token in own.tokens)
        return torch.tensor(
            [(base.subtokens(own.token_bytes[n]) or [-1])[0] if i is None else i for n, i in enumerate(ids)]
        )

    @cached_property
    def by_bytes(self) -> dict[bytes, int]:
        return {self.own.token_bytes[i]: i for i in self.new_ids}

    @cached_property
    def longest(self) -> int:
        return max(map(len, self.by_bytes), default=0)


class Lattice:
    """The spellings of the scored part of one text. Its nodes are the places between its old tokens."""

    def __init__(self, spellings: Spellings, text: Scored) -> None:
        self.cue, self.usual = text[0][: text[1]], text[0][text[1] :]
        parts = list(map(spellings.old_ids, self.usual))
        self.old = [i for part in parts for i in part]
        data = [spellings.own.token_bytes[i] for i in self.old]
        self.edges: list[dict[int, int]] = [{i: start + 1} for start, i in enumerate(self.old)]
        """By node: each token that starts there, with the node at which it ends."""
        for start, edges in enumerate(self.edges):
            for end, joined in enumerate(accumulate(data[start : start + spellings.longest]), start + 1):
                if end > start + 1 and joined in spellings.by_bytes:
                    edges[spellings.by_bytes[joined]] = end
        nodes = [0, *accumulate(map(len, parts))]
        for token, start, end in zip(self.usual, nodes, nodes[1:], strict=False):
            self.edges[start][token] = end
        self._seen: list[list[np.ndarray]] = [[] for _ in self.old]
        self._exact: dict[tuple[int, ...], float] = {}

    def scored(self, path: Sequence[int]) -> Scored:
        return self.cue + list(path), len(self.cue)

    def note(self, path: Sequence[int], log_probabilities: Tensor) -> None:
        """A spelling that was scored. It also tells how likely the other tokens at its nodes are."""
        node, table = 0, log_probabilities.cpu().numpy()
        for token, row in zip(path, table, strict=True):
            self._seen[node].append(row[list(self.edges[node])].astype(float))
            node = self.edges[node][token]
        self._exact[tuple(path)] = float(table[range(len(path)), path].sum())

    def draw(self, rng: np.random.Generator) -> list[tuple[list[int], float]]:
        """Spellings not yet scored, each with the log of the weight that it has in the sum."""
        scores = [np.logaddexp.reduce(seen, axis=0) - np.log(len(seen)) for seen in self._seen]
        ahead, choices = np.zeros(len(self.old) + 1), {}
        for node in reversed(range(len(self.old))):
            through = np.nan_to_num(scores[node], neginf=-1e4) + ahead[list(self.edges[node].values())]
            ahead[node] = np.logaddexp.reduce(through)
            choices[node] = through - ahead[node]
        drawn = []
        for _ in range(SAMPLES):
            node, path, weight = 0, [], -np.log(SAMPLES)
            while node < len(self.old):
                chosen = rng.choice(len(choices[node]), p=np.exp(choices[node]))
                weight -= choices[node][chosen]
                token, node = list(self.edges[node].items())[chosen]
                path.append(token)
            drawn += [] if tuple(path) in self._exact else [(path, weight)]
        return drawn

    def spared(self, sampled: Sequence[float]) -> float:
        """In nats, against the usual spelling alone."""
        return float(np.logaddexp.reduce([*self._exact.values(), *sampled])) - self._exact[tuple(self.usual)]


def nats_spared(model: Runtime, lattices: Sequence[Lattice]) -> list[float]:
    """Each lattice has noted its usual spelling."""
    fitting = [n for n, each in enumerate(lattices) if len(each.cue) + len(each.old) <= model.context_length]
    varied = [n for n in fitting if lattices[n].old != lattices[n].usual]
    for at, table in model.log_probabilities([lattices[n].scored(lattices[n].old) for n in varied]):
        lattices[varied[at]].note(lattices[varied[at]].old, table)
    rng, sampled = np.random.default_rng(0), [list[float]() for _ in lattices]
    drawn = [(n, *each) for n in varied for each in lattices[n].draw(rng)]
    for at, table in model.log_probabilities([lattices[n].scored(path) for n, path, _ in drawn]):
        number, path, weight = drawn[at]
        sampled[number].append(float(table[range(len(path)), path].sum()) + weight)
    return [lattice.spared(own) for lattice, own in zip(lattices, sampled, strict=True)]
