"""Has a model read the probes' items, and measures how far its predictions agree with the base's.

The two vocabularies differ, so a token counts as the first base token that spells it. Agreement is the probability
that the two distributions share, at each place in the text where both models start a token.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from tokext_assets.evaluation.abilities.probes import Item, LogProbs
from tokext_assets.evaluation.abilities.spellings import Lattice, Spellings, nats_spared
from tokext_assets.model.generation import CannotGenerateError
from tokext_assets.model.runtime import Runtime, Scored
from tokext_assets.tokenizer.files import TokenizerFiles
from tokext_assets.tokenizer.plain_text import TextEncoder
from tokext_assets.utils.errors import NotFiniteError
from tokext_assets.utils.notices import progress

LIKELIEST = 64
"""So many of the base's tokens are kept for each place. The others count as one."""


def encoded_items(files: TokenizerFiles, items: Sequence[Item]) -> list[tuple[Scored, list[tuple[int, int]]]]:
    """With where in the item's text each token lies, but for those that only start it."""
    encoder, found = TextEncoder(files), []
    encodings = encoder.with_offsets([item.text if item.is_templated else encoder.as_text(item.text) for item in items])
    for item, (ids, offsets) in zip(items, encodings, strict=True):
        start = [] if item.is_templated else files.start_ids
        found.append(((start + ids, len(start) + sum(end <= len(item.cue) for _, end in offsets)), offsets))
    return found


def read_items(
    model: Runtime,
    items: Sequence[Item],
    spellings: Spellings | None = None,
    expects: bool = False,
    of_base: Sequence[LogProbs] = (),
) -> list[LogProbs]:
    """With `spellings`, all of them count. With `expects`, the base keeps its likeliest tokens, and the model that is
    given those as `of_base` finds its agreement."""
    encoded, found, lattices = encoded_items(model.files, items), {}, {}
    if any(len(ids) - 1 > model.context_length for (ids, _), _ in encoded):
        raise CannotGenerateError(f"a context of {model.context_length} tokens is too short for the texts to score")
    tables = model.log_probabilities([text for text, _ in encoded])
    for index, table in progress("probing", " texts", len(items), tables):
        (ids, cue), offsets = encoded[index]
        if not table.isfinite().any(1).all():
            raise NotFiniteError(
                f"{model.files.name} gives a loss that is not finite in {model.dtype}. Try dtype=float32."
            )
        first = len(offsets) - (len(ids) - cue)
        own = found[index] = {"spans": offsets[first:], "nats": (-table[range(len(table)), ids[cue:]]).tolist()}
        places = _places(offsets, first)
        if expects:
            values, likeliest = table.topk(min(LIKELIEST, table.shape[1]))
            own["expects"] = {at: (likeliest[i].tolist(), values[i].exp().tolist()) for at, i in places.items()}
        if spellings and of_base:
            expected, firsts = of_base[index]["expects"], spellings.first_base_ids
            own["agreement"] = [
                _shared(table[i].exp(), firsts, *expected[at]) for at, i in places.items() if at in expected
            ]
        if spellings and spellings.new_ids and len(table):
            lattices[index] = Lattice(spellings, (ids, cue))
            lattices[index].note(ids[cue:], table)
    for index, spared in zip(lattices, nats_spared(model, list(lattices.values())), strict=True):
        found[index]["spared"] = spared
    return [found[index] for index in range(len(items))]


def _places(offsets: list[tuple[int, int]], cue: int) -> dict[str, int]:
    """Each scored token that starts between two characters, by where the token before it ends."""
    return {
        str(offsets[i - 1][1]): i - cue for i in range(max(1, cue), len(offsets)) if offsets[i - 1][1] <= offsets[i][0]
    }


def _shared(probabilities: Tensor, first_subtokens: Tensor, base_ids: list[int], of_base: list[float]) -> float:
    known = probabilities[: len(first_subtokens)].double().cpu()  # A padding embedding is no token.
    by_subtoken = torch.bincount(first_subtokens[: len(known)] + 1, known, minlength=max(base_ids) + 2)
    own, theirs = by_subtoken[1:][base_ids], torch.tensor(of_base, dtype=torch.float64)
    return min(1.0, float(torch.minimum(own, theirs).sum() + 1 - max(own.sum(), theirs.sum())))
