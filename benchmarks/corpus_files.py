"""Large `.jsonl.zst` corpora, made from the Malayalam text, and a project on them."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.extend_speed import COINED_SHARE
from benchmarks.harness import read_texts

FILE_BYTES = 50_000_000
REPEATED_SHARE = 0.05


def compressed_corpus(corpora: Path, megabytes: int, work: Path) -> Path:
    """Documents are drawn word by word, with a tenth of the words newly coined. One in twenty is a repeat."""
    if (folder := work / f"malayalam-{megabytes}-zst").is_dir():
        return folder
    documents = [text.split() for text in read_texts(corpora / "malayalam/train.jsonl.gz")]
    words, lengths = np.array([word for text in documents for word in text], object), list(map(len, documents))
    rng, earlier = np.random.default_rng(0), []
    (staging := folder.with_suffix(".partial")).mkdir(parents=True, exist_ok=True)
    for number in range(megabytes * 1_000_000 // FILE_BYTES):
        with pa.output_stream(staging / f"{number:04}.jsonl.zst") as file:
            size = 0
            while size < FILE_BYTES:
                drawn = words[rng.integers(len(words), size=lengths[rng.integers(len(lengths))])].tolist()
                for at in np.flatnonzero(rng.random(len(drawn)) < COINED_SHARE).tolist():
                    drawn[at] = drawn[at][: len(drawn[at]) // 2] + drawn[at - 1][len(drawn[at - 1]) // 2 :]
                line = json.dumps({"text": " ".join(drawn)}, ensure_ascii=False).encode() + b"\n"
                if earlier and rng.random() < REPEATED_SHARE:
                    line = earlier[rng.integers(len(earlier))]
                if len(earlier) < 20_000:
                    earlier.append(line)
                size += file.write(line)
    return staging.replace(folder)


def write_project(folder: Path, base: Path, corpus: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    keys = {"base_model": str(base.resolve()), "corpus": {"path": str(corpus.resolve()), "samples": 10**9}}
    (folder / "tokext.yaml").write_text(json.dumps(keys))
    return folder.resolve()
