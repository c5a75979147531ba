from concurrent.futures import ThreadPoolExecutor

import pytest

from tokext_assets.errors import UserError
from tokext_assets.store.artifacts import ArtifactStore
from tokext_assets.store.results import Results
from tokext_assets_tests.conftest import edit


def test_an_artifact_is_built_once_and_a_failed_build_leaves_nothing(tmp_path):
    store, builds = ArtifactStore(tmp_path), []

    def failing(folder):
        (folder / "half").write_text("written")
        raise RuntimeError

    with pytest.raises(RuntimeError):
        store.get("kind", "key", failing)
    assert not list((tmp_path / "artifacts" / "kind").iterdir())
    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(lambda _: store.get("kind", "key", builds.append), range(6)))
    assert len(builds) == 1 and sorted(artifact.reused for artifact in found) == [False] + [True] * 5


def test_a_result_is_added_when_it_differs_from_the_latest(tmp_path):
    results = Results(tmp_path)
    for run, value in enumerate("aaba"):
        results.add("bpb", str(run), {"language": "l", "method": "m", "label": None, "fingerprints": value})
    assert [(record["run_id"], record["fingerprints"]) for record in results.history()] == [
        ("0", "a"),
        ("2", "b"),
        ("3", "a"),
    ]
    edit(results.files()[0], format_version=99)
    with pytest.raises(UserError, match="newer tokext"):
        results.history()
