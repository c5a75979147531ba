"""The training loss. The base, as teacher, reads the subtokens of our tokens, so each of our positions lines up with
the last subtoken of its token."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tokext_assets.model.batching import by_length
from tokext_assets.model.causal_lm import CPU_TOKENS_AT_ONCE
from tokext_assets.model.packing import read_together
from tokext_assets.training.examples import Batch, Columns, Example, Spelling, States
from tokext_assets.training.joins import log_share_apart
from tokext_assets.training.model import KEPT, ExtendedModel
from tokext_assets.training.presets import Preset

LOSSES = ("next_token", "distillation", "drift", "replay", "hidden", "leak")
"""`drift` and `replay` are the divergence too: before an example's first new token, and in the reference language."""
TRUE_LABEL_SHARE = 0.3
DEPTHS = (0.34, 0.67, 0.9)
TEACHER_LENGTHS = 4
"""The base reads at most so many times an example's tokens. In some scripts it would need sixteen."""
JITTER = 0.7
"""Of the difference between two other states. Without it, the embeddings learn to avoid just the cached states."""
SAMPLED_ABOVE_ROWS, RARE_ROWS, ROWS_PER_EXPECTED_USE = 8192, 768, 50
_LEAST_LOG = -60.0
"""Stands for a probability of zero, whose logarithm would spoil a sum."""


@dataclass(frozen=True)
class Targets(Columns):
    """For each position that counts. Ids are ours, and on the CPU."""

    previous: Tensor
    labels: Tensor
    """The next token, and then any that were drawn."""
    loss_mask: Tensor
    divergence: Tensor
    """Which of `LOSSES` the divergence counts under, or 0 where the base is not asked."""
    weight: Tensor
    strict: Tensor
    """Where the base's distribution is the target as it stands, so that any new token is a loss."""
    of_teacher: Tensor


class Objective(nn.Module):
    def __init__(self, model: ExtendedModel, preset: Preset, documents: Sequence[np.ndarray] = ()) -> None:
        """`documents` are those of the target language."""
        super().__init__()
        self.model, self.preset, self.spelling, plan = model, preset, Spelling(model.plan), model.plan
        self.weights = torch.tensor([float(preset.weights.get(name, 0)) for name in LOSSES])
        self.first_subtokens = model.base_ids[(model.slots != KEPT)]
        # `replace` prunes tokens, and we cannot be asked to write one that starts no new token either.
        self.unwritable = model.dropped.index_fill(0, self.first_subtokens, 0)
        # A model that imitates often spells a new token out, and must then be able to go on as its base would.
        self.log_share_apart = log_share_apart(plan, () if preset.mix.imitates else documents)
        ids = np.concatenate([np.zeros(0, np.int32), *documents[:: 1 + len(documents) // 10_000]])
        self.frequencies = model.base_ids[torch.from_numpy(ids)].bincount(minlength=model.base_rows) / max(1, len(ids))

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Something with the gradient of the weighted loss; and for each of `LOSSES`, its sum and its positions."""
        model, head = self.model, self.model.head()
        loss, totals = 0 * head[-1].sum(), torch.zeros(len(LOSSES), 2, device=model.device)
        terms = {name: self._of_cached(states, head[-1], name == "leak") for name, states in batch.cached.items()}
        if batch.examples:
            loss, totals, terms["hidden"] = self._of_examples(batch.examples, head)
        for name, by_position in terms.items():
            loss = loss + self.preset.weights.get(name, 0) * by_position.sum()
            totals[LOSSES.index(name)] += torch.stack([by_position.detach().sum(), totals.new_tensor(len(by_position))])
        if self.preset.prior:
            loss = loss + batch.tokens * self.preset.prior / 2 * model.embeddings.turn.square().sum()
        return loss, totals

    def _of_cached(self, states: States, outputs: Tensor, jitters: bool) -> Tensor:
        """The next-token loss, as far as the new embeddings change it: on reference text, what leaks to them."""
        model = self.model
        hidden, slots = model.whitened(states.hidden), model.slots[states.labels].to(model.device)
        noise = jitters * JITTER * (hidden.roll(1, 0) - hidden.roll(2, 0)) * (slots[:, :1] == KEPT)
        # Noise that moves all logits together would move the kept tokens' too, and theirs are not computed again.
        logits = model.lm.finish((hidden + noise) @ outputs.T - (noise @ outputs.detach().mean(0))[:, None])
        written = torch.where(slots == KEPT, states.kept_log_mass[:, None], logits.gather(1, slots.clamp(min=0)))
        return torch.logaddexp(states.kept_log_mass, logits.logsumexp(1)) - written.mean(1)

    def _of_examples(self, examples: Sequence[Example], head: list[Any]) -> tuple[Tensor, Tensor, Tensor]:
        model, depths = self.model, DEPTHS if self.preset.weights.get("hidden") else ()
        taught = self._teach(examples, depths)
        read = read_together(model.lm, model.layers, [each.ids[:-1] for each in examples], depths, model.packable)
        hidden, targets, errors = [], [], [head[-1].new_zeros(0)]
        for example, (*inner, last), (distilled, of_teacher) in zip(examples, read, taught, strict=True):
            counted = (distilled | torch.from_numpy(example.loss_mask)).nonzero()[:, 0]
            hidden.append(last[counted])
            targets.append(self._targets(example, distilled, of_teacher[-1] if of_teacher else None)[counted])
            targets[-1].weight[:1] = example.opening_weight
            if inner and of_teacher and len(of_teacher[0]) > 1:
                # The first position soaks up attention, and its huge state is the same for both.
                pairs = zip(inner, of_teacher, strict=False)
                by_depth = [_relative_error(own[1 : len(theirs)], theirs[1:]) for own, theirs in pairs]
                errors.append(torch.stack(by_depth).mean(0))
        return *self._through_the_head(hidden, head, Targets.joined(targets)), torch.cat(errors)

    def _targets(self, example: Example, distilled: Tensor, of_teacher: Tensor | None) -> Targets:
        ids, model = torch.from_numpy(example.ids).long(), self.model
        drawn = [] if example.drawn_labels is None else [torch.from_numpy(example.drawn_labels)]
        has_read_new = (model.slots[ids] != KEPT).cumsum(0) > 0
        name = torch.where(has_read_new[:-1], LOSSES.index("distillation"), LOSSES.index("drift"))
        states = torch.zeros(len(example), model.lm.head.weight.shape[1], device=model.device)
        if of_teacher is not None:
            states[: len(of_teacher)] = of_teacher
        return Targets(
            ids[:-1],
            torch.cat([ids[1:, None], *drawn], 1),
            torch.from_numpy(example.loss_mask),
            distilled * (LOSSES.index("replay") if example.replay else name),
            torch.ones(len(example)),
            torch.full((len(example),), example.replay and not has_read_new[-1]),
            states,
        )

    def _teach(self, examples: Sequence[Example], depths: Sequence[float]) -> list[tuple[Tensor, list[Tensor]]]:
        """For each example: the distilled positions that the base had room for, and its states up to the last."""
        model, masks, spelled = self.model, [], {}
        for number, example in enumerate(examples):
            ids, counts = self.spelling.of(example.ids[:-1])
            ends = np.cumsum(counts) - 1
            masks.append(example.distillation_mask & (ends < min(model.context_length, TEACHER_LENGTHS * len(example))))
            if masks[-1].any():
                ends = ends[: masks[-1].nonzero()[0][-1] + 1]
                spelled[number] = ids[: ends[-1] + 1], ends
        states: dict[int, list[Tensor]] = {}
        groups = by_length(spelled, lambda n: len(spelled[n][0]), CPU_TOKENS_AT_ONCE, model.packable)
        at_once = model.sharded or model.device.type != "cpu"  # On a CPU, padding costs more than another pass.
        with model.backbone.teacher() as teacher, model.autocast():
            for group in [list(spelled)] if at_once else groups:
                sequences = [spelled[n][0] for n in group] or [np.zeros(1, int)]
                read = read_together(teacher, teacher.layers, sequences, depths, model.packable)
                states |= {n: [layer[spelled[n][1]] for layer in own] for n, own in zip(group, read, strict=False)}
        return [(torch.from_numpy(mask), states.get(number, [])) for number, mask in enumerate(masks)]

    def _through_the_head(self, by_example: list[Tensor], head: list[Any], targets: Targets) -> tuple[Tensor, Tensor]:
        """A few positions at a time, each differentiated at once, so that no whole tensor of logits exists."""
        model, hidden = self.model, torch.cat(by_example)
        roots = [hidden, *head]
        leaves: list[Any] = [
            None if root is None else root.detach().requires_grad_(root.requires_grad) for root in roots
        ]
        # In a small model the head costs as much as all the layers. Its rows are sampled for one example at a time,
        # so that the sample does not depend on how a step is split.
        samples = hidden.is_cpu and model.base_rows > SAMPLED_ABOVE_ROWS and not head[0].requires_grad
        totals, size = hidden.new_zeros(len(LOSSES), 2), model.lm.positions_at_once
        for first, end in pairwise(accumulate(map(len, by_example if samples else [hidden]), initial=0)):
            for start in range(first, end, size):
                part = slice(start, min(start + size, end))
                sums = self._sums(leaves[0][part], leaves[1:], targets[part], samples)
                (sums[:, 0] @ self.weights.to(sums.device)).backward()
                totals += sums.detach()
        pairs = ((root, leaf) for root, leaf in zip(roots, leaves, strict=True) if leaf is not None)
        terms = [(root * (0 if leaf.grad is None else leaf.grad)).sum() for root, leaf in pairs if root.requires_grad]
        return torch.stack(terms).sum(), totals

    def _sums(self, hidden: Tensor, head: list[Any], targets: Targets, samples: bool) -> Tensor:
        model, device, (weight, bias, outputs) = self.model, hidden.device, head
        asked = targets.divergence > 0
        columns, first_subtokens, offsets = model.columns[targets.labels], self.first_subtokens, model.dropped
        if samples:
            rows, log_counts = self._sampled_rows(targets.of_teacher[asked], columns, int((~asked).sum()))
            weight, bias = weight[rows], None if bias is None else bias[rows]
            teacher = model.lm.finish(nn.functional.linear(targets.of_teacher[asked], weight, bias)) + log_counts
            place = torch.cat([rows, torch.ones(len(outputs), dtype=torch.bool)]).cumsum(0) - 1
            columns, first_subtokens, offsets = place[columns], place[first_subtokens], offsets[rows] + log_counts
        else:
            with model.backbone.teacher() as base:
                rows, teacher = torch.ones(model.base_rows, dtype=torch.bool), base.logits(targets.of_teacher[asked])
        teacher = self._corrected(teacher, targets[asked], rows)
        offsets = nn.functional.pad(offsets, (0, len(outputs))).to(device)
        own = (model.lm.finish(model.products(hidden, weight, bias, outputs)) + offsets).log_softmax(1)
        nats = -own.gather(1, columns.to(device))
        drawn = nats[:, 1:].mean(1) if nats.shape[1] > 1 else nats[:, 0]
        next_token = drawn.lerp(nats[:, 0], TRUE_LABEL_SHARE)[targets.loss_mask]
        divergence = _divergence(own[asked], teacher, columns[asked, 0], targets[asked], first_subtokens)
        values, names = (
            torch.cat([next_token, divergence]),
            nn.functional.pad(targets.divergence[asked], (len(next_token), 0)),
        )
        weights = torch.cat([targets.weight[targets.loss_mask], targets.weight[asked]]).to(device)
        counted = torch.stack([weights * values, weights], 1)
        return own.new_zeros(len(LOSSES), 2).index_add(0, names.to(device), counted)

    def _corrected(self, logits: Tensor, targets: Targets, rows: Tensor) -> Tensor:
        """The teacher's logits of these rows, less what our tokenizer would not write there."""
        apart = self.log_share_apart.index_select(0, targets.previous).coalesce()
        positions, subtokens = apart.indices()
        counts = rows[subtokens] & ~targets.strict[positions]
        places = torch.stack([positions, rows.cumsum(0)[subtokens] - 1])[:, counts].to(logits.device)
        logits = logits + self.unwritable[rows].to(logits.device)
        return logits.index_put_(tuple(places), apart.values()[counts].to(logits.device), accumulate=True)

    def _sampled_rows(self, of_teacher: Tensor, labels: Tensor, unasked: int) -> tuple[Tensor, Tensor]:
        """A mask of the base's rows, and the log of how many each stands for. Likely tokens are sure to be in."""
        lm, rows = self.model.lm, self.model.base_rows
        # The sample is weighted by its chances, so rough ones will do, and bfloat16 is several times faster.
        bias = None if lm.head.bias is None else lm.head.bias.to(lm.head.weight)
        rough = lm.finish(nn.functional.linear(of_teacher.to(lm.head.weight), lm.head.weight, bias))
        uses = rough.softmax(1).sum(0).float() + unasked * self.frequencies
        chances = (ROWS_PER_EXPECTED_USE * uses + RARE_ROWS / rows).clamp(max=1)
        chances[torch.cat([labels[labels < rows], self.first_subtokens])] = 1
        taken = torch.from_numpy(np.random.default_rng(labels[:, 0].tolist()).random(rows, np.float32)) < chances
        return taken, -chances[taken].log()


def _divergence(own: Tensor, teacher: Tensor, labels: Tensor, targets: Targets, first_subtokens: Tensor) -> Tensor:
    """The base is asked only for a token's first subtoken. Among the tokens that share one, the text decides."""
    labels, first_subtokens, strict, taught = (
        each.to(own.device) for each in (labels[:, None], first_subtokens, targets.strict, targets.loss_mask)
    )
    theirs = teacher.log_softmax(1).clamp(min=_LEAST_LOG)
    kept, new = own.exp().tensor_split([teacher.shape[1]], dim=1)
    by_subtoken = (kept.index_add(1, first_subtokens, new * ~strict[:, None]) + math.exp(_LEAST_LOG)).log()
    subtokens = torch.cat([torch.arange(teacher.shape[1], device=own.device), first_subtokens])[labels]
    among_alike = (by_subtoken.gather(1, subtokens) - own.gather(1, labels))[:, 0]
    return (theirs.exp() * (theirs - by_subtoken)).sum(1) + among_alike * ~(strict | taught)


def _relative_error(own: Tensor, theirs: Tensor) -> Tensor:
    """Against the spread of the base's states, since a few of their dimensions are huge and constant."""
    spread = (theirs - theirs.median(0).values).square().sum(1)
    least = torch.maximum(spread.median(), 0.01 * theirs.square().sum(1).median())
    return (own - theirs).square().sum(1) / spread.clamp(min=least)
