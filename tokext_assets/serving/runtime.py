"""A GGUF in llama.cpp's server, as evaluation sees a model.

The server gives no probabilities for a text that it reads. It does give its last hidden states, so the file's own
output head is applied to those here, once that is shown to give what the server predicts.
"""

from collections.abc import Iterator, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
from torch import Tensor

from tokext_assets.model.generation import CannotGenerateError
from tokext_assets.model.runtime import Scored
from tokext_assets.serving.engines import NO_CHAT, Server, llama_server
from tokext_assets.tokenizer.files import TokenizerFiles
from tokext_assets.utils.errors import UserError, first_line
from tokext_assets.utils.system import CORES

CACHE_TOKENS, MOST_SLOTS = 49_152, 32
MOST_SCORED_TOKENS = 4096
"""The server takes such a text in one pass, with logits for all of it."""
LIKELIEST, MOST_ERROR = 20, 0.1


@dataclass(frozen=True)
class GgufFile:
    path: Path

    @cached_property
    def _reader(self) -> Any:
        try:
            return gguf.GGUFReader(self.path)
        except (OSError, ValueError, IndexError) as error:
            raise UserError(f"{self.path} cannot be read as a GGUF: {first_line(error)}. Copy it again.") from error

    def field(self, name: str) -> Any:
        """`{}` stands for the architecture."""
        key = name.format(self.field("general.architecture")) if "{}" in name else name
        return found.contents() if (found := self._reader.get_field(key)) else None

    @property
    def type(self) -> str:
        """As `llama-quantize` names it."""
        return gguf.LlamaFileType(self.field("general.file_type")).name.partition("_")[2]

    def tensor(self, name: str) -> Tensor | None:
        found = next((each for each in self._reader.tensors if each.name == name), None)
        return found and torch.from_numpy(np.array(gguf.dequantize(found.data, found.tensor_type), np.float32))


@dataclass(frozen=True)
class InLlamaCpp:
    server: Server
    slots: int
    files: TokenizerFiles
    dtype: str
    context_length: int
    stops: Set[int]
    head: Tensor
    bias: Tensor | None
    softcap: float | None
    scale: float = 1

    def generate(
        self, prompts: Sequence[list[int]], limits: Sequence[int], stops: Set[int], seed: int | None = None
    ) -> list[list[int]]:
        # It stops on strings. Each token that holds one of these is among the stops too, and is cut at below.
        strings = [text for i in stops - self.stops if len(text := self.files.decode([i])) == 1]

        def reply(number: int) -> list[int]:
            limit = min(limits[number], self.context_length - len(prompts[number]))
            ids, has_ended = self.server.complete(
                prompts[number], limit, strings, None if seed is None else seed + number
            )
            if has_ended and stops.isdisjoint(ids):  # It knows more tokens that end a turn than a checkpoint names.
                ids = [*ids[:-1], min(self.stops)]
            return ids[: next((at + 1 for at, token in enumerate(ids) if token in stops), limit)]

        pool = ThreadPoolExecutor(self.slots)
        try:
            return list(pool.map(reply, range(len(prompts))))
        finally:  # After an interrupt, the requests under way end only when the server is stopped.
            pool.shutdown(wait=False, cancel_futures=True)

    def log_probabilities(self, texts: Sequence[Scored]) -> Iterator[tuple[int, Tensor]]:
        if max((len(ids) for ids, _ in texts), default=0) > MOST_SCORED_TOKENS:
            raise CannotGenerateError(f"llama.cpp is given no text of over {MOST_SCORED_TOKENS:,} tokens to score")
        for start in range(0, len(texts), self.slots):
            some = texts[start : start + self.slots]
            for at, states in enumerate(self.server.hidden_states([ids[:-1] for ids, _ in some])):
                yield start + at, self.of_states(torch.tensor(states)[some[at][1] - 1 :])

    def of_states(self, states: Tensor) -> Tensor:
        logits = self.scale * torch.nn.functional.linear(states, self.head, self.bias)
        return (torch.tanh(logits / self.softcap) * self.softcap if self.softcap else logits).log_softmax(-1)


@contextmanager
def in_llama_cpp(file: GgufFile, files: TokenizerFiles, context: int, gpus: Sequence[str]) -> Iterator[InLlamaCpp]:
    """`context` is the longest prompt with its reply."""
    slots, batch = max(1, min(MOST_SLOTS, CACHE_TOKENS // context)), str(min(context, MOST_SCORED_TOKENS))
    options = [*NO_CHAT, "--embeddings", "--pooling", "none", "--batch-size", batch, "--ubatch-size", batch]
    named = [files.special_id("eos_token"), *(file.field(f"tokenizer.ggml.{role}_token_id") for role in ("eos", "eot"))]
    head = own if (own := file.tensor("output.weight")) is not None else file.tensor("token_embd.weight")
    assert head is not None
    with llama_server(file.path, slots * (context + 1), CORES, gpus, options, slots) as server:
        parts = head, file.tensor("output.bias"), file.field("{}.final_logit_softcapping")
        model = InLlamaCpp(server, slots, files, file.type, context, {i for i in named if i is not None}, *parts)
        if (eos := named[0]) is not None and not server.stops_at(eos):
            raise UserError(
                f"llama.cpp writes on after {files.token(eos)} in {file.path}. Export it with --format gguf."
            )
        yield _with_its_scale(model, file)


def _with_its_scale(model: InLlamaCpp, file: GgufFile) -> InLlamaCpp:
    """Granite divides its logits by the file's `logit_scale`, and Cohere multiplies them."""
    ids, given = model.files.backend.encode("Once upon a time").ids, file.field("{}.logit_scale") or 1
    theirs, last = model.server.next_token(ids, LIKELIEST), torch.tensor(model.server.hidden_states([ids])[0][-1])
    theirs = {i: value for i, value in theirs.items() if value is not None and value > -30}

    def error(candidate: InLlamaCpp) -> float:
        return float((candidate.of_states(last)[list(theirs)] - torch.tensor(list(theirs.values()))).abs().mean())

    best = min((replace(model, scale=scale) for scale in (1, given, 1 / given)), key=error)
    if not error(best) <= MOST_ERROR:
        raise UserError(
            f"llama.cpp changes the logits of {file.path} in a way that tokext does not know, so it cannot judge "
            "this GGUF. Judge the checkpoint, or export it unquantised."
        )
    return best
