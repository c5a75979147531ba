"""Bits per byte: how well a model compresses text.

Loss per token cannot compare tokenizers, since a longer token is harder to predict and there are fewer of them.
Dividing the total by the text's bytes, which no tokenizer changes, can. That holds only if every byte is paid for,
so each window starts as the model's texts do (`model/text_start.py`), and the text's first token is scored too.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, Literal

import numpy as np
import torch

from tokext_assets.config.evaluation import Windowing
from tokext_assets.corpus.chat import Chat, Reply, last_reply
from tokext_assets.corpus.documents import batches
from tokext_assets.evaluation.metrics.fertility import TextDigest
from tokext_assets.evaluation.metrics.windows import Window, split_at, text_cuts, token_windows
from tokext_assets.model.batching import by_length
from tokext_assets.model.causal_lm import CausalLM
from tokext_assets.model.checkpoint import Checkpoint
from tokext_assets.tokenizer.exchanges import ChatTemplate
from tokext_assets.tokenizer.files import TokenizerFiles
from tokext_assets.tokenizer.fitting import UnfitError
from tokext_assets.tokenizer.plain_text import Encoded, TextEncoder
from tokext_assets.tokenizer.thoughts import split_thought
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.notices import progress

FORMAT_VERSION = 1
DEFAULT_STRIDE = 512


@dataclass(frozen=True)
class Protocol:
    windows: Literal["text", "tokens"]
    max_length: int
    stride: int
    batch_tokens: int
    tokenizers: Sequence[TokenizerFiles]
    """For text windows: the tokenizers under which a window must fit."""

    @classmethod
    def fitting(cls, settings: Windowing, compared: bool, models: Sequence[Checkpoint]) -> "Protocol":
        return cls.of(settings, compared, [m.tokenizer for m in models], [m.context_length for m in models])

    @classmethod
    def of(
        cls, settings: Windowing, compared: bool, tokenizers: Sequence[TokenizerFiles], contexts: Iterable[int | None]
    ) -> "Protocol":
        # GLM starts a text with two tokens.
        extra = max((len(files.added_before_text[1:]) for files in tokenizers), default=0)
        max_length = min([settings.max_length, *(context - extra for context in contexts if context)])
        by_text = settings.windows == "text" or (settings.windows == "auto" and compared)
        stride = min(settings.stride or DEFAULT_STRIDE, max_length)
        return cls("text" if by_text else "tokens", max_length, stride, settings.batch_tokens, tokenizers)

    def describe(self) -> dict[str, Any]:
        return {"windows": self.windows, "max_length": self.max_length, "stride": self.stride}


@dataclass
class Scores:
    """By document."""

    nats: list[float] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)
    bytes: list[int] = field(default_factory=list)
    digest: TextDigest = field(default_factory=TextDigest)
    split_windows: int = 0
    """Text windows that were too long for this tokenizer, and were cut again."""

    def summary(self) -> dict[str, Any]:
        loss = sum(self.nats) / sum(self.tokens)
        return {
            "loss": loss,
            "perplexity": math.exp(loss) if loss < 700 else None,
            "bpb": sum(self.nats) / (sum(self.bytes) * math.log(2)),
            "num_tokens": sum(self.tokens),
            "num_bytes": sum(self.bytes),
            "num_docs": len(self.nats),
            "split_windows": self.split_windows,
            "text_fingerprint": str(self.digest),
            "documents": {"nats": self.nats, "tokens": self.tokens, "bytes": self.bytes},
        }


@dataclass(frozen=True)
class Scorer:
    """A loaded model, with the tokens that start its texts."""

    lm: CausalLM
    files: TokenizerFiles
    protocol: Protocol

    def summary(self, documents: Iterable[str], max_tokens: int = -1) -> dict[str, Any]:
        scores = score_documents(self.lm, self.files, documents, self.protocol, max_tokens)
        return scores.summary() | {"text_start": "".join(self.files.text_start)}


def score_documents(
    lm: CausalLM, files: TokenizerFiles, documents: Iterable[str], protocol: Protocol, max_tokens: int = -1
) -> Scores:
    if files.size > len(lm.head.weight):
        raise UserError(
            f"{files.name} has {files.size:,} tokens but its model has {len(lm.head.weight):,} embeddings "
            "(row_count_mismatch). Give the new tokens embeddings with `tokext init-embeddings`."
        )
    scores, encoder = Scores(), TextEncoder(files)
    tokenizers = list(map(TextEncoder, protocol.tokenizers)) if protocol.windows == "text" else []
    with progress("scoring", " tokens", total=0) as bar:
        for batch in batches(map(last_reply, documents)):
            encodings = _encoded(encoder, batch)
            if max_tokens > 0:
                before = list(accumulate((len(each.ids) for each in encodings), initial=sum(scores.tokens)))
                batch = batch[: sum(total < max_tokens for total in before[:-1])]
            windows = list(_started(encoder, batch, _windows(batch, encodings, tokenizers, protocol, scores), protocol))
            bar.total += sum(len(window.ids) for _, window in windows)
            nats = np.zeros(len(batch))
            for group in by_length(windows, lambda item: len(item[1].ids), protocol.batch_tokens):
                owners, members = zip(*group, strict=True)
                np.add.at(nats, list(owners), window_nats(lm, members))
                bar.update(sum(len(window.ids) for window in members))
            scores.nats += nats.tolist()
            for document, encoding in zip(batch, encodings, strict=False):
                scores.digest.add(encoded := document.encode())
                scores.bytes.append(len(encoded))
                scores.tokens.append(len(encoding.ids))
            if 0 < max_tokens <= sum(scores.tokens):
                break
    if not sum(scores.tokens):
        raise UserError("no text was scored (wrong_text_field). Check the file, text_field and skip_docs.")
    if not math.isfinite(sum(scores.nats)):
        raise UserError(f"{files.name} gives a loss that is not finite in {lm.dtype}. Try dtype=float32.")
    return scores


def _windows(
    batch: list[str], encodings: list[Encoded], tokenizers: list[TextEncoder], protocol: Protocol, scores: Scores
) -> Iterator[tuple[int, Window]]:
    by_tokenizer = [_encoded(each, batch) for each in tokenizers]
    for index, text in enumerate(batch):
        cuts = text_cuts(text, [_starts(cut[index]) for cut in by_tokenizer], protocol.max_length)
        for ids in split_at(encodings[index].ids, _starts(encodings[index]), cuts):
            scores.split_windows += bool(tokenizers) and len(ids) > protocol.max_length
            for window in token_windows(ids, protocol.max_length, protocol.stride):
                yield index, window


def _encoded(encoder: TextEncoder, texts: list[str]) -> list[Encoded]:
    return encoder.with_offsets(list(map(encoder.as_text, texts)))


def _started(
    encoder: TextEncoder, batch: list[str], windows: Iterable[tuple[int, Window]], protocol: Protocol
) -> Iterator[tuple[int, Window]]:
    """Each with what is read before it. A reply's first one gets as much of the turns before it as fits."""
    previous, start, template = None, encoder.files.start_ids, ChatTemplate(encoder)
    for index, window in windows:
        before = start
        if index != previous and isinstance(reply := batch[index], Reply):
            prompt, is_templated = _prompt(template, reply)
            room = protocol.max_length - len(window.ids)
            # A template starts a conversation in its own way, with a BOS or without.
            fits = is_templated and len(prompt) <= room + 1
            before = prompt if fits else start + prompt[max(0, len(prompt) - room) :]
        previous = index
        yield index, Window(before + window.ids, len(before) + window.context)


def _prompt(template: ChatTemplate, reply: Reply) -> tuple[list[int], bool]:
    """All that is before the reply's text, its thought too; with whether that is in the chat template."""
    encoder, turns = template.encoder, reply.asked.turns
    with suppress(UnfitError):
        served = template.serve(reply.asked)
        exchange = served.exchange(len(served.conversation.turns) - 1)
        encoded, start = template.encode(exchange), exchange.reply.rfind(split_thought(turns[-1]["content"])[1].strip())
        return encoded.prompt + encoded.reply[: np.count_nonzero(encoded.ends <= start)], True
    return encoder.encode_text([f"{Chat.of(reply.asked.with_turns(turns[:-1]))}\n\n"])[0], False


def _starts(encoding: Encoded) -> list[int]:
    return list(accumulate((start for start, _ in encoding.offsets), max))


@torch.inference_mode()
def window_nats(lm: CausalLM, windows: Sequence[Window]) -> np.ndarray:
    """Each window has at least one token of context."""
    tokens = torch.zeros((len(windows), max(len(window.ids) for window in windows)), dtype=torch.long)
    scored = torch.zeros_like(tokens[:, 1:], dtype=torch.bool)
    for row, (ids, context) in enumerate(windows):
        tokens[row, : len(ids)] = torch.tensor(ids)
        scored[row, context - 1 : len(ids) - 1] = True
    hidden = lm.hidden(tokens[:, :-1])
    states, labels = hidden[scored.to(hidden.device)], tokens[:, 1:][scored].to(hidden.device)
    step = lm.positions_at_once
    losses = [
        torch.nn.functional.cross_entropy(lm.logits(part), wanted, reduction="none")
        for part, wanted in zip(states.split(step), labels.split(step), strict=True)
    ]
    return np.bincount(scored.nonzero()[:, 0].numpy(), torch.cat(losses).cpu().numpy(), len(windows))
