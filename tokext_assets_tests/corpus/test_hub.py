import json

import pytest

from tokext_assets.config.sources import CorpusSettings, Source
from tokext_assets.corpus.build import build_corpus
from tokext_assets.corpus.documents import read_documents
from tokext_assets.errors import UserError

CARD = """---
configs:
- config_name: verified
  data_files:
  - {split: hin, path: "verified/hin-*.jsonl"}
  - {split: tam, path: "verified/tam-*.jsonl"}
- config_name: synthetic
  data_files: "synthetic/*.jsonl"
---
"""


@pytest.fixture
def dataset(tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    for name in ("verified/hin-0", "verified/hin-1", "verified/tam-0", "synthetic/all"):
        path = tmp_path / "set" / f"{name}.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(json.dumps({"body": f"{path.stem} {i}", "id": i}) + "\n" for i in range(40)))
    (tmp_path / "set" / "README.md").write_text(CARD)
    return {"hf_dataset": str(tmp_path / "set"), "text_field": "body"}


@pytest.mark.parametrize("streaming", [True, False])
def test_a_split_is_read_whole_and_sampled_across_its_shards(dataset, tmp_path, streaming):
    keys = dataset | {"hf_config": "verified", "hf_split": "hin", "streaming": streaming}
    assert list(read_documents(Source(**keys))) == [f"hin-{shard} {i}" for shard in (0, 1) for i in range(40)]
    sampled = list(build_corpus(CorpusSettings(**keys, samples=16), tmp_path / "out", hold_out=False).train())
    assert [sum(text.startswith(f"hin-{shard}") for text in sampled) for shard in (0, 1)] == [8, 8]


def test_data_files_and_data_dir_reach_the_loader(dataset):
    assert (
        next(read_documents(Source(**dataset, hf_name="verified", hf_data_files="verified/tam-0.jsonl"))) == "tam-0 0"
    )
    folder = {"hf_dataset": "json", "hf_data_dir": f"{dataset['hf_dataset']}/synthetic", "text_field": "body"}
    assert next(read_documents(Source(**folder))) == "all 0"


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"hf_name": "verified", "hf_split": "xyz"}, "verified, synthetic.*hin, tam"),
        ({"hf_name": "nope"}, "configs are: verified, synthetic"),
        ({"hf_name": "synthetic", "text_field": "text"}, "columns are: body, id"),
    ],
)
def test_a_data_set_that_does_not_load_lists_what_there_is(dataset, keys, expected):
    with pytest.raises(UserError, match=expected):
        next(read_documents(Source(**dataset | keys)))
