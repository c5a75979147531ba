"""An example as the loss sees it, and how the base's tokenizer would spell it."""

from dataclasses import dataclass, replace

import numpy as np

from tokext_assets.checkpoint.plan import ResizePlan


@dataclass(frozen=True)
class Example:
    ids: np.ndarray
    """One more than the masks, since the first is only read."""
    loss_mask: np.ndarray
    """Where the text's own next token is taught."""
    distillation_mask: np.ndarray
    """Where the base's prediction is."""
    replay: bool = False
    """Whether it is in the reference language."""

    def cut(self, length: int) -> "Example":
        return replace(
            self,
            ids=self.ids[: length + 1],
            loss_mask=self.loss_mask[:length],
            distillation_mask=self.distillation_mask[:length],
        )


class Spelling:
    """From the extended vocabulary's ids to the base's."""

    def __init__(self, plan: ResizePlan) -> None:
        self._subtokens = {new: [old] for old, new in plan.kept.items()}
        self._subtokens |= {new: subtokens or [0] for new, subtokens in zip(plan.new_ids, plan.subtokens, strict=True)}

    def of(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The base's ids, and how many of them each token became."""
        subtokens = [self._subtokens[i] for i in ids.tolist()]
        return np.concatenate(subtokens), np.array(list(map(len, subtokens)))

    def for_the_base(self, example: Example) -> Example:
        ids, counts = self.of(example.ids)
        loss_mask, distillation_mask = (
            np.repeat(np.pad(mask, (1, 0)), counts)[1:] for mask in (example.loss_mask, example.distillation_mask)
        )
        return replace(example, ids=ids, loss_mask=loss_mask, distillation_mask=distillation_mask)
