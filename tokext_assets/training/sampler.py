"""Makes the training examples: running text, copy tasks of it, and dialogues."""

from dataclasses import replace

import numpy as np

from tokext_assets.checkpoint.plan import ResizePlan
from tokext_assets.corpus.sentences import words_of
from tokext_assets.tokenizer.conversation import Conversation
from tokext_assets.tokenizer.exchanges import ChatTemplate, EncodedExchange, ServedConversation
from tokext_assets.training.chat import examples_of
from tokext_assets.training.dialogues import FORMS, SNIPPET_WORDS
from tokext_assets.training.examples import Example
from tokext_assets.training.token_stream import LABELS, TokenStream

DRAWN_LABELS = sum(LABELS[1:])
SWAPPED_SHARE = 0.24
"""Of an example: about half of the text that is then copied."""
_SEPARATORS = ["\n", "\n\n", " |", " -", "\n*", ";", "\n-"]
_NOT_TEXT = -1


class ExampleSampler:
    """Each follows from its arguments alone, so that a step can be made again. The base may be asked about all running
    text, and about what a reply does not quote."""

    def __init__(
        self, stream: TokenStream, plan: ResizePlan, length: int, seed: int, by_token_share: float, draws_labels: bool
    ) -> None:
        self.stream, self.plan, self.length = stream, plan, length
        self.by_token_share, self.draws_labels = by_token_share, draws_labels
        # `trim` alone adds no token, and then those of the text stand in.
        self._new_ids = np.random.default_rng(seed).permutation(plan.new_ids or np.unique(stream.ids))
        self._by_token = np.argsort(stream.ids, kind="stable")
        self._bounds = np.searchsorted(stream.ids[self._by_token], np.arange(len(plan.extended.tokens) + 1))
        self._separators = plan.extended.files.encode(_SEPARATORS)
        self._template = ChatTemplate(plan.text_encoder)

    def text(self, rng: np.random.Generator) -> Example:
        positions = self._window(self.length, rng)
        return self._example(self.stream.ids[positions], self._predictable(positions), positions, rng)

    def copy_task(self, rng: np.random.Generator, turn: int | None) -> Example:
        """Some text, then its parts again in another order. Only a model that tells the tokens apart can copy them.

        With a `turn`, some tokens give way to the new tokens whose turn it is, so that the rarest is trained too.
        """
        positions = self._window(int(self.length * rng.uniform(0.35, 0.6)), rng)
        first, loss_mask = self.stream.ids[positions], self._predictable(positions)
        if turn is not None:
            count = int(SWAPPED_SHARE * self.length)
            swapped = rng.permutation(len(first))[:count]
            swapped = np.concatenate([swapped, np.setdiff1d(np.flatnonzero(~self.stream.is_text[positions]), swapped)])
            first[swapped] = self._new_ids.take(turn * count + np.arange(len(swapped)), mode="wrap")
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
        return self._example(ids, loss_mask, positions, rng)

    def dialogue(self, rng: np.random.Generator) -> Example:
        """As many exchanges as fill it, so that the template's opening is paid for once."""
        turns, read, whole, quoted = list[str](), list[int](), list[EncodedExchange](), list[EncodedExchange]()
        while len(read) <= self.length:
            snippets = self._snippets(rng)
            prompt, reply = FORMS[rng.integers(len(FORMS))]
            turns += [prompt.format(**snippets), reply.format(**snippets)]
            exchange = ServedConversation(self._template, Conversation.alternating(*turns)).exchange(len(turns) - 1)
            if not (encoded := self._template.encode(exchange)).follows(read):
                break  # The template writes the earlier replies anew.
            of_snippets = np.zeros_like(encoded.taught)
            for snippet in (snippet for name, snippet in snippets.items() if f"{{{name}}}" in reply):
                if (at := exchange.reply.find(snippet, exchange.given)) >= 0:
                    of_snippets |= (encoded.ends > at) & (encoded.ends <= at + len(snippet))
            whole.append(encoded)
            quoted.append(encoded._replace(taught=of_snippets))
            read = encoded.prompt + encoded.reply
        (replies,), (made,) = (examples_of(each, own=True) for each in (whole, quoted))
        made = replace(made, distillation_mask=replies.loss_mask & ~made.loss_mask)
        made = made.cut(1 + np.flatnonzero(replies.loss_mask[: self.length]).max(initial=0))
        return replace(made, drawn_labels=np.repeat(made.ids[1:, None], DRAWN_LABELS, 1) if self.draws_labels else None)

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
        self, ids: np.ndarray, loss_mask: np.ndarray, positions: np.ndarray, rng: np.random.Generator
    ) -> Example:
        stream, (first, *others) = self.stream, self.stream.start
        loss_mask = loss_mask & (stream.is_text[positions] | (positions == _NOT_TEXT))
        if others:
            columns = zip(
                (ids, loss_mask, positions), (others, [False] * len(others), [_NOT_TEXT] * len(others)), strict=True
            )
            ids, loss_mask, positions = (np.concatenate([lead, column])[: len(column)] for column, lead in columns)
        labels = self._drawn_labels(ids, positions, rng) if self.draws_labels else None
        return Example(np.concatenate([[first], ids]), loss_mask, loss_mask & (positions != _NOT_TEXT), False, labels)

    def _drawn_labels(self, ids: np.ndarray, positions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Labels from elsewhere in the corpus say nothing of this text, so none stands for a token that it repeats."""
        labels = self.stream.labels(np.maximum(positions, 0), rng)[:, LABELS[0] :]
        seen, first_at = np.unique(ids, return_index=True)

        def repeats(tokens: np.ndarray) -> np.ndarray:
            at = np.searchsorted(seen, tokens).clip(max=len(seen) - 1)
            return (seen[at] == tokens) & (first_at[at] < np.arange(len(ids))[:, None])

        only_true = repeats(labels) | repeats(ids[:, None]) | np.isin(labels, self.stream.start)
        return np.where(only_true | (positions == _NOT_TEXT)[:, None], ids[:, None], labels)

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
