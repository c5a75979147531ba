import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tokext_assets.pipeline.registry import warehouse_of
from tokext_assets.pipeline.store.artifacts import Address, ArtifactStore
from tokext_assets.pipeline.store.results import Results
from tokext_assets_tests.conftest import build

HOME = Path(".tokext")


def test_an_artifact_is_built_once_and_a_failed_build_leaves_nothing(tmp_path):
    store, builds = ArtifactStore(tmp_path), []

    def failing(folder):
        (folder / "half").write_text("written")
        raise RuntimeError

    with pytest.raises(RuntimeError):
        store.get(Address("kind", "key"), failing)
    assert not list((tmp_path / "artifacts" / "kind").iterdir())
    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(lambda _: store.get(Address("kind", "key"), builds.append), range(6)))
    assert len(builds) == 1 and sorted(artifact.reused for artifact in found) == [False] + [True] * 5


def copy_of(record, method="m", key="a", text="t", **changes):
    fields = record.model_dump(exclude={"created_at"}) | {"method": method, "fingerprints": {"tokenizer": key}}
    return fields | {"sets": [each | {"comparison_key": text} for each in fields["sets"]]} | changes


def test_a_result_is_added_when_it_differs_from_the_latest(project):
    build("add", until="tokenizer")
    results = Results(HOME)
    (record,) = results.history()
    for run, value in enumerate("aaba"):
        results.add(copy_of(record, key=value, run_id=str(run)))
    assert [record.run_id for record in results.history(recipe_name="m")] == ["0", "2", "3"]


def test_a_warehouse_that_grew_by_steps_equals_one_built_at_once(project, tmp_path_factory):
    build("add")
    records, others = Results(HOME).history(), ("checkpoints", "base_changes", "warehouse_records")
    steps = st.tuples(
        st.sampled_from(records), *(st.sampled_from(names) for names in ("mn", "abc", "tu")), st.integers(0, 5)
    )

    @settings(max_examples=4)
    @given(st.lists(steps, min_size=4, max_size=6))
    def check(history):
        results, warehouse = Results(home := tmp_path_factory.mktemp("home")), warehouse_of(home)
        for record, method, key, text, luck in history:
            results.add(copy_of(record, method, key, text))
            if luck == 1 and len(results.files()) > 1:
                results.files()[0].unlink()
            warehouse.publish()
        grown = [warehouse.query(f"select * from {table} order by all") for table in (*warehouse.columns, *others)]
        warehouse.path.unlink()
        warehouse.publish()
        assert grown == [
            warehouse.query(f"select * from {table} order by all") for table in (*warehouse.columns, *others)
        ]
        for table, rows in zip(("fertility", "bpb"), grown, strict=False):
            latest = [results.latest("hindi", method, table) for method in "mn"]
            rows = [row for row in rows.to_pylist() if row["is_latest"] and row["role"] == "heldout"]
            assert {r["result_id"] for r in rows if r["method"] != "base"} == {r.result_id for r in latest if r}
            assert {r["comparison_key"] for r in rows if r["method"] == "base"} == {
                r.sets[0].comparison_key for r in latest if r
            }

    check()


def test_one_more_result_reads_no_other(project, monkeypatch):
    build("add", "expand")
    warehouse_of(HOME).publish()
    results, read = Results(HOME), []
    record, _ = results.add(copy_of(results.latest("hindi", "expand", "bpb")))
    monkeypatch.setattr(
        Results, "read", lambda self, path, original=Results.read: read.append(path) or original(self, path)
    )
    assert warehouse_of(HOME).publish().rows["bpb"] == 10 and read == [results.path(record)]


def test_the_warehouse_is_read_only_and_survives_a_reader_and_its_loss(project, refusal, sql):
    assert "no results yet" in refusal("sql", "select 1")
    build("add", until="tokenizer")
    for query in ("drop table fertility", "copy fertility to 'leak.csv'", "select nothing"):
        assert "the query failed" in refusal("sql", query)
    with duckdb.connect(HOME / "warehouse.duckdb") as notebook:
        build("expand", until="tokenizer")
        warehouse_of(HOME).publish()
        assert notebook.execute("select count(*) from fertility").fetchall() == [(4,)]
    rows = sql("select * from fertility")
    with duckdb.connect(HOME / "warehouse.duckdb") as notebook:
        notebook.execute("delete from fertility")
    assert len(rows) == 6 and sql("select * from fertility") == rows
    (HOME / "warehouse.duckdb").write_text("damaged")
    assert sql("select * from fertility") == rows
    shutil.rmtree(HOME / "hashes")
    assert sql("select * from fertility") == rows
