"""Judges four models against Granite on Arabic, under the default tests. One is as good as the base; three are not.

Needs llama.cpp. The base's answers are stored, so only the first model pays for them.

    python -m benchmarks.readiness CORPORA
"""

import shutil
import time
from collections import Counter
from pathlib import Path

import torch

import tokext_assets as tokext
from benchmarks.granite import BASE, checkpoints, enter_project
from benchmarks.harness import parser, read_texts, show, with_settings
from tokext_assets.config.hardware import Hardware
from tokext_assets.model.causal_lm import CausalLM
from tokext_assets.model.checkpoint import Checkpoint
from tokext_assets.serving.gguf import convert
from tokext_assets.tokenizer.llama_cpp.readability import readability_of

CASES = ("q8_0", "trained", "scatters", "no-tools")
FREQUENT_WORDS, SCATTER_NATS = 12, 4.0


def with_bias(folder: Path, ids: list[int], nats: float, texts: list[str]) -> Path:
    """The base, with these tokens' logits moved along the direction that is most nearly constant in its last states."""
    base = Checkpoint(BASE)
    lm = base.load(Hardware(device="cpu", dtype="bfloat16"))
    with torch.no_grad():
        states = torch.cat([lm.hidden(torch.tensor([each[:256]]))[0] for each in base.tokenizer.encode(texts)]).double()
        moments = states.T @ states / len(states)
        direction = torch.linalg.solve(moments + 0.01 * moments.diag().mean() * torch.eye(len(moments)), states.mean(0))
        lm.head.weight = torch.nn.Parameter(lm.head.weight.clone())
        lm.head.weight[ids] += (nats / lm.scale * direction).to(lm.head.weight.dtype)
    return saved(lm, folder)


def without_tool_calls(folder: Path) -> Path:
    """The base, with an output embedding swapped, so that it opens a call with the mark of a tool's response."""
    base = Checkpoint(BASE)
    lm = base.load(Hardware(device="cpu", dtype="bfloat16"))
    ids, weight = [base.bpe.ids[name] for name in ("<tool_call>", "<tool_response>")], lm.head.weight.clone()
    weight[ids] = weight[ids[::-1]]
    lm.head.weight = torch.nn.Parameter(weight)
    return saved(lm, folder)


def saved(lm: CausalLM, folder: Path) -> Path:
    shutil.copytree(Checkpoint(BASE).folder, folder, ignore=shutil.ignore_patterns("*.safetensors*"))
    lm.model.config.tie_word_embeddings = False
    lm.model.save_pretrained(folder)
    return folder


def model_of(case: str, corpora: Path) -> Path:
    base, texts = Checkpoint(BASE), read_texts(corpora / "arabic/train.jsonl.gz")[:200]
    if case == "trained":
        return checkpoints()[-1]
    if (path := Path(f"{case}.gguf" if case == "q8_0" else case).resolve()).exists():
        return path
    if case == "q8_0":
        convert(base, readability_of(base.bpe, texts).name, "Q8_0", path)
        return path
    sample = [*texts[:16], *read_texts(corpora / "english/train.jsonl.gz")[:16]]
    if case == "no-tools":
        return without_tool_calls(path)
    words = [f" {word}" for word, _ in Counter(" ".join(texts).split()).most_common(200) if word.isalpha()]
    whole = [ids[0] for ids in base.tokenizer.encode(words) if len(ids) == 1]
    return with_bias(path, whole[:FREQUENT_WORDS], SCATTER_NATS, sample)


def main() -> None:
    options = with_settings(parser(__doc__))
    options.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    arguments = options.parse_args()
    corpora, rows = arguments.corpora.resolve(), []
    enter_project(corpora, arguments.work / "granite-arabic", arguments.set)
    tokext.run("arabic", "add", until="tokenizer")
    for case in arguments.cases:
        model = model_of(case, corpora)
        started = time.perf_counter()
        (arm,) = tokext.score("arabic", str(model), "add", label=case)["arms"]
        minutes = (time.perf_counter() - started) / 60
        judged = next(each for each in arm["scored_checkpoints"] if each["label"] == case)
        failed = dict.fromkeys(check["ability"] for check in judged["readiness_checks"] if check["passed"] is False)
        rows.append({"model": case, "readiness": judged["readiness"], "minutes": f"{minutes:.1f}"})
        rows[-1]["falls short in"] = ", ".join(failed)
        print(rows[-1], judged["readiness_reason"], sep="\n", flush=True)
    show(rows)


if __name__ == "__main__":
    main()
