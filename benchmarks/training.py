"""Each training recipe on NTREX, against plain next-token training of all weights from Nemotron's start.

Compute is CPU seconds: for a recipe, of its start and of its training with the checks.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tokext_assets
from benchmarks.harness import measured, parser, read_texts, show, with_settings
from benchmarks.initialisers import Case, Examiner
from tokext_assets.config.overrides import parse_overrides
from tokext_assets.config.recipe import Recipe
from tokext_assets.utils.trees import merged
from tokext_assets_tests.bases import PYTHIA

CASES: dict[str, tuple[Case, dict[str, Any]]] = {
    "vietnamese": (Case(PYTHIA, "vietnamese", 2000, 160), {}),
    "phrases": (Case(PYTHIA, "english", 2000, 160), {"pretokenizer": "phrases"}),
}
RECIPES, PLAIN = ("rows", "edges", "lora", "full"), "plain"
EXAMPLE = Path(__file__).parents[1] / "examples/continued_pretraining.py"
PLAIN_BATCH, PLAIN_LENGTH = 4, 128


def cpu_seconds(work: Callable[..., Path], *arguments: Any, **keys: Any) -> tuple[Path, float]:
    before = sum(os.times()[:4])
    return work(*arguments, **keys), sum(os.times()[:4]) - before


def plain(start: Path, case: Case, corpora: Path, work: Path, tokens: int, rates: list[float]) -> Path:
    """The example script, with a quarter of English in its text."""
    own, english = (read_texts(corpora / name / "train.jsonl.gz") for name in (case.language, "english"))
    texts = [*own[:: len(own) // 3000][:3000], *english[:: len(english) // 1000][:1000]]
    (work / "plain.txt").write_text("\n".join(" ".join(text.split()) for text in texts), encoding="utf-8")
    options = ("--steps", tokens // (PLAIN_BATCH * PLAIN_LENGTH), "--batch", PLAIN_BATCH, "--length", PLAIN_LENGTH)
    options += ("--embedding-rate", rates[0], "--backbone-rate", rates[1])
    measured(EXAMPLE, start, work / "plain.txt", work / PLAIN, *options)
    return work / PLAIN


def main() -> None:
    options = with_settings(parser(__doc__))
    options.add_argument("--case", choices=CASES, default="vietnamese")
    options.add_argument("--recipes", nargs="+", choices=[*RECIPES, PLAIN], default=[*RECIPES, PLAIN])
    options.add_argument("--tokens", type=int, default=100_000)
    options.add_argument("--plain-rates", type=float, nargs=2, default=[5e-4, 5e-5], help="embeddings, backbone")
    arguments = options.parse_args()
    (case, keys), corpora, work = CASES[arguments.case], arguments.corpora, arguments.work.resolve() / arguments.case
    (work / "languages").mkdir(parents=True, exist_ok=True)
    (work / "languages/english.yaml").write_text("name: english\nscript: ascii\n")
    keys = keys | {"base_model": case.base, "extension_size": case.new_tokens, "project": work}
    keys |= {
        "corpus": corpora / case.language / "train.jsonl.gz",
        "reference_corpus": corpora / "english/train.jsonl.gz",
    }
    keys |= {"bpb": {"max_bytes": 4000}, "abilities": {"texts": 2, "prompts_per_task": 1}}
    keys = merged(keys, parse_overrides(arguments.set, Recipe))
    examiner, rows = Examiner(case, corpora, work, 40), []

    def built(method: str, until: str, **changes: Any) -> Path:
        (arm,) = tokext_assets.run(case.language, method, until=until, **merged(keys, changes))["arms"]
        return Path(arm["folders"][until])

    built("add", "tokenizer")
    for recipe in arguments.recipes:
        if recipe == PLAIN:
            start = built("add-subword", "checkpoint")
            folder, seconds = cpu_seconds(plain, start, case, corpora, work, arguments.tokens, arguments.plain_rates)
        else:
            start, seconds = cpu_seconds(built, "add", "checkpoint")
            if not (of_start := work / f"seconds-{start.name}").is_file():  # The recipes share it.
                of_start.write_text(str(seconds))
            tokext_assets.run(case.language, "add", until="abilities", **keys)
            adapt = {"recipe": recipe, "tokens": arguments.tokens, "stop_when_ready": False, "checks": 1}
            folder, seconds = cpu_seconds(built, "add", "adapted", adapt=adapt | keys.get("adapt", {}))
            seconds += float(of_start.read_text())
        rows.append(
            {"recipe": recipe, "tokens": arguments.tokens, "seconds": f"{seconds:.0f}"} | examiner.ratios(folder)
        )
        print(*rows[-1].values(), sep=" | ", flush=True)
    show(rows)


if __name__ == "__main__":
    main()
