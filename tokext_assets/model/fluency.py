"""Whether a base knows a language: it needs far fewer bits for it than a compressor that has read a few pages."""

import lzma
import math
from statistics import median

from tokext_assets.model.runtime import Runtime
from tokext_assets.tokenizer.plain_text import TextEncoder

SAMPLE_CHARS, PRIMER_CHARS, PASSAGES, PASSAGE_TOKENS = 300_000, 50_000, 24, 128
FLUENT_BELOW = 0.7
"""In doubt a base counts as fluent: imitating a weak one only forgoes a gain, while teaching a good one harms it."""


def bits_against_lzma(model: Runtime, texts: list[str]) -> float:
    """The median over passages, so that boilerplate, which a compressor has by heart, does not decide."""
    start, step = model.files.start_ids, max(2, len(texts) // PASSAGES)
    primer = "\n".join(text[:1000] for number, text in enumerate(texts) if number % step)[:PRIMER_CHARS] + "\n"
    length = min(PASSAGE_TOKENS, model.context_length - len(start))
    passages = [ids[:length] for ids in TextEncoder(model.files).encode_text(texts[::step][:PASSAGES]) if ids]
    ratios, before = [], _compressed_bits(primer)
    for number, table in model.log_probabilities([(start + ids, len(start)) for ids in passages]):
        bits = -float(table[range(len(table)), passages[number]].sum()) / math.log(2)
        ratios.append(bits / max(8, _compressed_bits(primer + model.files.decode(passages[number])) - before))
    return median(ratios)


def _compressed_bits(text: str) -> int:
    return 8 * len(lzma.compress(text.encode(), lzma.FORMAT_ALONE))
