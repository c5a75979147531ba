"""The whole `tokext extend` process against trainers that learn as many tokens from the same file."""

import gzip
import json
import random
from functools import partial
from pathlib import Path

from benchmarks.harness import base_folder, measured, parser, read_texts, show, tokext

PEERS = {
    "gigatoken": """
import sys, gigatoken
gigatoken.train_bpe(gigatoken.JsonlFileSource([sys.argv[2]]), 256 + 30_000, [])
""",
    "transformers": """
import itertools, json, sys
from transformers import AutoTokenizer
base = AutoTokenizer.from_pretrained(sys.argv[1])
texts = (json.loads(line)["text"] for line in open(sys.argv[2], encoding="utf-8"))
base.train_new_from_iterator(iter(lambda: list(itertools.islice(texts, 1000)), []), len(base) + 30_000)
""",
}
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

    opener = partial(gzip.open, compresslevel=1) if target.suffix == ".gz" else open
    with opener(target, "wt", encoding="utf-8") as file:
        for copy in range(times):
            for text in texts:
                document = " ".join(draw() for _ in text.split()) if copy else text
                file.write(json.dumps({"text": document}, ensure_ascii=False) + "\n")
    return target


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--times", type=int, nargs="+", default=[1, 10], help="sizes, as multiples of the corpus")
    options.add_argument("--bases", nargs="+", default=["tekken", "llama3", "smol"])
    options.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    arguments = options.parse_args()
    bases = {name: base_folder(name, arguments.work) for name in arguments.bases}
    source, output = arguments.corpora / "malayalam/train.jsonl.gz", arguments.work / "speed"
    keys, first = {"method": "add", "language": "malayalam", "output_dir": output}, next(iter(bases.values()))
    keys["min_documents"] = 1  # As the peers count.
    tokext("extend", model_id=first, corpus__path=source, corpus__samples=100, extension_size=10, **keys)  # Compiles.
    rows = []
    for times in arguments.times:
        if not (corpus := arguments.work / f"malayalam-{times}.jsonl").is_file():
            enlarged(source, times, corpus)
        used = {peer: measured("-c", PEERS[peer], first, corpus) for peer in arguments.peers}
        for name, base in bases.items():
            used[f"tokext on {name}"] = tokext("extend", model_id=base, corpus__path=corpus, **keys)
        for name, (seconds, peak) in used.items():
            ratio = seconds / used[arguments.peers[0]].seconds
            figures = {"seconds": f"{seconds:.1f}", "GB": f"{peak:.2f}", f"to {arguments.peers[0]}": f"{ratio:.1f}"}
            rows.append({"text": f"{times}x", "process": name} | figures)
    show(rows)


if __name__ == "__main__":
    main()
