"""Input past a limit is refused by a process that may reserve 3 GB, a third of it Arrow's, and 30 CPU seconds."""

import gzip
import os
import resource
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tokext_assets_tests.conftest import HINDI


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (3_000_000_000,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (30,) * 2)


def endless(name, start):
    """One record of 4 GB, in a few MB."""
    Path(name).write_bytes(gzip.compress(start) + gzip.compress(b"a" * (8 << 20)) * 512)
    return [f"corpus.path={name}"]


def huge_cell():
    pq.write_table(pa.table({"text": ["a" * (140 << 20)]}), "x.parquet", compression="zstd", write_statistics=False)
    return ["corpus.path=x.parquet"]


def settings(text):
    Path("x.yaml").write_text(text)
    return ["-c", "x.yaml"]


def sparse_tokenizer():
    with Path("x.model").open("wb") as file:
        file.truncate(4 << 30)
    return ["model_id=x.model", f"corpus.path={HINDI}"]


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{i}: &a{i} [*a{i - 1}, *a{i - 1}]\n" for i in range(1, 40))
CASES = {
    "a line": (lambda: endless("x.txt.gz", b""), "x.txt.gz holds a record of over"),
    "a JSON line": (lambda: endless("x.jsonl.gz", b'{"text": "'), "x.jsonl.gz holds a record of over"),
    "a JSON record": (lambda: endless("x.json.gz", b'[{"text": "'), "x.json.gz holds a record of over"),
    "a CSV cell": (lambda: endless("x.csv.gz", b'text\n"'), "x.csv.gz holds a record of over"),
    "a Parquet cell": (huge_cell, "x.parquet holds a record of over"),
    "settings' size": (lambda: settings("#" * (2 << 20)), "too large for settings"),
    "settings' depth": (lambda: settings("a: " + "[" * 100_000), "levels deep"),
    "settings' aliases": (lambda: settings(ALIASES), "nested aliases"),
    "the budget": (lambda: ["extension_size=1000000000"], "from 0 to 1,000,000"),
    "a tokenizer file": (sparse_tokenizer, "too large for a tokenizer"),
}


@pytest.mark.parametrize("case", CASES)
def test_past_a_limit_the_refusal_is_quick_and_small(base, case):
    arguments, expected = CASES[case]
    command = [sys.executable, "-m", "tokext_assets", "extend", f"model_id={base('smol')}", "method=add", *arguments()]
    done = subprocess.run(
        command, capture_output=True, text=True, preexec_fn=capped, env=os.environ | {"OMP_NUM_THREADS": "1"}
    )
    assert done.returncode == 2 and expected in done.stderr and not Path("output").exists(), done.stderr
