"""Megatron's padding, the weights of a blend, and the lines that point Megatron at an export and at its data."""

import json
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tokext_assets.config.training import AUTO_EPOCHS
from tokext_assets.utils.model_files import METADATA
from tokext_assets.utils.notices import warn

DIVISIBLE_BY = 128
"""The default of Megatron's `--make-vocab-size-divisible-by`."""
REFERENCE_SHARE = 0.25


def padded_size(vocab_size: int, tensor_parallel: int) -> int:
    multiple = DIVISIBLE_BY * tensor_parallel
    return -(-vocab_size // multiple) * multiple


def checkpoint_flags(folder: Path, vocab_size: int, rows: int, tensor_parallel: int) -> dict[str, str | None]:
    tokenizer = ["--tokenizer-type", "HuggingFaceTokenizer", "--tokenizer-model", str(folder)]
    padded, mismatch = padded_size(vocab_size, tensor_parallel), None
    if padded != rows:
        mismatch = (
            f"At tensor-parallel size {tensor_parallel}, Megatron-LM pads the vocabulary to {padded:,}, and this "
            f"checkpoint has {rows:,} rows. "
        )
        if rows % tensor_parallel == 0:  # One multiple of the whole row count is the row count.
            mismatch += f"The --make-vocab-size-divisible-by above makes it take {rows:,}."
            tokenizer += ["--make-vocab-size-divisible-by", str(rows // tensor_parallel)]
        else:
            mismatch += f"Build it again with init.pad_to_multiple_of={DIVISIBLE_BY * tensor_parallel}."
    return {
        "megatron_bridge": f"hf_model_path: {json.dumps(str(folder), ensure_ascii=False)}",
        "megatron_bridge_overrides": shlex.join(
            [
                f"checkpoint.pretrained_checkpoint={folder}",
                "tokenizer.tokenizer_type=HuggingFaceTokenizer",
                f"tokenizer.tokenizer_model={folder}",
            ]
        ),
        "megatron_lm": shlex.join([*tokenizer, "--tokenizer-metadata", str(folder / METADATA)]),
        "megatron_lm_legacy": shlex.join([*tokenizer, "--legacy-tokenizer"]),
        "padding": mismatch,
    }


def blend_weights(
    languages: Mapping[str, float], reference: Mapping[str, float], splits: dict[str, Any], share: float | None
) -> dict[str, float]:
    """All by the files' prefix. They add up to one. `share` is the reference corpus's, if the user gave it."""
    own = {name: weight / sum(languages.values()) for name, weight in languages.items()}
    if not reference:
        warn("no reference_corpus is set, so the blend holds no other language for the model to keep.")
        return own
    kept = min(splits[name]["tokens"] / weight for name, weight in reference.items())
    tokens, repeated = sum(splits[name]["tokens"] for name in own), AUTO_EPOCHS * kept
    most = repeated / (tokens + repeated)
    if share is None:
        if (share := min(REFERENCE_SHARE, most)) < REFERENCE_SHARE:
            warn(f"the reference corpus is small, so its weight is {share:.2g}. More would have it memorised.")
    elif share > most:
        repeats = share / (1 - share) * tokens / kept
        warn(
            f"this blend repeats the reference corpus {repeats:,.0f} times for each pass through the corpus. Give more "
            "reference text, or unset tokenize.reference_share."
        )
    blend = {name: (1 - share) * weight for name, weight in own.items()}
    return blend | {name: share * weight for name, weight in reference.items() if share}


def data_flags(local: Path, address: str | None, weights: dict[str, float], fingerprint: str) -> dict[str, str]:
    # Megatron knows its cached indices by the data's path alone, and would use old ones on data that replaced them.
    folder, cache = str(local), f"{local}/cache/{fingerprint[:12]}"
    reading = ["--data-cache-path", cache]
    if address and address.startswith("s3://"):
        folder = address
        reading += ["--object-storage-cache-path", cache, "--no-mmap-bin-files"]
    blend = [part for name, weight in weights.items() for part in (f"{weight:g}", f"{folder}/{name}")]
    blend = blend if len(weights) > 1 else blend[1:]
    return {
        "megatron_lm": shlex.join(["--train-data-path", *blend, "--valid-data-path", f"{folder}/heldout", *reading]),
        "megatron_lm_split": shlex.join(["--data-path", *blend, "--split", "99,1,0", *reading]),
    }
