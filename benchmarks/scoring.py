"""BPB against lm-evaluation-harness (`pip install lm-eval`), and fertility against a bare encoding loop."""

import json
import math
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from transformers import PreTrainedTokenizerFast

from benchmarks.harness import base_folder, parser, read_texts, show, tokext
from tokext_assets.config.evaluation import Windowing
from tokext_assets.corpus.documents import batches
from tokext_assets.evaluation.metrics.bpb import Protocol, score_documents
from tokext_assets.evaluation.metrics.fertility import measure_fertility
from tokext_assets.model.causal_lm import CausalLM
from tokext_assets.tokenizer.opening import open_tokenizer
from tokext_assets.utils.model_files import model_folder
from tokext_assets_tests.bases import PYTHIA, SMOL


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


class Scorers:
    """Three ways to the summed nats of some documents, on one loaded model."""

    def __init__(self, name: str) -> None:
        files = open_tokenizer(name)
        self.name = name
        self.files = files.starting_with([files.token(files.special_id("eos_token"))])  # As lm-eval does.
        self.lm = CausalLM.load(model_folder(name), Windowing(), False)

    def ours(self, texts: list[str]) -> float:
        return sum(score_documents(self.lm, self.files, texts, Protocol.of(Windowing(), False, [], [])).nats)

    def harness(self, texts: list[str], batch_size: int) -> float:
        tokenizer = PreTrainedTokenizerFast.from_pretrained(self.name)
        model = HFLM(self.lm.model, tokenizer=tokenizer, batch_size=batch_size, max_length=2048)
        requests = [Instance("loglikelihood_rolling", {}, (text,), 0) for text in texts]
        return -sum(model.loglikelihood_rolling(requests, disable_tqdm=True))

    @torch.inference_mode()
    def one_at_a_time(self, texts: list[str]) -> float:
        inputs = (torch.tensor([self.files.start_ids + ids]) for ids in self.files.encode(texts))
        return sum(float(self.lm.model(ids, labels=ids).loss) * (ids.shape[1] - 1) for ids in inputs)


def agreement(corpora: Path) -> None:
    rows = []
    for name, language in ((SMOL, "hindi"), (PYTHIA, "vietnamese")):
        texts = [line for source in (language, "english") for line in read_texts(corpora / source / "ntrex.txt")[:10]]
        scorers, scale = Scorers(name), sum(len(text.encode()) for text in texts) * math.log(2)
        ours, theirs = scorers.ours(texts) / scale, scorers.harness(texts, 1) / scale
        rows.append(
            {
                "model": name,
                "tokext": f"{ours:.6f}",
                "harness": f"{theirs:.6f}",
                "difference": f"{abs(ours / theirs - 1):.5%}",
            }
        )
    show(rows)


def bpb_speed(corpora: Path) -> None:
    texts = [text[:600] for text in read_texts(corpora / "english/heldout.jsonl.gz")[:100]]
    texts += read_texts(corpora / "vietnamese/ntrex.txt")[:100]
    scorers = Scorers(PYTHIA)
    ways = {"tokext": scorers.ours, "one document at a time": scorers.one_at_a_time}
    ways |= {f"harness, batch {size}": partial(scorers.harness, batch_size=size) for size in (1, 4, 16)}
    seconds = {name: timed(partial(way, texts))[0] for name, way in ways.items()}
    show(
        [
            {"200 documents": name, "seconds": f"{s:.1f}", "against tokext": f"{s / seconds['tokext']:.2f}"}
            for name, s in seconds.items()
        ]
    )


def fertility_speed(corpora: Path, work: Path) -> None:
    folder = base_folder("tekken", work)
    files, texts = open_tokenizer(folder), read_texts(corpora / "hindi/train.jsonl.gz")

    def bare() -> int:
        return sum(
            len(e) for batch in batches(texts) for e in files.backend.encode_batch_fast(batch, add_special_tokens=False)
        )

    rounds = [(timed(bare)[0], timed(lambda: measure_fertility(files, texts, "text"))[0]) for _ in range(4)]
    loop, ours = map(min, zip(*rounds, strict=True))
    peaks = []
    for times in (1, 4):
        (work / "repeated.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts * times))
        peaks.append(tokext("evaluate", tokenizer=folder, corpus__path=work / "repeated.jsonl").peak_gb)
    memory = f"{peaks[0]:.2f} GB, {peaks[1]:.2f} GB"
    show(
        [
            {
                "bare loop": f"{loop:.2f} s",
                "fertility": f"{ours:.2f} s",
                "speed": f"{loop / ours:.2f}",
                "peak at 1x, 4x": memory,
            }
        ]
    )


def main() -> None:
    arguments = parser(__doc__).parse_args()
    agreement(arguments.corpora)
    bpb_speed(arguments.corpora)
    fertility_speed(arguments.corpora, arguments.work)


if __name__ == "__main__":
    main()
