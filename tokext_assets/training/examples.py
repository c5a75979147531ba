"""An example as the loss sees it, and how the base's tokenizer would spell it."""

from dataclasses import dataclass, replace

import numpy as np

from tokext_assets.checkpoint.plan import ResizePlan


@dataclass(frozen=True)
class Lesson:
    ids: np.ndarray
    """One more than the masks, since the first is only read."""
    scored: np.ndarray
    """Where the text's own next token is taught."""
    taught: np.ndarray
    """Where the base's prediction is."""
    replay: bool = False
    """Whether it is in the reference language."""

    def cut(self, length: int) -> "Lesson":
        return replace(self, ids=self.ids[: length + 1], scored=self.scored[:length], taught=self.taught[:length])


class Spelling:
    """From the extended vocabulary's ids to the base's."""

    def __init__(self, plan: ResizePlan) -> None:
        self._pieces = {new: [old] for old, new in plan.kept.items()}
        self._pieces |= {new: pieces or [0] for new, pieces in zip(plan.new_ids, plan.pieces, strict=True)}

    def of(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The base's ids, and how many of them each token became."""
        pieces = [self._pieces[i] for i in ids.tolist()]
        return np.concatenate(pieces), np.array(list(map(len, pieces)))

    def for_the_base(self, lesson: Lesson) -> Lesson:
        ids, counts = self.of(lesson.ids)
        scored, taught = (np.repeat(np.pad(mask, (1, 0)), counts)[1:] for mask in (lesson.scored, lesson.taught))
        return replace(lesson, ids=ids, scored=scored, taught=taught)
