"""What is timed: a server that speaks OpenAI's protocol, llama.cpp's among them, or Transformers in this process."""

import os
import secrets
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import orjson
import psutil
import requests

from tokext_assets.config.serving import KEY_VARIABLE
from tokext_assets.serving import programs
from tokext_assets.tokenizer.files import TokenizerFiles
from tokext_assets.utils.errors import UserError, first_line, listed, redacted

SAMPLING = {"temperature": 1.0, "top_k": 200, "top_p": 1.0}
"""A greedy model loops, and a loop's characters a token are not the language's."""
OF_LLAMA_CPP = {
    "cache_prompt": False,
    "min_p": 0.0,
    "return_tokens": True,
    # Its default parser fails the whole request if the model writes a broken character. This one reads nothing.
    "chat_parser": '{"parsers": [{"type": "epsilon"}], "rules": {}, "root": 0}',
}
CONNECT_SECONDS, ANSWER_SECONDS, LOADING_SECONDS = 10, 1800, 1800
_FORCED = 1e4
NO_CHAT = ("--no-jinja", "--chat-template", "chatml")
"""Timing needs no template, and the server would refuse to start on one that it cannot parse."""


@dataclass(frozen=True)
class Written:
    text: str
    tokens: int
    ids: list[int] | None
    """Not every server tells. The text is then encoded again, which flatters the new tokens' share a little."""


class Engine(Protocol):
    def write(self, prompt: str, tokens: int, seed: int) -> Written:
        """Exactly that many tokens, with nothing kept from an earlier prompt."""

    def ids(self, texts: Sequence[str]) -> list[list[int]]: ...
    def memory_bytes(self) -> int | None: ...


@dataclass
class Server:
    url: str
    name: str | None = None
    key: str | None = field(default=None, repr=False)
    process: psutil.Process | None = None
    """Of a server that tokext started."""

    def __post_init__(self) -> None:
        self.url, self.session = self.url.rstrip("/").removesuffix("/v1"), requests.Session()
        self.session.mount("http://", requests.adapters.HTTPAdapter(pool_maxsize=64))
        self.session.trust_env = not self.process  # A proxy cannot reach our loopback address.
        self.session.headers.update({"Authorization": f"Bearer {self.key}"} if self.key else {})

    @classmethod
    def at(cls, url: str, name: str | None, setting: str) -> "Server":
        server = cls(url, name, os.environ.get(KEY_VARIABLE, "").strip() or None)
        names = server._ask("v1/models", None, lambda answer: [model["id"] for model in answer["data"]])
        if name not in names and (name or len(names) != 1):
            raise UserError(f"{redacted(url)} serves {listed(names) or 'no model'}. Set serving.{setting} to one.")
        server.name = name or names[0]
        return server

    def write(self, prompt: str, tokens: int, seed: int) -> Written:
        request: dict[str, Any] = {"model": self.name, "prompt": prompt, "max_tokens": tokens, "seed": seed}
        of_vllm = {"cache_salt": secrets.token_hex(16), "return_token_ids": True}
        request |= {"ignore_eos": True, **SAMPLING, **of_vllm, **OF_LLAMA_CPP}
        if self.process:  # Only its own path tells the ids.
            return self._ask("completion", request, lambda a: Written(a["content"], a["tokens_predicted"], a["tokens"]))

        def read(answer: dict[str, Any]) -> Written:
            choice = answer["choices"][0]
            return Written(str(choice["text"]), int(answer["usage"]["completion_tokens"]), choice.get("token_ids"))

        return self._ask("v1/completions", request, read)

    def ids(self, texts: Sequence[str]) -> list[list[int]]:
        """vLLM and llama.cpp both have this path, and each passes over the other's keys."""
        options = {"model": self.name, "add_special_tokens": False, "add_special": False}
        return [
            self._ask("tokenize", options | {"prompt": t, "content": t}, lambda a: list(a["tokens"])) for t in texts
        ]

    def memory_bytes(self) -> int | None:
        return self.process.memory_info().rss if self.process else None

    def next_token(self, ids: Sequence[int], likeliest: int) -> dict[int, float]:
        """Of llama.cpp alone: the log-probabilities of the likeliest ids."""
        request = OF_LLAMA_CPP | {"prompt": list(ids), "n_predict": 1, "n_probs": likeliest, "cache_prompt": True}
        # It reports nothing for a token that is part of a character, so it is made to write a whole one.
        request |= {"logit_bias": [[self._plain_id, _FORCED]], "temperature": 0}

        def read(answer: dict[str, Any]) -> dict[int, float]:
            return {each["id"]: each["logprob"] for each in answer["completion_probabilities"][0]["top_logprobs"]}

        return self._ask("completion", request, read)

    def complete(self, ids: list[int], limit: int, stops: list[str], seed: int | None) -> tuple[list[int], bool]:
        """Of llama.cpp alone: the ids that it writes, and whether it ended its turn. With no seed it is greedy."""
        sampling = {"samplers": ["top_k"], "top_k": 1} if seed is None else SAMPLING | {"seed": seed}
        request = OF_LLAMA_CPP | sampling | {"prompt": ids, "n_predict": limit, "stop": stops, "cache_prompt": True}
        return self._ask("completion", request, lambda answer: (answer["tokens"], answer["stop_type"] == "eos"))

    def hidden_states(self, texts: list[list[int]]) -> list[list[list[float]]]:
        """Of llama.cpp alone, with `--embeddings --pooling none`: what its head is given, for each token of each."""

        def read(answer: list[dict[str, Any]]) -> list[list[list[float]]]:
            return [each["embedding"] for each in sorted(answer, key=lambda each: each["index"])]

        return self._ask("embedding", {"content": texts, "embd_normalize": -1}, read)

    def stops_at(self, token_id: int) -> bool:
        """Of llama.cpp alone."""
        request = OF_LLAMA_CPP | {
            "prompt": [self._plain_id],
            "n_predict": 2,
            "logit_bias": [[token_id, _FORCED]],
            "temperature": 0,
        }
        return self._ask("completion", request, lambda answer: answer["stop_type"] == "eos")

    @cached_property
    def _plain_id(self) -> int:
        return self.ids(["a"])[0][-1]

    def _without_key(self, text: str) -> str:
        return redacted(text.replace(self.key, "***") if self.key else text)

    def _ask(self, path: str, body: dict[str, Any] | None, read: Any) -> Any:
        where, timeout = redacted(url := f"{self.url}/{path}"), (CONNECT_SECONDS, ANSWER_SECONDS)
        try:
            answer = self.session.request("POST" if body else "GET", url, json=body, timeout=timeout)
        except requests.RequestException as error:
            raise UserError(
                f"{where} does not answer: {self._without_key(first_line(error))}. Check that the server runs there."
            ) from None
        if not answer.ok:
            remedies = {
                **dict.fromkeys((401, 403), f"Set {KEY_VARIABLE} to its key."),
                404: "tokext needs that path, as vLLM and llama.cpp have.",
            }
            remedy = remedies.get(answer.status_code, "See the server's log.")
            # A server that refuses a key may quote it, whole or in part, and this message is stored.
            said = "" if answer.status_code in (401, 403, 407) else f": {self._without_key(answer.text)[:300]!r}"
            raise UserError(f"{where} answers {answer.status_code}{said}. {remedy}")
        try:
            return read(orjson.loads(answer.content))
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise UserError(
                f"{where} does not answer as an OpenAI-compatible server does. Check the address."
            ) from error


@contextmanager
def llama_server(
    model: Path, context: int, threads: int, gpus: Sequence[str], options: Sequence[str] = NO_CHAT, slots: int = 1
) -> Iterator[Server]:
    """On the loopback address, with a key of its own. `gpus` are UUIDs."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port, key = free.getsockname()[1], secrets.token_hex(16)
    command = [programs.program(programs.SERVER), "-m", str(model), "--host", "127.0.0.1", "--port", str(port)]
    command += [
        "--offline",
        "--ctx-size",
        str(context),
        "--parallel",
        str(slots),
        "--cache-ram",
        "0",
        "--threads",
        str(threads),
    ]
    command += options
    variables = {"LLAMA_API_KEY": key, "CUDA_VISIBLE_DEVICES": ",".join(f"GPU-{uuid}" for uuid in gpus)}
    with tempfile.TemporaryFile() as output:
        environment = programs.environment(variables)
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=environment,
            preexec_fn=programs.die_with_parent,
        )
        try:
            server = Server(f"http://127.0.0.1:{port}", None, key, psutil.Process(process.pid))
            deadline = time.monotonic() + LOADING_SECONDS
            while not _is_up(server):
                if process.poll() is not None or time.monotonic() > deadline:
                    output.seek(0)
                    raise UserError(
                        f"{programs.SERVER} cannot load the model: {programs.last_lines(output.read())}. Update "
                        "llama.cpp, or serve with Transformers or vLLM (serving.engine=transformers)."
                    )
                time.sleep(0.05)
            yield server
        finally:
            process.kill()
            process.wait()


def _is_up(server: Server) -> bool:
    with suppress(requests.RequestException):
        return server.session.get(f"{server.url}/health", timeout=CONNECT_SECONDS).ok
    return False


@dataclass(frozen=True)
class InProcess:
    lm: Any
    files: TokenizerFiles

    def write(self, prompt: str, tokens: int, seed: int) -> Written:
        import torch

        device = self.lm.model.get_input_embeddings().weight.device
        ids = torch.tensor([self.files.backend.encode(prompt).ids], device=device)
        options = {"min_new_tokens": tokens, "max_new_tokens": tokens, "do_sample": True, "pad_token_id": 0}
        with torch.random.fork_rng():
            torch.manual_seed(seed)
            output = self.lm.model.generate(input_ids=ids, attention_mask=torch.ones_like(ids), **options, **SAMPLING)
        written = output[0, ids.shape[1] :].tolist()
        return Written(self.files.decode(written), len(written), written)

    def ids(self, texts: Sequence[str]) -> list[list[int]]:
        return self.files.encode(list(texts))

    def memory_bytes(self) -> int:
        """Both models share this process, so only their weights can be told apart."""
        return self.lm.model.get_memory_footprint()
