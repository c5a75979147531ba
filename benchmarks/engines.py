"""BPB of each engine's start, as a ratio to the base's: add, +2,000 tokens, on every 25th line of NTREX."""

import shutil
from functools import cache
from pathlib import Path

from benchmarks.harness import overrides, parser, read_texts, show, tokext
from tokext_assets.compat.init_embeddings import init_embeddings
from tokext_assets.config.embeddings import InitSettings
from tokext_assets.config.evaluation import Windowing
from tokext_assets.config.step_files import step_settings
from tokext_assets.formats.causal_lm import CausalLM
from tokext_assets.formats.models import model_folder
from tokext_assets.formats.opening import open_tokenizer
from tokext_assets.metrics.bpb import Protocol, score_documents
from tokext_assets_tests.bases import PYTHIA, SMOL

MODELS = {"hindi": SMOL, "vietnamese": PYTHIA}


def both_sides(weighting: str) -> dict[str, object]:
    return {"subword__input_averaging": weighting, "subword__output_averaging": weighting}


STARTS: dict[str, dict[str, object]] = {
    "hf_default": {"method": "baseline", "baseline__mode": "hf_default"},
    "mean_all": {"method": "baseline", "baseline__mode": "mean_all", "baseline__norm_correction": "false"},
    "mean_target": {"method": "baseline"},
    "uniform": {"subword__input_norm_correction": "false"},
    "first": {"subword__output_averaging": "first", "subword__input_norm_correction": "false"},
    "char_weighted": both_sides("char_weighted"),
    "max_char": both_sides("max_char"),
    # Small stand-ins for MuRIL, XLM-R and Gemma.
    "bert_weighted": both_sides("bert_weighted") | {"subword__bert_model": "google-bert/bert-base-multilingual-cased"},
    "gemma_weighted": both_sides("gemma_weighted") | {"subword__gemma_model": SMOL},
    "focus": {"method": "focus"},
    "calibrated": {"method": "calibrated"},
    "refine": {"method": "refine"},
    "refine-untie": {"method": "refine", "untie": "true"},
}
ONLY_FOR = {"first": "vietnamese", "refine-untie": "hindi"}


@cache
def base_bpb(language: str, corpora: Path) -> list[float]:
    return bpb(MODELS[language], language, corpora)


def bpb(model: str, language: str, corpora: Path) -> list[float]:
    """On the language, and on English."""
    lm, files = CausalLM.load(model_folder(model), Windowing(), False), open_tokenizer(model)
    protocol = Protocol.of(Windowing(), False, [], [])
    texts = (read_texts(corpora / name / "ntrex.txt")[::25] for name in (language, "english"))
    return [score_documents(lm, files, lines, protocol).summary()["bpb"] for lines in texts]


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--starts", nargs="+", choices=STARTS, default=list(STARTS))
    options.add_argument("--languages", nargs="+", choices=MODELS, default=list(MODELS))
    arguments = options.parse_args()
    rows = []
    for language in arguments.languages:
        base, work = MODELS[language], arguments.work / language
        text = {
            "language": language,
            "corpus__path": arguments.corpora / language / "train.jsonl.gz",
            "reference_corpus__path": arguments.corpora / "english/train.jsonl.gz",
        }
        if not (work / "add").is_dir():
            tokext("extend", model_id=base, method="add", extension_size=2000, output_dir=work, **text)
        for start in (start for start in arguments.starts if ONLY_FOR.get(start, language) == language):
            output = work / start
            keys = {"base_model": base, "extended_tokenizer": work / "add", "output_dir": output} | text | STARTS[start]
            report = init_embeddings(step_settings("init-embeddings", InitSettings, None, overrides(keys)))
            own, of_base = bpb(str(output), language, arguments.corpora), base_bpb(language, arguments.corpora)
            curve = report["engine"].get("heldout_curve", [])
            shutil.rmtree(output)
            rows.append(
                {
                    "base": f"{base}, {language} ({of_base[0]:.3f})",
                    "start": start,
                    "BPB ratio (English)": f"{own[0] / of_base[0]:.3f} ({own[1] / of_base[1]:.4f})",
                    "seconds": f"{report['elapsed_sec']:.0f}",
                    "held-out BPB by tokens trained": ", ".join(f"{p['tokens']:,}: {p['bpb']}" for p in curve),
                }
            )
            print(*rows[-1].values(), sep=" | ", flush=True)
    show(rows)


if __name__ == "__main__":
    main()
