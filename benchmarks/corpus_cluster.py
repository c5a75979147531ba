"""A tokenizer and its tokenized corpus: in one process, and on two Dask workers of which one is killed."""

import os
import shutil
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from benchmarks.corpus_files import compressed_corpus, write_project
from benchmarks.harness import base_folder, parser, show
from tokext_assets.utils.files import sha256_of
from tokext_assets_tests.dask_cluster import dask_cluster


def build(project: Path, *overrides: str) -> dict[str, str]:
    shutil.rmtree(project / ".tokext", ignore_errors=True)
    figures = {}
    for stage in ("corpus", "tokenizer", "tokenized"):
        command = [sys.executable, "-m", "tokext_assets", "run", "malayalam", "--method", "add", "--until", stage]
        started = time.perf_counter()
        subprocess.run([*command, *overrides], cwd=project, check=True, stdout=subprocess.DEVNULL)
        figures[f"{stage} s"] = f"{time.perf_counter() - started:.0f}"
    artifacts = project / ".tokext/artifacts"
    figures["corpus MB"] = f"{sum(path.stat().st_size for path in artifacts.glob('corpus/*/*')) / 1e6:.0f}"
    return figures | {
        name: sha256_of(next(artifacts.glob(f"*/*/{name}")))[:10] for name in ("tokenizer.json", "train.bin")
    }


def peak_gb(worker: subprocess.Popen[bytes]) -> float:
    status = dict(line.split(":") for line in Path(f"/proc/{worker.pid}/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024 / 1e9


def on_a_cluster(project: Path, shards: int) -> dict[str, str]:
    peaks, ended = [], threading.Event()

    def kill_midway(worker: subprocess.Popen[bytes]) -> None:
        while not ended.wait(0.2):
            with suppress(FileNotFoundError):
                if len(list(project.glob(".tokext/resume/shards/*/train-0/words-*.done"))) >= shards // 2:
                    peaks.append(peak_gb(worker))
                    worker.kill()
                    return

    with dask_cluster(2) as (address, workers):
        threading.Thread(target=kill_midway, args=workers[:1]).start()
        try:
            figures = build(project, f"dask.scheduler={address}")
        finally:
            ended.set()
        (killed,) = peaks
        return figures | {"worker GB": f"{killed:.2f} (killed), {peak_gb(workers[1]):.2f}"}


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--megabytes", type=int, nargs="+", default=[200, 2000], help="of text, once unpacked")
    arguments, rows = options.parse_args(), []
    os.environ["RAYON_NUM_THREADS"] = "1"
    for megabytes in arguments.megabytes:
        corpus = compressed_corpus(arguments.corpora, megabytes, arguments.work)
        project = write_project(arguments.work / "cluster", base_folder("llama3", arguments.work), corpus)
        size = {"MB": str(megabytes)}
        rows.append(size | {"on": "two workers"} | on_a_cluster(project, len(list(corpus.iterdir()))))
        show(rows)
    show([*rows, size | {"on": "one process"} | build(project, "dask.workers=1")])


if __name__ == "__main__":
    main()
