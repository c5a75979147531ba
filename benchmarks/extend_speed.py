"""The whole `tokext extend` process against one that only loads the base and calls `train_new_from_iterator`."""

import gzip
import json
import random
from pathlib import Path

from benchmarks.harness import base_folder, measured, parser, read_texts, show, tokext

PEER = """
import gzip, itertools, json, sys
from transformers import AutoTokenizer
base = AutoTokenizer.from_pretrained(sys.argv[1])
texts = (json.loads(line)["text"] for line in gzip.open(sys.argv[2], "rt", encoding="utf-8"))
base.train_new_from_iterator(iter(lambda: list(itertools.islice(texts, 1000)), []), len(base) + 30_000)
"""
COINED_SHARE = 0.1


def enlarged(source: Path, times: int, target: Path) -> Path:
    """The corpus, then copies whose documents are redrawn word by word from all of it.

    A tenth of the drawn words are new: one word's first half with another's second. Plain copies would be dropped as
    duplicates, and would add no distinct words, which is what costs time and memory.
    """
    texts = read_texts(source)
    words = [word for text in texts for word in text.split()]
    rng = random.Random(0)

    def draw() -> str:
        word = rng.choice(words)
        if rng.random() >= COINED_SHARE:
            return word
        other = rng.choice(words)
        return word[: len(word) // 2] + other[len(other) // 2 :]

    with gzip.open(target, "wt", compresslevel=1, encoding="utf-8") as file:
        for copy in range(times):
            for text in texts:
                document = " ".join(draw() for _ in text.split()) if copy else text
                file.write(json.dumps({"text": document}, ensure_ascii=False) + "\n")
    return target


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--times", type=int, nargs="+", default=[1, 10], help="sizes, as multiples of the corpus")
    arguments = options.parse_args()
    base, source = base_folder("tekken", arguments.work), arguments.corpora / "malayalam/train.jsonl.gz"
    output = arguments.work / "speed"
    keys = {"model_id": base, "method": "add", "language": "malayalam", "output_dir": output}
    tokext("extend", corpus__path=source, corpus__samples=100, extension_size=10, **keys)  # Numba compiles once.
    rows = []
    for times in arguments.times:
        corpus = source if times == 1 else enlarged(source, times, arguments.work / "enlarged.jsonl.gz")
        ours, peer = tokext("extend", corpus__path=corpus, **keys), measured("-c", PEER, base, corpus)
        words = json.loads((output / "add/summary.json").read_text())["words"]
        rows.append(
            {
                "text": f"{times}x",
                "distinct words": f"{words['distinct']:,}" + " (capped)" * words["cap_reached"],
                "tokext": f"{ours.seconds:.1f} s, {ours.peak_gb:.2f} GB",
                "peer": f"{peer.seconds:.1f} s, {peer.peak_gb:.2f} GB",
                "times faster": f"{peer.seconds / ours.seconds:.1f}",
            }
        )
    show(rows)


if __name__ == "__main__":
    main()
