"""The whole `tokext tokenize` process against datatrove's exact deduplication and tokenizing, and a bare loop.

Needs `pip install datatrove zstandard`. Each gets all the cores.
"""

import os
import shutil
import subprocess
import sys

from benchmarks.corpus_files import compressed_corpus, write_project
from benchmarks.harness import base_folder, measured, parser, show

DATATROVE = """
import os, sys
os.environ["TOKENIZERS_PARALLELISM"] = "false"
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.dedup.exact_dedup import ExactDedupConfig, ExactDedupFilter, ExactDedupSignature
from datatrove.pipeline.dedup.exact_dedup import ExactFindDedups
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.tokens.megatron_tokenizer import MegatronDocumentTokenizer

def content(document) -> bytes:
    return document.text.encode()

corpus, tokenizer, eos, out = sys.argv[1:]
config, files, cores = ExactDedupConfig(content), len(os.listdir(corpus)), os.cpu_count()
stages = [
    ([JsonlReader(corpus), ExactDedupSignature(f"{out}/signatures", config)], files),
    ([ExactFindDedups(f"{out}/signatures", f"{out}/duplicates", config)], 1),
    ([JsonlReader(corpus), ExactDedupFilter(f"{out}/duplicates", config),
      MegatronDocumentTokenizer(f"{out}/ids", None, tokenizer, eos, batch_size=1000)], files),
]
for number, (steps, tasks) in enumerate(stages):
    options = {"logging_dir": f"{out}/logs-{number}", "start_method": "fork"}
    LocalPipelineExecutor(steps, tasks, min(tasks, cores), **options).run()
"""
BARE_LOOP = """
import io, json, pathlib, sys, time
import pyarrow, tokenizers
tokenizer = tokenizers.Tokenizer.from_file(sys.argv[2])
files = (io.BufferedReader(pyarrow.input_stream(path)) for path in sorted(pathlib.Path(sys.argv[1]).iterdir()))
texts = list(dict.fromkeys(json.loads(line)["text"] for file in files for line in file))
started = time.perf_counter()
for start in range(0, len(texts), 1000):
    tokenizer.encode_batch_fast(texts[start : start + 1000], add_special_tokens=False)
print(time.perf_counter() - started)
"""


def main() -> None:
    from tokext_assets.tokenizer.opening import open_tokenizer

    options = parser(__doc__)
    options.add_argument("--megabytes", type=int, default=400, help="of text, once unpacked")
    options.add_argument("--bases", nargs="+", default=["llama3", "mistral"])
    arguments, rows = options.parse_args(), []
    corpus = compressed_corpus(arguments.corpora, arguments.megabytes, arguments.work).resolve()
    for name in arguments.bases:
        project = write_project(arguments.work / f"speed-{name}", base_folder(name, arguments.work), corpus)
        os.environ["TOKEXT_PROJECT"] = str(project)
        arm, theirs = ["malayalam", "--method", "add"], project / "datatrove"
        measured("-m", "tokext_assets", "run", *arm, "--until", "tokenizer", "corpus.samples=50000")
        for folder in (theirs, project / ".tokext/artifacts/tokenized"):
            shutil.rmtree(folder, ignore_errors=True)
        (tokenizer,) = project.glob(".tokext/artifacts/tokenizer/*/tokenizer.json")
        files = open_tokenizer(tokenizer.parent)
        seconds = {
            "tokext": measured("-m", "tokext_assets", "tokenize", *arm, project / "ids").seconds,
            "datatrove": measured(
                "-c", DATATROVE, corpus, tokenizer, files.token(files.special_id("eos_token")), theirs
            ).seconds,
            "the bare loop": float(subprocess.check_output([sys.executable, "-c", BARE_LOOP, corpus, tokenizer])),
        }
        for process, taken in seconds.items():
            speed = {
                "MB/s": f"{arguments.megabytes / taken:.1f}",
                "tokext is faster by": f"{taken / seconds['tokext']:.2f}",
            }
            rows.append({"base": name, "process": process, "seconds": f"{taken:.0f}"} | speed)
        show(rows)


if __name__ == "__main__":
    main()
