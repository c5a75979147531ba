"""`tokext evaluate`."""

import time
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tokext_assets.config.steps import EvaluateSettings
from tokext_assets.corpus.documents import parallel_of, read_documents
from tokext_assets.corpus.tally import Tally
from tokext_assets.evaluation.metrics.fertility import FORMAT_VERSION, measure_fertility, parity, traffic_changes
from tokext_assets.evaluation.statistics import paired_change
from tokext_assets.tokenizer.opening import from_pretrained, open_configured
from tokext_assets.tokenizer.token_ids import new_ids_of
from tokext_assets.tokenizer.tokenizer import Tokenizer
from tokext_assets.utils.files import read_optional_json, write_json
from tokext_assets.utils.model_files import SUMMARY


def evaluate(settings: EvaluateSettings, opened: Mapping[str, Tokenizer] = {}) -> dict[str, Any]:
    """Returns the fertility report, and writes it to `output` if that is set. `opened` is as in `extend`."""
    started = time.perf_counter()
    corpus = settings.corpus.required("corpus")
    trust = settings.trust_remote_code
    how = (settings.tokenizer_metadata, settings.tokenizer_options, trust)
    encoder = (opened.get("tokenizer") or open_configured(settings.tokenizer, *how)).as_encoder()
    tally = Tally()
    measured = measure_fertility(encoder, read_documents(corpus, tally), corpus.label, settings.batch_size)

    new_ids = [i for i in new_ids_of(read_optional_json(Path(settings.tokenizer) / SUMMARY)) if i < encoder.size]
    compared: dict[str, Any] = {}
    if settings.base_tokenizer:
        theirs = opened.get("base_tokenizer") or from_pretrained(settings.base_tokenizer, trust_remote_code=trust)
        base_encoder = theirs.as_encoder()
        base = measure_fertility(base_encoder, read_documents(corpus), corpus.label, settings.batch_size)
        compared["tokens_vs_base"] = asdict(paired_change(base.group_tokens, measured.group_tokens))
        compared |= traffic_changes(base.totals(), measured.totals())
        new_ids = new_ids or list(range(base_encoder.size, encoder.size))
    if settings.parallel_corpus:
        english = parallel_of(corpus, settings.parallel_corpus.required("parallel_corpus"))
        compared["parity"] = parity(encoder, measured, read_documents(english), english.label)
    report = {
        "format_version": FORMAT_VERSION,
        "label": settings.label or settings.tokenizer,
        "tokenizer": settings.tokenizer,
        "vocab_size": encoder.size,
        "fix_mistral_regex": False,  # tokenizer.json is used as it is.
        "eval_corpus": corpus.tree(),
        "fertility_definition": "sum(tokens)/sum(words)",
        "totals": measured.totals(),
        "metrics": measured.metrics(new_ids) | compared,
        "dropped": dict(tally.dropped),
        "elapsed_sec": round(time.perf_counter() - started, 2),
    }
    if settings.output:
        write_json(Path(settings.output).expanduser(), report)
    return report
