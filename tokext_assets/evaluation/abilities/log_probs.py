"""Has a model read the probes' items, and measures how far its predictions agree with the base's.

The two vocabularies differ, so a token counts as the first base token that spells it. Agreement is the probability
that the two distributions share, at each place in the text where both models start a token.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from tokext_assets.evaluation.abilities.probes import Item, LogProbs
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
    base: tuple[TokenizerFiles, Sequence[LogProbs]] | None,
) -> list[LogProbs]:
    """`base` is None for the base itself, whose log-probabilities then hold what it `expects` in the context items."""
    encoder = TextEncoder(files)
    encodings = encoder.with_offsets([item.text if item.is_templated else encoder.as_text(item.text) for item in items])
    first_subtokens = base and _first_subtokens(Bpe(base[0]), Bpe(files), len(lm.head.weight)).to(lm.head.weight.device)
    windows, all_log_probs = [], []
    for index, (item, encoding) in enumerate(zip(items, encodings, strict=True)):
        start = [] if item.is_templated else files.start_ids
        if len(start) + len(encoding.ids) - 1 > lm.context_length:
            raise UserError(f"a probe is too long for {files.name}. Lower abilities.sentence_tokens.")
        cue = sum(end <= len(item.cue) for _, end in encoding.offsets)
        all_log_probs.append({"spans": encoding.offsets[cue:], "nats": [], "expects": {}, "agreement": []})
        windows.append((index, Window(start + encoding.ids, len(start) + cue)))
    groups = list(by_length(windows, lambda item: len(item[1].ids), batch_tokens))
    for group in progress("probing", " batches", items=groups):
        longest = len(group[0][1].ids)
        hidden = lm.hidden(torch.tensor([w.ids[:-1] + [0] * (longest - len(w.ids)) for _, w in group]))
        for (index, (ids, cue)), states in zip(group, hidden, strict=True):
            log_probabilities, log_probs = (
                lm.logits(states[cue - 1 : len(ids) - 1]).log_softmax(1),
                all_log_probs[index],
            )
            if not log_probabilities.isfinite().any(1).all():
                raise NotFiniteError(f"{files.name} gives a loss that is not finite in {lm.dtype}. Try dtype=float32.")
            log_probs["nats"] = (-log_probabilities[range(len(ids) - cue), ids[cue:]]).tolist()
            if items[index].probe != "context":
                continue
            places = _places(encodings[index].offsets, cue - len(files.start_ids))
            if base is None:
                values, likeliest = log_probabilities.topk(min(LIKELIEST, log_probabilities.shape[1]))
                log_probs["expects"] = {
                    at: (likeliest[i].tolist(), values[i].exp().tolist()) for at, i in places.items()
                }
            elif isinstance(first_subtokens, Tensor):
                expected = base[1][index]["expects"]
                log_probs["agreement"] = [
                    _shared(log_probabilities[i].exp(), first_subtokens, *expected[at])
                    for at, i in places.items()
                    if at in expected
                ]
    return all_log_probs


def _places(offsets: list[tuple[int, int]], cue: int) -> dict[str, int]:
    """Each scored token that starts between two characters, by where the token before it ends."""
    return {
        str(offsets[i - 1][1]): i - cue for i in range(max(1, cue), len(offsets)) if offsets[i - 1][1] <= offsets[i][0]
    }


def _first_subtokens(base: Bpe, own: Bpe, rows: int) -> Tensor:
    """By the model's id, the base's. A padding embedding has none, which is -1."""
    ids = [
        base.ids[token] if token in base.ids else (base.subtokens(own.token_bytes[i]) or [-1])[0]
        for i, token in enumerate(own.tokens[:rows])
    ]
    return torch.tensor(ids + [-1] * (rows - len(ids)))


def _shared(probabilities: Tensor, first_subtokens: Tensor, base_ids: list[int], of_base: list[float]) -> float:
    by_subtoken = torch.bincount(first_subtokens + 1, probabilities.double(), minlength=max(base_ids) + 2)
    own, theirs = by_subtoken[1:][base_ids].cpu(), torch.tensor(of_base, dtype=torch.float64)
    return min(1.0, float(torch.minimum(own, theirs).sum() + 1 - max(own.sum(), theirs.sum())))
