"""Megatron's padding, and the lines that point it at an export."""

import json
import shlex
from pathlib import Path

from tokext_assets.formats.models import METADATA

DIVISIBLE_BY = 128
"""The default of Megatron's `--make-vocab-size-divisible-by`."""


def padded_size(vocab_size: int, tensor_parallel: int) -> int:
    multiple = DIVISIBLE_BY * tensor_parallel
    return -(-vocab_size // multiple) * multiple


def next_steps(folder: Path, vocab_size: int, rows: int, tensor_parallel: int) -> dict[str, str | None]:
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
