import os
import threading
import time
from pathlib import Path

import pytest

from tokext_assets.config.execution import DaskSettings
from tokext_assets.corpus import shards
from tokext_assets.utils import workers
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.workers import Workers
from tokext_assets_tests.conftest import build, stored
from tokext_assets_tests.dask_cluster import dask_cluster
from tokext_assets_tests.defs.servers import free_port


def process_id(task, stem):
    if task == "die":
        os._exit(1)
    yield os.getpid()


def test_a_small_job_starts_no_process_and_a_dead_one_loses_no_finished_shard(tmp_path):
    with Workers().job("a") as job:
        assert set(job.map("", process_id, dict.fromkeys("ab"), 1000)) == {os.getpid()}
    two = DaskSettings(workers=2).workers_in(tmp_path)
    with pytest.raises(UserError, match="a worker died"), two.job("a") as job:
        first = list(job.map("", process_id, dict.fromkeys("ab"), 1000))
        job.map("", process_id, {"c": "die", "d": "die"}, 1000)
    with two.job("a") as job:
        assert os.getpid() not in first and list(job.map("", process_id, dict.fromkeys("ab", "die"), 1000)) == first


def test_gc_frees_killed_work_but_not_running_work(project, tokext):
    with Workers(scratch=Path(".tokext/resume/shards")).job("running") as job:
        (killed := job.folder.with_name("killed")).mkdir()
        tokext("gc")
        assert job.folder.is_dir() and not killed.exists()


def test_a_scheduler_that_is_not_there_is_named(project, monkeypatch):
    monkeypatch.setattr(workers, "CONNECT_SECONDS", 0.2)
    with pytest.raises(UserError, match="no Dask scheduler answers at tcp://127.0.0.1.*dask.scheduler=null"):
        build("add", until="corpus", dask={"scheduler": f"tcp://127.0.0.1:{free_port()}"})


def test_a_cluster_that_loses_a_worker_builds_what_one_process_does(project, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_BYTES", 2000)
    kinds = {"tokenizer": "tokenizer.json", "tokenized": "train.bin", "overlaps": "measurement.json"}

    def built(**dask):
        build("add", until="tokenized", dask=dask)
        found = {(kind, f.name): (f / name).read_bytes() for kind, name in kinds.items() for f in stored(kind)}
        Path(".tokext").rename(f"home-{len(list(Path().glob('home-*')))}")
        return found

    def kill_midway(worker):
        while not (list(Path(".tokext/resume/shards").glob("*/scan-*.done")) or Path("home-0").exists()):
            time.sleep(0.005)
        worker.kill()

    with dask_cluster(2) as (address, processes), monkeypatch.context() as patch:
        here = []
        patch.setattr(workers, "_run", lambda *given, run=workers._run: here.append(str(given[1])) or run(*given))
        threading.Thread(target=kill_midway, args=processes[:1], daemon=True).start()
        on_cluster = built(scheduler=address)
        assert processes[0].poll() and not any("hindi.txt" in task for task in here)
    assert len(on_cluster) == 4 and on_cluster == built()
