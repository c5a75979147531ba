"""Each initialiser's start on the four probes, as ratios to the base on NTREX, and each of `distill`'s losses."""

import json
import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.harness import overrides, parser, read_texts, show, tokext
from tokext_assets.commands.init_embeddings import init_embeddings
from tokext_assets.config.evaluation import Windowing
from tokext_assets.config.steps import InitSettings, step_settings
from tokext_assets.evaluation.abilities.data import EvalData
from tokext_assets.evaluation.abilities.findings import PROBES
from tokext_assets.evaluation.abilities.log_probs import read_items
from tokext_assets.evaluation.abilities.pairing import agreement_of, probe_bits
from tokext_assets.evaluation.abilities.probes import items_of, probe_items
from tokext_assets.evaluation.abilities.spellings import Spellings
from tokext_assets.model.checkpoint import Checkpoint
from tokext_assets.model.runtime import InTransformers
from tokext_assets.model.text_start import choose_start
from tokext_assets_tests.bases import PYTHIA, SMOL


@dataclass(frozen=True)
class Case:
    base: str
    language: str
    new_tokens: int
    sentence_tokens: int
    """Enough for most whole sentences."""


CASES = {
    "vietnamese": Case(PYTHIA, "vietnamese", 2000, 160),
    "vietnamese-8000": Case(PYTHIA, "vietnamese", 8000, 160),
    "hindi": Case(SMOL, "hindi", 500, 160),
}
ENGLISH_TEXTS = 80


def both_sides(weighting: str) -> dict[str, object]:
    return {"method": "subword", "subword__input_averaging": weighting, "subword__output_averaging": weighting}


def short_distill(**keys: object) -> dict[str, object]:
    return {"method": "distill", "distill__tokens": 40_000} | {f"distill__{key}": value for key, value in keys.items()}


ENGINES: dict[str, dict[str, object]] = {
    "hf_default": {"method": "baseline", "baseline__mode": "hf_default"},
    "mean_all": {"method": "baseline", "baseline__mode": "mean_all", "baseline__norm_correction": "false"},
    "mean_target": {"method": "baseline"},
    "uniform": {"method": "subword", "subword__input_norm_correction": "false"},
    "first": {"method": "subword", "subword__output_averaging": "first", "subword__input_norm_correction": "false"},
    "char_weighted": both_sides("char_weighted"),
    "max_char": both_sides("max_char"),
    # Small stand-ins for MuRIL, XLM-R and Gemma.
    "bert_weighted": both_sides("bert_weighted") | {"subword__bert_model": "google-bert/bert-base-multilingual-cased"},
    "gemma_weighted": both_sides("gemma_weighted") | {"subword__gemma_model": SMOL},
    "focus": {"method": "focus"},
    "calibrated": {"method": "calibrated"},
    "refine": {"method": "refine"},
    "distill": {"method": "distill"},
}
LOSSES = {
    "next-token": short_distill(hidden_weight=0, distribution_weight=0, echo_share=0),
    "echo": short_distill(hidden_weight=0, distribution_weight=0),
    "hidden": short_distill(distribution_weight=0),
    "distribution": short_distill(hidden_weight=0),
    "all-losses": short_distill(),
    "unshared": short_distill(share_rows="false"),
}
STARTS = ENGINES | LOSSES


class Examiner:
    def __init__(self, case: Case, corpora: Path, work: Path, texts: int) -> None:
        base = Checkpoint(case.base)
        self.base, self.start = base.bpe, choose_start(partial(base.load, Windowing()), base.tokenizer)["tokens"]
        own, english = (
            EvalData([read_texts(corpora / name / "ntrex.txt")], base.tokenizer, case.sentence_tokens)
            for name in (case.language, "english")
        )
        self.items = probe_items(own, texts), items_of("alone", english, range(ENGLISH_TEXTS))
        if not (kept := work / f"readings-{texts}.json").is_file():
            model = self._running(base)
            kept.write_text(json.dumps([read_items(model, items, expects=True) for items in self.items]))
        self.of_base = json.loads(kept.read_text())

    def ratios(self, folder: Path) -> dict[str, str]:
        """In the usual spelling alone."""
        model = self._running(checkpoint := Checkpoint(str(folder)))
        read = [read_items(model, items) for items in self.items]
        own, english = map(probe_bits, self.items, self.of_base, read)
        shown = {
            title: "{value:.3f} ({low:.2f}-{high:.2f})".format(**vars(own[p].ratio)) for p, title in PROBES.items()
        }
        items, of_base = zip(
            *(each for each in zip(self.items[0], self.of_base[0], strict=True) if each[0].probe == "context"),
            strict=True,
        )
        agreement = agreement_of(read_items(model, items, Spellings(self.base, checkpoint.bpe), of_base=of_base))
        return shown | {"agreement": f"{agreement.value:.0%}", "English": f"{english['alone'].ratio.value:.4f}"}

    def _running(self, checkpoint: Checkpoint) -> InTransformers:
        return InTransformers(checkpoint.load(Windowing()), checkpoint.tokenizer.starting_with(self.start))


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    options.add_argument("--starts", nargs="+", choices=STARTS, default=list(ENGINES))
    options.add_argument("--texts", type=int, default=40, help="for each probe")
    options.add_argument("--keep", action="store_true", help="leave each checkpoint in the work folder")
    arguments = options.parse_args()
    rows: list[dict[str, Any]] = []
    for name in arguments.cases:
        case, work = CASES[name], arguments.work / name
        text = {
            "language": case.language,
            "corpus__path": arguments.corpora / case.language / "train.jsonl.gz",
            "reference_corpus__path": arguments.corpora / "english/train.jsonl.gz",
        }
        if not (work / "add").is_dir():
            tokext("extend", model_id=case.base, method="add", extension_size=case.new_tokens, output_dir=work, **text)
        examiner = Examiner(case, arguments.corpora, work, arguments.texts)
        for start in arguments.starts:
            keys = {"base_model": case.base, "extended_tokenizer": work / "add", "output_dir": work / start}
            report = init_embeddings(
                step_settings("init-embeddings", InitSettings, None, overrides(keys | text | STARTS[start]))
            )
            made = {"tied": report["tied"], "seconds": f"{report['elapsed_sec']:.0f}"}
            rows.append({"case": name, "start": start} | examiner.ratios(work / start) | made)
            if not arguments.keep:
                shutil.rmtree(work / start)
            print(*rows[-1].values(), sep=" | ", flush=True)
    show(rows)


if __name__ == "__main__":
    main()
