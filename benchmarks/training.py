"""Each training recipe on NTREX, against plain next-token training of all weights from Nemotron's start."""

import json
from pathlib import Path
from typing import Any

import tokext_assets
from benchmarks.engines import Case, Examiner
from benchmarks.harness import measured, parser, read_texts, show
from tokext_assets.config.loading import merged, parse_overrides
from tokext_assets_tests.bases import PYTHIA

CASES: dict[str, tuple[Case, dict[str, Any]]] = {
    "vietnamese": (Case(PYTHIA, "vietnamese", 2000, 160), {}),
    "phrases": (Case(PYTHIA, "english", 2000, 160), {"pretokenizer": "phrases"}),
}
RECIPES, PLAIN = ("rows", "edges", "lora", "full"), "plain"
EXAMPLE = Path(__file__).parents[1] / "examples/continued_pretraining.py"
PLAIN_BATCH, PLAIN_LENGTH = 4, 128


def plain(start: Path, case: Case, corpora: Path, work: Path, tokens: int) -> tuple[Path, float]:
    """The example script, with a quarter of English in its text."""
    own, english = (read_texts(corpora / name / "train.jsonl.gz") for name in (case.language, "english"))
    texts = [*own[:: len(own) // 3000][:3000], *english[:: len(english) // 1000][:1000]]
    (work / "plain.txt").write_text("\n".join(" ".join(text.split()) for text in texts), encoding="utf-8")
    options = ("--steps", tokens // (PLAIN_BATCH * PLAIN_LENGTH), "--batch", PLAIN_BATCH, "--length", PLAIN_LENGTH)
    return work / PLAIN, measured(EXAMPLE, start, work / "plain.txt", work / PLAIN, *options).seconds


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--case", choices=CASES, default="vietnamese")
    options.add_argument("--recipes", nargs="+", choices=[*RECIPES, PLAIN], default=[*RECIPES, PLAIN])
    options.add_argument("--tokens", type=int, default=100_000)
    options.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="further settings of the arm")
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
    keys = merged(keys, parse_overrides(arguments.set))
    examiner, rows = Examiner(case, corpora, work, 40), []

    def built(method: str, until: str, **changes: Any) -> Path:
        (arm,) = tokext_assets.run(case.language, method, until=until, **merged(keys, changes))["arms"]
        return Path(arm["folders"][until])

    for recipe in arguments.recipes:
        if recipe == PLAIN:
            folder, seconds = plain(built("add-subword", "checkpoint"), case, corpora, work, arguments.tokens)
        else:
            adapt = {"recipe": recipe, "tokens": arguments.tokens, "stop_when_ready": False, "checks": 2}
            folder = built("add", "adapted", adapt=adapt)
            start, report = (json.loads((folder / f"{name}_report.json").read_text()) for name in ("init", "adapt"))
            seconds = start["elapsed_sec"] + report["elapsed_sec"]
        rows.append(
            {"recipe": recipe, "tokens": arguments.tokens, "seconds": f"{seconds:.0f}"} | examiner.ratios(folder)
        )
        print(*rows[-1].values(), sep=" | ", flush=True)
    show(rows)


if __name__ == "__main__":
    main()
