"""Tokens that only `ignore_merges` reaches, and the merges that reach them where a runtime lacks that flag.

Llama 3 has 588, most of them Vietnamese and Slavic words. Each falls into three or more pieces, no two of which make a
token, so a merge needs a new token to pass through: a bridge. A bridge also joins those pieces in other words, so
only the tokens that the reference text uses get one.
"""

from collections import Counter
from dataclasses import dataclass
from itertools import chain

from tokext_assets.tokenizer.bpe import Bpe
from tokext_assets.vocab.joining import Joiner


@dataclass(frozen=True)
class Bridged:
    base: Bpe
    """With the bridges as its last tokens."""
    bridges: list[str]
    stranded: list[str]
    """What the merges still do not reach, as text."""


def with_bridges(original: Bpe, base: Bpe, reference: list[str], most: int) -> Bridged:
    """`base` is `original` under a runtime's pattern, and perhaps pruned."""
    if base.ignore_merges or not original.ignore_merges:
        return Bridged(base, [], [])
    pieces = _stranded(base)
    before = [[original.tokens[i] for i in ids] for ids in original.files.encode(reference)]
    uses = Counter(token for token in chain.from_iterable(before) if token in pieces)
    joiner = Joiner(base)
    for token, _ in uses.most_common():
        if len(joiner.made) + len(pieces[token]) - 2 > most:
            break
        joiner.join(pieces[token])
    bridged, bridges = joiner.joined(), joiner.made

    def changed(bpe: Bpe) -> int:
        after = ([bpe.tokens[i] for i in ids] for ids in bpe.files.encode(reference))
        return sum((Counter(a) - Counter(b)).total() for a, b in zip(before, after, strict=True))

    if bridged is base or changed(bridged) >= changed(base):
        bridged, bridges = base, {}
    left = (token for token in pieces if len(bridged.files.backend.model.tokenize(token)) > 1)
    return Bridged(bridged, list(bridges), [base.text(base.ids[token]) for token in left])


def _stranded(base: Bpe) -> dict[str, list[str]]:
    cut = ((t, base.files.backend.model.tokenize(t)) for i, t in enumerate(base.tokens) if i not in base.added)
    return {token: [piece.value for piece in pieces] for token, pieces in cut if len(pieces) > 1}
