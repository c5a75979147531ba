"""Tokens that only `ignore_merges` reaches, and the merges that reach them where a runtime lacks that flag.

Llama 3 has 588, most of them Vietnamese and Slavic words. Each falls into three or more subtokens, no two of which make
a token, so a merge needs a new token to pass through: an intermediate token. That also joins those subtokens in other
words, so only the tokens that the reference text uses get one.
"""

from collections import Counter
from dataclasses import dataclass
from itertools import chain

from tokext_assets.tokenizer.bpe import Bpe
from tokext_assets.vocab.joining import Joiner


@dataclass(frozen=True)
class WithIntermediates:
    base: Bpe
    """With the intermediate tokens as its last tokens."""
    intermediates: list[str]
    stranded: list[str]
    """What the merges still do not reach, as text."""


def with_intermediates(original: Bpe, base: Bpe, reference: list[str], most: int) -> WithIntermediates:
    """`base` is `original` under a runtime's pattern, and perhaps pruned."""
    if base.ignore_merges or not original.ignore_merges:
        return WithIntermediates(base, [], [])
    subtokens = stranded_in(base)
    before = [[original.tokens[i] for i in ids] for ids in original.files.encode(reference)]
    uses = Counter(token for token in chain.from_iterable(before) if token in subtokens)
    joiner = Joiner(base)
    for token, _ in uses.most_common():
        if len(joiner.made) + len(subtokens[token]) - 2 > most:
            break
        joiner.join(subtokens[token])
    completed, intermediates = joiner.joined(), joiner.made

    def changed(bpe: Bpe) -> int:
        after = ([bpe.tokens[i] for i in ids] for ids in bpe.files.encode(reference))
        return sum((Counter(a) - Counter(b)).total() for a, b in zip(before, after, strict=True))

    if completed is base or changed(completed) >= changed(base):
        completed, intermediates = base, {}
    left = (token for token in subtokens if len(completed.files.backend.model.tokenize(token)) > 1)
    return WithIntermediates(completed, list(intermediates), [base.text(base.ids[token]) for token in left])


def stranded_in(base: Bpe) -> dict[str, list[str]]:
    cut = ((t, base.files.backend.model.tokenize(t)) for i, t in enumerate(base.tokens) if i not in base.added)
    return {token: [subtoken.value for subtoken in subtokens] for token, subtokens in cut if len(subtokens) > 1}
