"""Where a model's extra bits come from. The same answers are scored three times, with more new tokens each time.

With old tokens only, it differs from its base in nothing but its weights. New tokens in the prompt then add what it
loses in reading them. The rest comes with new tokens in its answer.
"""

import math
from collections.abc import Sequence

import torch

from tokext_assets.evaluation.abilities.findings import Attribution
from tokext_assets.evaluation.abilities.log_probs import encoded_items
from tokext_assets.evaluation.abilities.probes import Item, LogProbs
from tokext_assets.evaluation.abilities.spellings import Spellings
from tokext_assets.model.runtime import Runtime, Scored
from tokext_assets.tokenizer.files import TokenizerFiles


def nats_in_old_tokens(
    model: Runtime, base: TokenizerFiles, spellings: Spellings, items: Sequence[Item]
) -> list[list[float]]:
    """For each item: after a prompt in old tokens, and after one in its own. New tokens are barred from the answer."""
    texts: list[Scored] = []
    for ((ids, cue), _), ((own, own_cue), _) in zip(
        *(encoded_items(f, items) for f in (base, model.files)), strict=True
    ):
        answer = spellings.from_base(ids[cue:])
        texts += [(prompt + answer, len(prompt)) for prompt in (spellings.from_base(ids[:cue]), own[:own_cue])]
    nats = [0.0] * len(texts)
    for number, table in model.log_probabilities(texts):
        ids, cue = texts[number]
        barred = table.index_fill(1, torch.tensor(spellings.new_ids, dtype=torch.long, device=table.device), -math.inf)
        nats[number] = float(
            (barred[:, : len(spellings.own.tokens)].logsumexp(1) - table[range(len(table)), ids[cue:]]).sum()
        )
    return [nats[at : at + 2] for at in range(0, len(nats), 2)]


def is_comparable(base: LogProbs, arm: LogProbs) -> bool:
    """Whether the two models' answers start at the same place."""
    return bool(base["spans"] and arm["spans"]) and base["spans"][0][0] == arm["spans"][0][0]


def attribution_of(base: Sequence[LogProbs], arm: Sequence[LogProbs], old: Sequence[list[float]]) -> Attribution | None:
    of_base, of_arm = (sum(sum(each["nats"]) - each.get("spared", 0) for each in side) for side in (base, arm))
    if of_base <= 0:
        return None
    unread, read = map(sum, zip(*old, strict=True))
    return Attribution((unread - of_base) / of_base, (read - unread) / of_base, (of_arm - read) / of_base)
