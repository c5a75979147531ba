"""Kills, concurrent writers and a full disk, on whole `tokext` processes."""

import hashlib
import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import duckdb
import psutil
import pytest

from tokext_assets.pipeline.registry import warehouse_of
from tokext_assets.pipeline.store.results import Results
from tokext_assets_tests.conftest import append, load
from tokext_assets_tests.defs.servers import TOKEXT, running, wait_for

pytestmark = pytest.mark.usefixtures("project")

HOME = Path(".tokext")
REPORTS = ("fertility", "bpb", "abilities")


def contents(home=HOME):
    """Of everything that is published: it must never change or vanish."""
    files = [path for kind in ("results", "artifacts") for path in (home / kind).rglob("*") if path.is_file()]
    published = (path for path in files if not any(part.startswith(".") for part in path.relative_to(home).parts))
    return {path.relative_to(home): hashlib.sha256(path.read_bytes()).hexdigest() for path in published}


def without_reports(found):
    """Reports hold times and paths."""
    timed = ("summary.json", "init_report.json")
    return {path: digest for path, digest in found.items() if path.parts[0] == "artifacts" and path.name not in timed}


def figures(home):
    sql = "select method, eval_set, {0} from {0} where is_latest order by all"
    warehouse_of(home).publish()
    return [warehouse_of(home).query(sql.format(table)).to_pylist() for table in ("fertility", "bpb")]


def writing(home=HOME):
    """A count that moves whenever a run starts or finishes writing something."""
    return len([*home.glob("artifacts/*/*"), *home.glob("results/*/*/*"), *home.glob(".*"), *home.glob("dagster")])


@pytest.mark.parametrize("kills", [2, 24])
@pytest.mark.slow
def test_kills_at_random_moments_tear_nothing_and_lose_nothing(tmp_path, kills):
    names = [f"add-{size}" for size in range(50, 50 + kills)]
    recipes = "".join(f"  {name}: {{method: add, extension_size: {name[4:]}}}\n" for name in names)
    append(tmp_path / "tokext.yaml", f"recipes:\n{recipes}")
    command = [*TOKEXT, "run", "hindi"]
    rng, before, mid_write = random.Random(0), {}, 0
    for kill in range(kills):
        # Two new arms, after the one that the last kill may have cut short.
        methods = [f"--method={name}" for name in names[max(0, kill - 1) : kill + 2]]
        with running([*command, *methods], signal.SIGKILL, stdout=subprocess.DEVNULL) as process:
            # Most of a short run is imports, where a kill proves little: each falls soon after some write.
            for _ in range(rng.randint(1, 5)):
                count = writing()
                while writing() == count and process.poll() is None:
                    time.sleep(0.005)
            time.sleep(rng.choice([0, rng.uniform(0, 0.1), rng.uniform(0, 1.5)]))
            assert process.poll() is None, "the run ended before its kill"
        mid_write += any(HOME.rglob("*.partial"))
        after = contents()
        assert before.items() <= after.items()
        before, records = after, Results(HOME).history()
        if records:
            warehouse_of(HOME).publish()
            stored = warehouse_of(HOME).query(" union ".join(f"select result_id from {name}" for name in REPORTS))
            assert set(stored.column(0).to_pylist()) == {record.result_id for record in records}
    assert mid_write >= kills // 2 or kills == 2, "too few kills fell inside a write to show anything"

    every = [f"--method={name}" for name in names]
    subprocess.run([*command, *every], check=True, stdout=subprocess.DEVNULL)
    subprocess.run([*command, *every], check=True, stdout=subprocess.DEVNULL, env=os.environ | {"TOKEXT_HOME": "calm"})
    assert before.items() <= contents().items() and len(Results(HOME).files()) == len(REPORTS) * kills
    assert without_reports(contents()) == without_reports(contents(Path("calm")))
    assert figures(HOME) == figures(Path("calm")) and not list(HOME.glob("artifacts/*/.*"))


@pytest.mark.slow
def test_six_runs_at_once_beside_a_notebook_lose_nothing(tokext):
    tokext("run", "hindi", "--method", "add", "--until", "tokenizer")
    with ExitStack() as stack:
        stack.enter_context(duckdb.connect(HOME / "warehouse.duckdb"))
        commands = [[*TOKEXT, "run", "hindi", "--method", method] for method in ("add", "replace", "expand") * 2]
        processes = [stack.enter_context(running(command)) for command in commands]
        assert [process.wait(900) for process in processes] == [0] * 6
    assert len(Results(HOME).files()) == 3 * len(REPORTS) and len(list(HOME.glob("artifacts/checkpoint/*"))) == 3
    with duckdb.connect(HOME / "warehouse.duckdb", read_only=True) as published:
        assert published.sql("select count(*) from bpb where method != 'base'").fetchall() == [(6,)]


@pytest.mark.slow
def test_two_runs_of_one_arm_at_once_each_report_their_own_budget():
    command = [*TOKEXT, "run", "hindi", "--method", "add"]
    with ExitStack() as stack:
        options = {"stdout": subprocess.PIPE, "text": True}
        runs = {
            size: stack.enter_context(running([*command, f"extension_size={size}"], **options)) for size in (20, 35)
        }
        saved = {}
        for size, process in runs.items():
            printed = process.communicate(timeout=300)[0]
            saved[size] = int(re.search(r"add needs (\d+)% fewer tokens", printed)[1])
            assert load(Path(printed.split("checkpoint: ")[1].strip(), "init_report.json"))["new_rows"] == size
    assert saved[20] < saved[35]


@pytest.mark.slow
def test_sigterm_stops_the_arms_that_run_in_other_processes(tmp_path):
    append(tmp_path / "tokext.yaml", "  wide: {max_concurrent_runs: 2}\n")
    run = [*TOKEXT, "run", "hindi", "--method", "add", "--method", "replace", "--profile", "wide"]
    with running([*run, "init.method=refine", "init.refine.tokens=10000000"]) as process:
        wait_for(lambda: any(HOME.glob("artifacts/checkpoint/.*")))
        children = psutil.Process(process.pid).children()
        process.terminate()
        assert process.wait(60) == 143 and len(children) == 2 and not any(child.is_running() for child in children)
    assert not list(HOME.glob("artifacts/checkpoint/*"))


WRITER = """
import sys
from pathlib import Path
from tokext_assets.pipeline.registry import warehouse_of
from tokext_assets.pipeline.store import results
home = Path(".tokext")
record = results.Results(home).history("hindi", "add")[0]
for i in range(10):
    results.Results(home).add(record.model_dump(exclude={"created_at"}) | {"method": f"writer-{sys.argv[1]}-{i}"})
    warehouse_of(home).publish()
"""


@pytest.mark.slow
def test_six_writers_publish_all_sixty_results(tokext):
    tokext("run", "hindi", "--method", "add", "--until", "tokenizer")
    with ExitStack() as stack:
        processes = [stack.enter_context(running([sys.executable, "-c", WRITER, i])) for i in range(6)]
        assert [process.wait(300) for process in processes] == [0] * 6
    with duckdb.connect(HOME / "warehouse.duckdb", read_only=True) as published:
        assert published.sql("select count(distinct method) from fertility where method ^@ 'writer'").fetchall() == [
            (60,)
        ]


@pytest.fixture
def small_disk(tmp_path):
    """A real file system of 64 MB, where the test may mount one."""
    HOME.mkdir()
    if subprocess.call(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", HOME], stderr=subprocess.DEVNULL):
        pytest.skip("needs the right to mount a tmpfs")
    yield
    subprocess.call(["umount", "--lazy", tmp_path / HOME])


@pytest.mark.parametrize("free_kb", [300, *(pytest.param(size, marks=pytest.mark.slow) for size in (0, 1200, 2000))])
def test_a_full_disk_is_named_and_the_next_run_carries_on(small_disk, tokext, free_kb):
    subprocess.run([*TOKEXT, "run", "hindi", "--method", "add", "--until", "tokenizer"], check=True)
    before = contents()
    (HOME / "ballast").write_bytes(bytes(shutil.disk_usage(HOME).free - 1024 * free_kb))
    done = subprocess.run([*TOKEXT, "run", "hindi", "--method", "expand"], capture_output=True, text=True)
    assert done.returncode == 2 and "space" in done.stderr and "Traceback" not in done.stderr, done.stderr
    (HOME / "ballast").unlink()
    assert before.items() <= contents().items()
    subprocess.run([*TOKEXT, "run", "hindi", "--method", "expand"], check=True)
    states = [arm["state"] for arm in json.loads(tokext("status", "hindi", "--json").out)["arms"]]
    assert states == ["fresh", "missing", "fresh"]
