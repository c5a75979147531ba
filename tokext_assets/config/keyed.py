"""Settings as they count in a key. A setting that is newer than the first release counts only off its default."""

from collections.abc import Set
from functools import cache
from typing import Any

from tokext_assets.config.loading import Settings, Tree

# Stored keys already hold these at their defaults. Never add to this: a new setting needs no entry.
_IN_EVERY_KEY = {
    "Source": "format text_field hf_dataset hf_name hf_split hf_data_dir hf_data_files hf_revision",
    "CorpusSettings": "samples max_doc_chars diversify heldout_fraction heldout_docs",
    "EvaluationText": "skip_docs num_docs",
    "VocabularySettings": (
        "method extension_size pretokenizer target_only script_normalizer remove_script max_words corpus_fractions"
    ),
    "Profile": "name script ranges word_characters",
    "Recipe": "init bpb",
    "Hardware": "dtype",
    "EngineSettings": "method baseline subword focus calibrated refine untie pad_to_multiple_of seed",
    "Examples": "num_samples",
    "Baseline": "mode norm_correction",
    "Subword": (
        "input_averaging output_averaging input_norm_correction output_norm_correction input_target_norm "
        "output_target_norm temperature bert_model gemma_model"
    ),
    "Focus": "fasttext_model fasttext_url candidate_pool sparsemax_temperature top_contributors",
    "Calibrated": "tokens reference_tokens",
    "Refine": "tokens minutes",
    "Windowing": "max_length stride windows",
    "BpbSettings": "max_docs max_bytes",
}


def keyed(settings: Settings, ignored: Set[str] = frozenset(), prefix: str = "") -> Tree:
    """`ignored` names, with dots, the settings that change no result."""
    tree, always, fields = {}, _in_every_key(type(settings)), type(settings).model_fields
    for name, value in vars(settings).items():
        if (dotted := prefix + name) not in ignored:
            plain = _plain(value, ignored, dotted)
            if name in always or plain != _plain(fields[name].get_default(call_default_factory=True), ignored, dotted):
                tree[name] = plain
    return tree


def _plain(value: Any, ignored: Set[str], dotted: str) -> Any:
    if isinstance(value, Settings):
        return keyed(value, ignored, f"{dotted}.")
    if isinstance(value, dict):
        return {name: _plain(item, ignored, dotted) for name, item in value.items()}
    return [_plain(item, ignored, dotted) for item in value] if isinstance(value, list) else value


@cache
def _in_every_key(model: type) -> frozenset[str]:
    return frozenset(name for kind in model.__mro__ for name in _IN_EVERY_KEY.get(kind.__name__, "").split())
