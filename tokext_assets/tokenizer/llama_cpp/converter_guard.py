"""Stops llama.cpp's own converter and `ollama create` where they would silently give other ids.

Neither copies a tokenizer's pattern: they guess a name for it, and give all SentencePiece tokens one score. Neither has
a way to be told to stop. So `config.json` gets two keys that Transformers and vLLM pass over, and that
`save_pretrained` keeps. The converter takes `lm_config` for the language model's config, and prints the architecture
that it does not know. Ollama reads keys in any letter case, and fails on one that is no list.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tokext_assets.tokenizer.llama_cpp.patterns import SENTENCEPIECE
from tokext_assets.utils.files import read_json, write_config

_ADVICE = "with a tokenizer that this converter would misread (use `tokext export --format gguf`)"
GUARD = {"lm_config": {"architectures": [_ADVICE]}, "Architectures": _ADVICE}


def converts_as_its_base(
    readability: Mapping[str, Any] | None, pretokenizer: Mapping[str, Any] | None, init_report: Mapping[str, Any]
) -> bool:
    """The first two are as a tokenizer's summary has them. An earlier extension may have changed one."""
    if not (readability and pretokenizer) or init_report.get("earlier"):
        return False
    return readability["readable"] and readability["name"] != SENTENCEPIECE.name and not pretokenizer["changed"]


def guard_conversion(checkpoint: Path) -> None:
    config = read_json(path := checkpoint / "config.json")
    write_config(path, config | {key: value for key, value in GUARD.items() if key not in config})


def without_guard(config: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if key not in GUARD or value != GUARD[key]}
