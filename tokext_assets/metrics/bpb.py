"""Bits per byte: how well a model compresses text.

Loss per token cannot compare tokenizers, since a longer token is harder to predict and there are fewer of them.
Dividing the total by the text's bytes, which no tokenizer changes, can. That holds only if every byte is paid for,
so each window starts with one prefix token and the first token of the text is scored too.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, Literal

import numpy as np
import torch
from tokenizers import Encoding

from tokext_assets.config.evaluation import Windowing
from tokext_assets.corpus.chat import Conversation, Reply, last_reply
from tokext_assets.corpus.documents import batches
from tokext_assets.errors import UserError
from tokext_assets.formats.batching import by_length
from tokext_assets.formats.causal_lm import CausalLM
from tokext_assets.formats.chat import is_chat_model, rendered_if_allowed
from tokext_assets.formats.huggingface import TokenizerFiles, prefix_id
from tokext_assets.metrics.fertility import TextDigest
from tokext_assets.metrics.windows import Window, split_at, text_cuts, token_windows
from tokext_assets.notices import progress

FORMAT_VERSION = 1
DEFAULT_STRIDE = 512


@dataclass(frozen=True)
class Protocol:
    windows: Literal["text", "tokens"]
    max_length: int
    stride: int
    batch_tokens: int
    cutters: Sequence[TokenizerFiles]
    """For text windows: the tokenizers under which a window must fit."""

    @classmethod
    def of(
        cls, settings: Windowing, compared: bool, cutters: Sequence[TokenizerFiles], contexts: Iterable[int | None]
    ) -> "Protocol":
        max_length = min([settings.max_length, *filter(None, contexts)])
        by_text = settings.windows == "text" or (settings.windows == "auto" and compared)
        stride = min(settings.stride or DEFAULT_STRIDE, max_length)
        return cls("text" if by_text else "tokens", max_length, stride, settings.batch_tokens, cutters)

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


def score_documents(
    lm: CausalLM, files: TokenizerFiles, documents: Iterable[str], protocol: Protocol, max_tokens: int = -1
) -> Scores:
    if files.size > len(lm.head.weight):
        raise UserError(
            f"{files.name} has {files.size:,} tokens but its model has {len(lm.head.weight):,} rows "
            "(row_count_mismatch). Give the new tokens rows with `tokext init-embeddings`."
        )
    scores, prefix = Scores(), prefix_id(files)
    with progress("scoring", " tokens", total=0) as bar:
        for batch in batches(map(last_reply, documents)):
            encodings = files.backend.encode_batch(batch, add_special_tokens=False)
            if max_tokens > 0:
                before = list(accumulate(map(len, encodings), initial=sum(scores.tokens)))
                batch = batch[: sum(total < max_tokens for total in before[:-1])]
            windows = list(_after_prompts(files, batch, _windows(batch, encodings, protocol, scores), protocol))
            bar.total += sum(len(window.ids) for _, window in windows)
            nats = np.zeros(len(batch))
            for group in by_length(windows, lambda item: len(item[1].ids), protocol.batch_tokens):
                owners, members = zip(*group, strict=True)
                np.add.at(nats, list(owners), window_nats(lm, prefix, members))
                bar.update(sum(len(window.ids) for window in members))
            scores.nats += nats.tolist()
            for document, encoding in zip(batch, encodings, strict=False):
                scores.digest.add(encoded := document.encode())
                scores.bytes.append(len(encoded))
                scores.tokens.append(len(encoding))
            if 0 < max_tokens <= sum(scores.tokens):
                break
    if not sum(scores.tokens):
        raise UserError("no text was scored (wrong_text_field). Check the file, text_field and skip_docs.")
    if not math.isfinite(sum(scores.nats)):
        raise UserError(f"{files.name} gives a loss that is not finite in {lm.dtype}. Try dtype=float32.")
    return scores


def _windows(
    batch: list[str], encodings: list[Encoding], protocol: Protocol, scores: Scores
) -> Iterator[tuple[int, Window]]:
    cutters = protocol.cutters if protocol.windows == "text" else ()
    by_cutter = [cutter.backend.encode_batch(batch, add_special_tokens=False) for cutter in cutters]
    for index, text in enumerate(batch):
        cuts = text_cuts(text, [_starts(cut[index]) for cut in by_cutter], protocol.max_length)
        for ids in split_at(encodings[index].ids, _starts(encodings[index]), cuts):
            scores.split_windows += bool(cutters) and len(ids) > protocol.max_length
            for window in token_windows(ids, protocol.max_length, protocol.stride):
                yield index, window


def _after_prompts(
    files: TokenizerFiles, batch: list[str], windows: Iterable[tuple[int, Window]], protocol: Protocol
) -> Iterator[tuple[int, Window]]:
    """A reply's first window gets as much of the turns before it as fits. They are read, and not scored."""
    previous = None
    for index, window in windows:
        if index != previous and isinstance(reply := batch[index], Reply):
            (prompt,) = files.encode([_prompt(files, reply.earlier_turns)])
            prompt = prompt[prompt[:1] == [prefix_id(files)] :]  # Every window starts with that anyway.
            prompt = prompt[max(0, len(prompt) + len(window.ids) - protocol.max_length) :]
            window = Window(prompt + window.ids, len(prompt))
        previous = index
        yield index, window


def _prompt(files: TokenizerFiles, turns: Conversation) -> str:
    in_template = is_chat_model(files) and rendered_if_allowed(files, turns, True)
    return in_template or "".join(f"{turn['content']}\n\n" for turn in turns)


def _starts(encoding: Encoding) -> list[int]:
    return list(accumulate((start for start, _ in encoding.offsets), max))


@torch.inference_mode()
def window_nats(lm: CausalLM, prefix: int, windows: Sequence[Window]) -> np.ndarray:
    targets = torch.full((len(windows), max(len(window.ids) for window in windows)), prefix)
    scored = torch.zeros_like(targets, dtype=torch.bool)
    for row, (ids, context) in enumerate(windows):
        targets[row, : len(ids)] = torch.tensor(ids)
        scored[row, context : len(ids)] = True
    hidden = lm.hidden(torch.nn.functional.pad(targets[:, :-1], (1, 0), value=prefix))
    states, labels = hidden[scored.to(hidden.device)], targets[scored].to(hidden.device)
    step = lm.positions_at_once
    losses = [
        torch.nn.functional.cross_entropy(lm.logits(part), wanted, reduction="none")
        for part, wanted in zip(states.split(step), labels.split(step), strict=True)
    ]
    return np.bincount(scored.nonzero()[:, 0].numpy(), torch.cat(losses).cpu().numpy(), len(windows))
