"""`tokext evaluate`."""

import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tokext_assets.config.evaluation import EvaluateSettings
from tokext_assets.corpus.documents import parallel_of, read_documents
from tokext_assets.corpus.tally import Tally
from tokext_assets.files import read_optional_json, write_json
from tokext_assets.formats.huggingface import open_tokenizer
from tokext_assets.metrics.fertility import FORMAT_VERSION, measure_fertility, parity
from tokext_assets.metrics.intervals import paired_change
from tokext_assets.vocab.summary import SUMMARY


def evaluate(settings: EvaluateSettings, project: Path = Path()) -> dict[str, Any]:
    """Returns the fertility report, and writes it to `output` if that is set."""
    started = time.perf_counter()
    corpus = settings.corpus.required("corpus")
    files = open_tokenizer(settings.tokenizer, settings.trust_remote_code)
    tally = Tally()
    measured = measure_fertility(files, read_documents(corpus, tally), corpus.label, settings.batch_size)

    new_tokens = read_optional_json(Path(settings.tokenizer) / SUMMARY).get("tokens_spliced")
    compared: dict[str, Any] = {}
    if settings.base_tokenizer:
        base_files = open_tokenizer(settings.base_tokenizer, settings.trust_remote_code)
        base = measure_fertility(base_files, read_documents(corpus), corpus.label, settings.batch_size)
        compared["tokens_vs_base"] = asdict(paired_change(base.group_tokens, measured.group_tokens))
        new_tokens = new_tokens or max(0, files.size - base_files.size)
    if settings.parallel_corpus:
        english = parallel_of(corpus, settings.parallel_corpus.required("parallel_corpus"))
        compared["parity"] = parity(
            measured, measure_fertility(files, read_documents(english), english.label), english.label
        )

    report = {
        "format_version": FORMAT_VERSION,
        "label": settings.label or settings.tokenizer,
        "tokenizer": settings.tokenizer,
        "vocab_size": files.size,
        "fix_mistral_regex": False,  # tokenizer.json is used as it is.
        "eval_corpus": corpus.tree(),
        "fertility_definition": "sum(tokens)/sum(words)",
        "totals": measured.totals(),
        "metrics": measured.metrics(new_tokens) | compared,
        "dropped": dict(tally.dropped),
        "elapsed_sec": round(time.perf_counter() - started, 2),
    }
    if settings.output:
        write_json(Path(settings.output).expanduser(), report)
    return report
