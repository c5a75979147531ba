"""Has a model read the probes' items, and measures how far its predictions agree with the base's.

The two vocabularies differ, so a token counts as the first base token that spells it. Agreement is the probability
that the two distributions share, at each place in the text where both models start a token.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from tokext_assets.evaluation.abilities.probes import Item, Reading
from tokext_assets.evaluation.metrics.windows import Window
from tokext_assets.model.batching import by_length
from tokext_assets.model.causal_lm import CausalLM
from tokext_assets.tokenizer.bpe import Bpe
from tokext_assets.tokenizer.files import TokenizerFiles
from tokext_assets.tokenizer.plain_text import TextEncoder
from tokext_assets.utils.errors import NotFiniteError, UserError
from tokext_assets.utils.notices import progress

LIKELIEST = 64
"""So many of the base's tokens are kept for each place. The others count as one."""


@torch.no_grad()
def read_items(
    lm: CausalLM,
    files: TokenizerFiles,
    items: Sequence[Item],
    batch_tokens: int,
    base: tuple[TokenizerFiles, Sequence[Reading]] | None,
) -> list[Reading]:
    """`base` is None for the base itself, whose readings then hold what it `expects` in the context items."""
    encoder = TextEncoder(files)
    encodings = encoder.with_offsets([item.text if item.is_templated else encoder.as_text(item.text) for item in items])
    first_pieces = base and _first_pieces(Bpe(base[0]), Bpe(files), len(lm.head.weight)).to(lm.head.weight.device)
    windows, readings = [], []
    for index, (item, encoding) in enumerate(zip(items, encodings, strict=True)):
        start = [] if item.is_templated else files.start_ids
        if len(start) + len(encoding.ids) - 1 > lm.context_length:
            raise UserError(f"a probe is too long for {files.name}. Lower abilities.sentence_tokens.")
        cue = sum(end <= len(item.cue) for _, end in encoding.offsets)
        readings.append({"spans": encoding.offsets[cue:], "nats": [], "expects": {}, "agreement": []})
        windows.append((index, Window(start + encoding.ids, len(start) + cue)))
    groups = list(by_length(windows, lambda item: len(item[1].ids), batch_tokens))
    for group in progress("probing", " batches", items=groups):
        longest = len(group[0][1].ids)
        hidden = lm.hidden(torch.tensor([w.ids[:-1] + [0] * (longest - len(w.ids)) for _, w in group]))
        for (index, (ids, cue)), states in zip(group, hidden, strict=True):
            log_probabilities, reading = lm.logits(states[cue - 1 : len(ids) - 1]).log_softmax(1), readings[index]
            if not log_probabilities.isfinite().any(1).all():
                raise NotFiniteError(f"{files.name} gives a loss that is not finite in {lm.dtype}. Try dtype=float32.")
            reading["nats"] = (-log_probabilities[range(len(ids) - cue), ids[cue:]]).tolist()
            if items[index].probe != "context":
                continue
            places = _places(encodings[index].offsets, cue - len(files.start_ids))
            if base is None:
                values, likeliest = log_probabilities.topk(min(LIKELIEST, log_probabilities.shape[1]))
                reading["expects"] = {at: (likeliest[i].tolist(), values[i].exp().tolist()) for at, i in places.items()}
            elif isinstance(first_pieces, Tensor):
                expected = base[1][index]["expects"]
                reading["agreement"] = [
                    _shared(log_probabilities[i].exp(), first_pieces, *expected[at])
                    for at, i in places.items()
                    if at in expected
                ]
    return readings


def _places(offsets: list[tuple[int, int]], cue: int) -> dict[str, int]:
    """Each scored token that starts between two characters, by where the token before it ends."""
    return {
        str(offsets[i - 1][1]): i - cue for i in range(max(1, cue), len(offsets)) if offsets[i - 1][1] <= offsets[i][0]
    }


def _first_pieces(base: Bpe, own: Bpe, rows: int) -> Tensor:
    """By the model's id, the base's. A padding row has none, which is -1."""
    ids = [
        base.ids[token] if token in base.ids else (base.pieces(own.token_bytes[i]) or [-1])[0]
        for i, token in enumerate(own.tokens[:rows])
    ]
    return torch.tensor(ids + [-1] * (rows - len(ids)))


def _shared(probabilities: Tensor, first_pieces: Tensor, base_ids: list[int], of_base: list[float]) -> float:
    by_piece = torch.bincount(first_pieces + 1, probabilities.double(), minlength=max(base_ids) + 2)
    own, theirs = by_piece[1:][base_ids].cpu(), torch.tensor(of_base, dtype=torch.float64)
    return min(1.0, float(torch.minimum(own, theirs).sum() + 1 - max(own.sum(), theirs.sum())))
