import json
from types import SimpleNamespace

import pytest
import requests

from tokext_assets.config.sources import CorpusSettings, Source
from tokext_assets.corpus.build import build_corpus
from tokext_assets.corpus.documents import read_documents
from tokext_assets.utils.errors import UserError
from tokext_assets_tests.conftest import HINDI, lines, write_lines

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
    assert len(sampled) == 16 and all(sum(text.startswith(f"hin-{shard}") for text in sampled) > 3 for shard in (0, 1))


def test_an_engine_reads_about_as_much_of_a_stream_as_it_uses(
    tokext, model, extended, tmp_path, monkeypatch, short_fit
):
    from tokext_assets.corpus import hub

    (tmp_path / "stream").mkdir()
    for shard in range(4):
        rows = ({"text": f"{text} {shard} {copy}"} for copy in range(40) for text in lines(HINDI))
        write_lines(tmp_path / f"stream/{shard}.jsonl", map(json.dumps, rows))
    read, original = [], hub.read_shard
    monkeypatch.setattr(hub, "read_shard", lambda *given: (read.append(text) or text for text in original(*given)))
    monkeypatch.setattr("tokext_assets.config.initialisers.CORPUS_CHARS", 20_000)
    keys = {"calibrated__tokens": 200, "calibrated__reference_tokens": 100, "refine__tokens": 1}
    arguments = {"base_model": model(), "extended_tokenizer": extended("smol"), "corpus__hf_dataset": "./stream"}
    tokext("init-embeddings", method="calibrated", **keys, **arguments)
    assert 20_000 <= sum(map(len, read)) < 21_000  # Of 900,000.


def test_short_streams_leave_their_share_to_the_long_ones(tmp_path, monkeypatch):
    monkeypatch.setattr("tokext_assets.corpus.sampling.LEAST_CHARS_OF_A_STREAM", 400)
    monkeypatch.setattr("tokext_assets.corpus.sampling.CHARS_PER_STREAM", 100)
    (tmp_path / "stream").mkdir()
    for shard, size in enumerate((2, 5000, 3, 4)):
        write_lines(tmp_path / f"stream/{shard}.jsonl", (json.dumps({"text": f"{shard} {i}"}) for i in range(size)))
    report = build_corpus(CorpusSettings(hf_dataset="./stream", samples=100), tmp_path / "out", hold_out=False).report
    assert report["train_docs"] == 100 and report["rows_read"] < 400 and report["share_read"] is None
    assert "the beginnings of 4 of its 4 shards" in report["warnings"][0]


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


def test_without_streaming_only_the_named_split_is_prepared(dataset, tmp_path):
    (tmp_path / "set/verified/tam-0.jsonl").write_text("not JSON")
    assert len(list(read_documents(Source(**dataset, hf_name="verified", hf_split="hin[:50]", streaming=False)))) == 50


def test_a_busy_hub_is_asked_again(dataset, monkeypatch):
    import datasets

    statuses = [503, 503]

    def busy_at_first(*arguments, original=datasets.load_dataset, **options):
        if statuses:
            error = requests.HTTPError("Service Unavailable")
            error.response = SimpleNamespace(status_code=statuses.pop())
            raise FileNotFoundError("Couldn't find any data file") from error
        return original(*arguments, **options)

    monkeypatch.setattr(datasets, "load_dataset", busy_at_first)
    monkeypatch.setattr("tokext_assets.utils.retry.RETRY_SECONDS", (0, 0))
    assert next(read_documents(Source(**dataset, hf_name="synthetic"))) == "all 0" and not statuses
