"""Makes `AutoTokenizer` honour `tokenizer.json` under the model types for which it would not.

For Qwen's model types, Transformers 5 overrules `tokenizer_class` and rebuilds the stock pre-tokenizer. It skips that
rule when the tokenizer's config has an `auto_map`. Without `trust_remote_code` it then loads the generic class and
runs no code; with it, it loads the empty subclass below, which behaves the same.
"""

from pathlib import Path

from tokext_assets.utils.files import read_json, write_bytes, write_config

OVERRULING_MODEL_TYPES = ("qwen2", "qwen3_5", "qwen3_5_moe", "qwen3_5_moe_text", "qwen4_exp")
_MODULE = "tokenization_extended"
PIN_FILE = f"{_MODULE}.py"
RESAVING_ADVICE = (
    f"Keep {PIN_FILE} beside the tokenizer. save_pretrained copies it only if the tokenizer was loaded with "
    "trust_remote_code=True, and a copy that lacks it loads only without that flag."
)
_SOURCE = '''from transformers import PreTrainedTokenizerFast


class ExtendedTokenizer(PreTrainedTokenizerFast):
    """Reads tokenizer.json as it is. Naming a class in `auto_map` stops Transformers from rebuilding its pattern."""
'''


def pin_saved_pipeline(folder: Path) -> None:
    write_bytes(folder / PIN_FILE, _SOURCE.encode())
    config = read_json(folder / "tokenizer_config.json")
    auto_map = config.get("auto_map", {}) | {"AutoTokenizer": [None, f"{_MODULE}.ExtendedTokenizer"]}
    write_config(folder / "tokenizer_config.json", config | {"auto_map": auto_map})
