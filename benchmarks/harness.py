"""What the benchmarks share: their arguments, and whole processes measured for time and peak memory."""

import argparse
import gzip
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

from tabulate import tabulate

from tokext_assets_tests.bases import write_base


class Usage(NamedTuple):
    seconds: float
    peak_gb: float


def parser(description: str | None) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("corpora", type=Path, help="holds <language>/{train.jsonl.gz,heldout.jsonl.gz,ntrex.txt}")
    arguments.add_argument("--work", type=Path, default=Path("output/benchmarks"), help="for what is built")
    return arguments


def with_settings(options: argparse.ArgumentParser) -> argparse.ArgumentParser:
    options.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="further settings of the arm")
    return options


def base_folder(name: str, work: Path) -> Path:
    folder = work / "bases" / name
    return folder if folder.is_dir() else write_base(name, folder)


# A process starts with its parent's peak memory as its own, so a small one in between does the measuring.
_MEASURE = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


def measured(*command: object) -> Usage:
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", _MEASURE, sys.executable, *map(str, command)], stdout=subprocess.PIPE, check=True
    )
    return Usage(time.perf_counter() - started, int(done.stdout) * 1024 / 1e9)


def overrides(keys: dict[str, object]) -> list[str]:
    """`__` in a key stands for a dot."""
    return [f"{key.replace('__', '.')}={value}" for key, value in keys.items()]


def tokext(step: str, **keys: object) -> Usage:
    return measured("-m", "tokext_assets", step, *overrides(keys))


def read_texts(path: Path) -> list[str]:
    if path.suffix == ".txt":
        return path.read_text(encoding="utf-8").removesuffix("\n").split("\n")
    with gzip.open(path, "rt", encoding="utf-8") as file:
        return [json.loads(line)["text"] for line in file]


def show(rows: list[dict[str, Any]]) -> None:
    print(f"\n{tabulate(rows, 'keys', 'github', disable_numparse=True)}\n({os.cpu_count()} cores)", flush=True)
