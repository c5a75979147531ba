"""Makes the training examples: running text, copy tasks of it, and dialogues."""

from dataclasses import dataclass

import numpy as np

from tokext_assets.checkpoint.plan import ResizePlan
from tokext_assets.corpus.sentences import words_of
from tokext_assets.tokenizer.conversation import Conversation
from tokext_assets.tokenizer.exchanges import ChatTemplate, ServedConversation
from tokext_assets.training.dialogues import FORMS, SNIPPET_WORDS
from tokext_assets.training.token_stream import LABELS, TokenStream

DRAWN_LABELS = sum(LABELS[1:])
SWAPPED_SHARE = 0.5
_SEPARATORS = ["\n", "\n\n", " |", " -", "\n*", ";", "\n-"]
_NOT_TEXT = -1


@dataclass(frozen=True)
class LabelledExample:
    """All by position. `ids` has one more, since its first is only read."""

    ids: np.ndarray
    labels: np.ndarray
    """The next token, then others that the corpus has in its place."""
    loss_mask: np.ndarray
    """Where the next-token loss counts."""
    distillation_mask: np.ndarray
    """Where the base's view counts."""


class ExampleSampler:
    """Each follows from `turn` and the `rng` that it is given, so that a step can be made again."""

    def __init__(
        self, stream: TokenStream, plan: ResizePlan, length: int, seed: int, by_token_share: float = 0.5
    ) -> None:
        self.stream, self.plan, self.length = stream, plan, length
        self.by_token_share = by_token_share
        # `trim` alone adds no token, and then those of the text stand in.
        self._new_ids = np.random.default_rng(seed).permutation(plan.new_ids or np.unique(stream.ids))
        self._by_token = np.argsort(stream.ids, kind="stable")
        self._bounds = np.searchsorted(stream.ids[self._by_token], np.arange(len(plan.extended.tokens) + 1))
        self._separators = plan.extended.files.encode(_SEPARATORS)
        self._template = ChatTemplate(plan.text_encoder)
        self.turn = 0
        """How many tokens have been swapped in."""

    def text(self, rng: np.random.Generator, distils: bool) -> LabelledExample:
        positions = self._window(self.length, rng)
        return self._example(self.stream.ids[positions], self._predictable(positions), positions, distils, rng)

    def copy_task(self, rng: np.random.Generator, swaps: bool) -> LabelledExample:
        """Some text, then its parts again in another order. Only a model that tells the tokens apart can copy them.

        With `swaps`, half the tokens give way to each new token in turn, so that the rarest embedding is trained too.
        """
        positions = self._window(int(self.length * rng.uniform(0.35, 0.6)), rng)
        first, loss_mask = self.stream.ids[positions], self._predictable(positions)
        if swaps:
            swapped = (rng.random(len(first)) < SWAPPED_SHARE) | ~self.stream.is_text[positions]
            first[swapped] = self._new_ids.take(self.turn + rng.permutation(swapped.sum()), mode="wrap")
            self.turn += int(swapped.sum())
            loss_mask[:] = False
        parts = [(first, loss_mask, positions)]
        separator = self._separators[rng.integers(len(self._separators))]
        spans = np.split(first, np.unique(rng.integers(1, len(first), rng.integers(5))))
        for index in rng.permutation(len(spans)):
            ids = np.concatenate([separator, spans[index]]).astype(np.int64)
            cue = len(separator) + rng.integers(1, 3)
            parts.append((ids, np.arange(len(ids)) >= cue, np.full(len(ids), _NOT_TEXT)))
        rest = self._window(self.length, rng)
        parts.append((self.stream.ids[rest], np.arange(len(rest)) >= 2, rest))
        ids, loss_mask, positions = (np.concatenate(column)[: self.length] for column in zip(*parts, strict=True))
        return self._example(ids, loss_mask, positions, False, rng)

    def dialogue(self, rng: np.random.Generator) -> LabelledExample:
        """As many exchanges as fill it, so that the template's opening is paid for once."""
        turns, read, taught, quoted = list[str](), list[int](), list[bool](), list[bool]()
        while len(read) <= self.length:
            snippets = self._snippets(rng)
            prompt, reply = FORMS[rng.integers(len(FORMS))]
            turns += [prompt.format(**snippets), reply.format(**snippets)]
            exchange = ServedConversation(self._template, Conversation.alternating(*turns)).exchange(len(turns) - 1)
            if not (encoded := self._template.encode(exchange)).follows(read):
                break  # The template writes the earlier replies anew.
            unasked, of_snippets = [False] * (len(encoded.prompt) - len(read)), np.zeros_like(encoded.taught)
            for snippet in (snippet for name, snippet in snippets.items() if f"{{{name}}}" in reply):
                if (at := exchange.reply.find(snippet, exchange.given)) >= 0:
                    of_snippets |= (encoded.ends > at) & (encoded.ends <= at + len(snippet))
            taught, quoted = taught + unasked + encoded.taught.tolist(), quoted + unasked + of_snippets.tolist()
            read = encoded.prompt + encoded.reply
        ids = np.array(read[: self.length + 1])
        loss_mask, distillation_mask = (np.array(mask[1 : self.length + 1]) for mask in (quoted, taught))
        ids = np.pad(ids, (0, missing := self.length + 1 - len(ids)), constant_values=self.stream.start[-1])
        labels = np.repeat(ids[1:, None], 1 + DRAWN_LABELS, axis=1)
        return LabelledExample(ids, labels, np.pad(loss_mask, (0, missing)), np.pad(distillation_mask, (0, missing)))

    def _window(self, length: int, rng: np.random.Generator) -> np.ndarray:
        """Some are drawn by token, so that rare ones are seen in real contexts."""
        token = rng.choice(self._new_ids)
        first, end = self._bounds[token : token + 2]
        if first < end and rng.random() < self.by_token_share:
            start = self._by_token[rng.integers(first, end)] - rng.integers(1, max(2, min(length, 24)))
        else:
            start = rng.choice(self.stream.starts)
        return (start + np.arange(length)) % len(self.stream.ids)

    def _predictable(self, positions: np.ndarray) -> np.ndarray:
        """All but a first token from the middle of a document."""
        return (np.arange(len(positions)) > 0) | ~self.stream.is_text[positions - 1]

    def _example(
        self, ids: np.ndarray, loss_mask: np.ndarray, positions: np.ndarray, distils: bool, rng: np.random.Generator
    ) -> LabelledExample:
        """Labels from elsewhere in the corpus say nothing of this text, so none stands for a token that it repeats."""
        stream, (first, *others) = self.stream, self.stream.start
        loss_mask = loss_mask & (stream.is_text[positions] | (positions == _NOT_TEXT))
        if others:
            columns = zip(
                (ids, loss_mask, positions), (others, [False] * len(others), [_NOT_TEXT] * len(others)), strict=True
            )
            ids, loss_mask, positions = (np.concatenate([lead, column])[: len(column)] for column, lead in columns)
        labels = np.concatenate([ids[:, None], stream.labels(np.maximum(positions, 0), rng)[:, LABELS[0] :]], axis=1)
        repeats = ((labels[:, :, None] == ids) & np.tri(len(ids), k=-1, dtype=bool)[:, None]).any(2)
        only_true = repeats | repeats[:, :1] | np.isin(labels, stream.start) | (positions == _NOT_TEXT)[:, None]
        labels = np.where(only_true, ids[:, None], labels)
        return LabelledExample(np.concatenate([[first], ids]), labels, loss_mask, np.full(len(ids), distils))

    def _snippets(self, rng: np.random.Generator) -> dict[str, str]:
        snippets, token_bytes = {}, self.plan.extended.token_bytes
        for name, (fewest, most) in SNIPPET_WORDS.items():
            ids = self.stream.ids[self._window(8 * most, rng)]
            text = b"".join(b" " if i in self.stream.start else token_bytes[i] for i in ids).decode(errors="ignore")
            words = words_of(" ".join(self.plan.text_encoder.without_control(text).split()))
            words, taken = words[1:] or words, rng.integers(fewest, most + 1)  # The first may be half a word.
            snippet = "".join(words[:taken]).strip()
            snippets[name] = snippet.title() if name in ("name", "other") and rng.random() < 0.5 else snippet
        return snippets | {"sequel": "".join(words[taken : 2 * taken]).strip()}
