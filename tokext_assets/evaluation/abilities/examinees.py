"""The base and the arm as the tests see them: each is loaded only for an answer that is not stored yet."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tokext_assets.evaluation.abilities.attribution import nats_in_old_tokens
from tokext_assets.evaluation.abilities.generation import Prompt, Reply, reply_to
from tokext_assets.evaluation.abilities.log_probs import read_items
from tokext_assets.evaluation.abilities.probes import Item, LogProbs
from tokext_assets.evaluation.abilities.spellings import Spellings
from tokext_assets.model.devices import release_models
from tokext_assets.model.runtime import Runtime
from tokext_assets.tokenizer.bpe import Bpe
from tokext_assets.tokenizer.files import TokenizerFiles
from tokext_assets.utils.fingerprints import fingerprint

CALL_TOKENS = 256
"""The room for a call of unknown length. Two that were both cut off would seem the same."""
Remember = Callable[[str, Callable[[], Any]], Any]
"""Given a key and what finds a value: that value as JSON has it, found at most once."""


@dataclass(frozen=True)
class Model:
    key: str
    files: TokenizerFiles
    run: Callable[[], AbstractContextManager[Runtime]]


class Memory(ExitStack):
    """Holds the running models. Unless both fit, one leaves before the other is loaded."""

    def __init__(self, holds_both: bool) -> None:
        super().__init__()
        self.holds_both, self.running = holds_both, dict[str, Runtime]()
        self.dtypes: dict[str, str] = {}

    def runtime(self, model: Model) -> Runtime:
        if model.key not in self.running:
            if not self.holds_both:
                self.close()
            self.callback(self._release)
            self.running[model.key] = self.enter_context(model.run())
            self.dtypes[model.key] = self.running[model.key].dtype
        return self.running[model.key]

    def _release(self) -> None:
        self.running.clear()
        release_models()


@dataclass(frozen=True)
class Examinee:
    model: Model
    base: TokenizerFiles
    reply_tokens: int
    memory: Memory
    remember: Remember

    @cached_property
    def spellings(self) -> Spellings:
        base = Bpe(self.base)
        return Spellings(base, base if self.model.files is self.base else Bpe(self.model.files))

    def asked(self, question: Any, find: Callable[[Runtime], Any]) -> Any:
        return self.remember(fingerprint(self.model.key, question), lambda: find(self.memory.runtime(self.model)))

    @property
    def dtype(self) -> str:
        key, memory = self.model.key, self.memory
        return self.remember(
            fingerprint(key, "dtype"), lambda: memory.dtypes.get(key) or memory.runtime(self.model).dtype
        )

    def replies(self, prompts: Sequence[Prompt], seed: int | None = None) -> list[Reply]:
        """Limits are counted in the base's tokens, since the arm may write in those."""
        limits = [
            self.reply_tokens + max(map(len, self.base.encode(p.answers)), default=CALL_TOKENS if p.asked.tools else 0)
            for p in prompts
        ]
        question = "replies", [(prompt.asked.as_row(), prompt.opening) for prompt in prompts], limits, seed
        replies = (
            self.asked(question, lambda r: reply_to(r, self.spellings.own, prompts, limits, seed)) if prompts else []
        )
        return list(map(self._within, replies, limits)) if self.spellings.new_ids else replies

    def _within(self, reply: Reply, limit: int) -> Reply:
        """New tokens hold more text, which would give the arm more chances to be right, and to loop."""
        offsets = self.base.backend.encode(reply["text"], add_special_tokens=False).offsets
        return reply | {"text": reply["text"][: offsets[limit][0]], "stopped": False} if offsets[limit:] else reply

    def readings(
        self, items: Sequence[Item], expects: bool = False, of_base: Sequence[LogProbs] = ()
    ) -> list[LogProbs]:
        question = "readings", items, expects, of_base
        return self.asked(question, lambda r: read_items(r, items, self.spellings, expects, of_base)) if items else []

    def in_old_tokens(self, items: Sequence[Item]) -> list[list[float]]:
        return self.asked(("old tokens", items), lambda r: nats_in_old_tokens(r, self.base, self.spellings, items))


@contextmanager
def examinees(
    base: Model, arm: Model, reply_tokens: int, holds_both: bool, remember: Remember
) -> Iterator[tuple[Examinee, Examinee]]:
    with Memory(holds_both) as memory:
        of_base, of_arm = (Examinee(model, base.files, reply_tokens, memory, remember) for model in (base, arm))
        yield of_base, of_arm
