"""SmolLM2-135M-Instruct with 2,000 Hindi tokens against its base, on llama.cpp, which must be installed."""

import tokext_assets
from benchmarks.harness import parser, with_settings
from tokext_assets.config.overrides import parse_overrides
from tokext_assets.config.recipe import Recipe
from tokext_assets.report.serving import cells_of, title_of
from tokext_assets.report.tables import table
from tokext_assets.utils.trees import merged
from tokext_assets_tests.bases import ON_THE_HUB


def main() -> None:
    options = with_settings(parser(__doc__))
    options.add_argument("--until", default="serving", help="to build the arm while the machine is busy")
    arguments = options.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    keys = {
        "project": arguments.work,
        "base_model": ON_THE_HUB["instruct"],
        "corpus": arguments.corpora / "hindi/train.jsonl.gz",
        "reference_corpus": arguments.corpora / "english/train.jsonl.gz",
        "extension_size": 2000,
        "runtime": "llama.cpp",
        "init": "calibrated",
        "bpb": {"max_bytes": 4000},
        "abilities": {"texts": 2, "prompts_per_task": 1},
        "gguf": {"quantize": "Q8_0"},
        "serving": {"engine": "llama.cpp", "texts": 24, "prompt_tokens": 256, "threads": 1},
    }
    built = tokext_assets.run(
        "hindi", "add", until=arguments.until, **merged(keys, parse_overrides(arguments.set, Recipe))
    )
    if timed := built["comparisons"]["hindi"]["arms"][0]["serving"]:
        headers, rows = cells_of(timed)
        print(title_of("add", timed), table(rows, headers, "github"), sep="\n\n")
        print(*(scored[side]["sample"] for scored in timed["sets"] for side in ("base", "arm")), sep="\n---\n")


if __name__ == "__main__":
    main()
