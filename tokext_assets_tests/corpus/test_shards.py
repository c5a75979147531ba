"""However a source is split, stored and shared out, the corpus is the same; and a sample is of all of it."""

import json
import tempfile
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tokext_assets
from tokext_assets.config.sources import CorpusSettings
from tokext_assets.corpus import build as building
from tokext_assets.corpus import counting, sampling, selection, shards
from tokext_assets.corpus.build import build_corpus
from tokext_assets.corpus.chunks import Chunking
from tokext_assets.corpus.cleaning import content_hash, make_cleaner
from tokext_assets.evaluation.metrics.overlap import overlapping_documents
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.workers import Workers
from tokext_assets_tests.conftest import (
    CORPORA,
    HINDI,
    build,
    lines,
    load,
    needs_corpora,
    stored,
    write_lines,
)

COUNTING = counting.Counting(10_000, Chunking(), True)


def write_rows(path, texts):
    if path.suffix == ".parquet":
        pq.write_table(pa.table({"text": pa.array(texts, pa.string())}), path, row_group_size=3)
    else:
        write_lines(path, [json.dumps({"text": text}) for text in texts] if path.suffix == ".jsonl" else texts)
    return str(path)


def plainly(texts, samples, diversify, heldout_docs):
    """The slow, obvious version: the training text, and the raw held-out text."""
    distinct = {}
    for text in texts:
        distinct.setdefault(make_cleaner()(text)[0], text)
    distinct.pop("", None)

    def highest(among, count):
        return sorted(among, key=lambda text: -content_hash(text.encode()))[:count]

    kept = highest(distinct, samples) if diversify else list(distinct)[:samples]
    heldout = highest(kept, min(heldout_docs, max(1, int(len(kept) * 0.3))))
    return [text for text in distinct if text in kept and text not in heldout], [distinct[text] for text in heldout]


@settings(max_examples=40)
@given(
    st.lists(st.text("aകb  ", max_size=5), max_size=40),
    st.sampled_from([".txt", ".jsonl", ".parquet"]),
    st.sampled_from([17, 90, 10**6]),
    st.integers(2, 30),
    st.booleans(),
    st.booleans(),
)
def test_the_corpus_is_that_of_the_plain_rule(texts, suffix, shard_bytes, samples, diversify, keep_copy):
    texts = [*texts, "one  raw", "two raw"]
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(shards, "SHARD_BYTES", shard_bytes * (20 if suffix == ".parquet" else 1))
        patch.setattr(selection, "HASHES_IN_A_TASK", 15)
        patch.setattr(counting, "_BYTES_BETWEEN_FLUSHES", 1)
        keys = {"samples": samples, "diversify": diversify, "keep_copy": keep_copy, "heldout_docs": 4}
        source = CorpusSettings(path=write_rows(Path(folder, f"a{suffix}"), texts), heldout_fraction=0.3, **keys)
        corpus = build_corpus(source, Path(folder, "out"))
        train, heldout = plainly(texts, samples, diversify, 4)
        assert (list(corpus.train()), list(corpus.heldout())) == (train, heldout)
        counted, expected = counting.count_corpus(corpus, COUNTING), counting.count_words([pa.array(train)], COUNTING)
        assert counted.words == expected.words and (counted.documents == expected.documents).all()
        assert (counted.counts == expected.counts).all()
        report = corpus.report
    assert report["train_chars"] == sum(map(len, train))
    assert len(train) + len(heldout) + sum(report["dropped"].values()) == report["rows_read"]
    assert report["rows_read"] == len(texts) or not diversify


def test_a_sample_and_its_held_out_part_come_from_all_of_one_sorted_file(tmp_path):
    path = write_rows(tmp_path / "a.jsonl", [f"{half} {i}" for half in "ab" for i in range(1000)])
    corpus = build_corpus(CorpusSettings(path=path, samples=800, heldout_fraction=0.25), tmp_path / "out")
    for texts in (corpus.train(), corpus.heldout(), corpus.train_sample(2000)):
        counts = Counter(text[0] for text in texts)
        assert 0.4 < counts["a"] / counts.total() < 0.6
    assert "100% of it was read, and a random sample of 800" in corpus.report["warnings"][0]


@needs_corpora
def test_two_languages_in_one_file_learn_what_they_do_from_two(base, tmp_path):
    import gzip

    halves = [gzip.open(CORPORA / name / "train.jsonl.gz").readlines()[:1000] for name in ("hindi", "malayalam")]  # noqa: SIM115
    Path("languages").mkdir()
    Path("languages/both.yaml").write_text("name: both\nscript: [devanagari, malayalam]")
    for name, rows in {"one": halves[0] + halves[1], "two-0": halves[0], "two-1": halves[1]}.items():
        Path(f"{name}.jsonl").write_bytes(b"".join(rows))
    for name in ("one", "two"):
        keys = {"corpus": {"path": f"{name}*.jsonl", "samples": 800}, "extension_size": 1000, "output_dir": name}
        tokext_assets.extend(model_id=base("smol"), method="add", language="both", **keys)
    assert Path("one/add/tokenizer.json").read_bytes() == Path("two/add/tokenizer.json").read_bytes()
    news = {"path": CORPORA / "malayalam/ntrex.txt", "num_docs": 100}
    assert tokext_assets.evaluate(tokenizer="one/add", corpus=news)["metrics"]["fertility"] < 7


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
def test_of_a_large_source_only_random_shards_are_read(tmp_path, monkeypatch, suffix):
    path = write_rows(tmp_path / f"a{suffix}", [f"{i:05}" for i in range(3000)])
    monkeypatch.setattr(shards, "SHARD_BYTES", Path(path).stat().st_size // (25 if suffix == ".parquet" else 100))
    monkeypatch.setattr(sampling, "LEAST_CHARS_OF_FILES", 1000)
    corpus = build_corpus(CorpusSettings(path=path, samples=600), tmp_path / "out")
    share = corpus.report["share_read"]
    assert 0.2 < share < 0.3 and share == pytest.approx(corpus.report["rows_read"] / 3000, abs=0.01)
    assert (
        {int(text) // 1000 for text in corpus.train()} == {int(text) // 1000 for text in corpus.heldout()} == {0, 1, 2}
    )


def test_a_bad_line_of_a_split_file_has_its_number_in_the_whole_file(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_BYTES", 100)
    rows = [b'{"text": "%d"}' % i for i in range(60)]
    rows[40], rows[41:50] = b'{"text": "\xff"}', [b'{"other": 1}'] * 9
    Path("a.jsonl").write_bytes(b"\n".join(rows))
    report = build_corpus(CorpusSettings(path="a.jsonl"), tmp_path / "out").report
    assert report["dropped"] == {"unparsable": 1, "not_text": 9} and "a.jsonl line 41," in report["warnings"][0]


def test_a_large_corpus_is_read_in_place_even_after_it_moved(project, monkeypatch, grid):
    monkeypatch.setattr(building, "COPIED_BYTES", 10_000)
    monkeypatch.setattr(building, "STORED_SAMPLE_CHARS", 1000)
    monkeypatch.setattr(shards, "SHARD_BYTES", 4000)
    build("add", until="corpus")
    (folder,) = (folder for folder in stored("corpus") if (folder / "chosen.npz").is_file())
    report = load(folder / "corpus_report.json")
    assert sum(pq.read_metadata(part).num_rows for part in folder.glob("train*")) < report["train_docs"] / 2
    Path("hindi.txt").rename("moved.txt")
    corpora = {"hindi": {"path": "moved.txt"}}
    in_place = build("add", until="tokenizer", corpora=corpora).lineage
    copied = build("add", until="tokenizer", corpora={"hindi": corpora["hindi"] | {"keep_copy": True}}).lineage
    assert in_place["corpus"] == folder.name != copied["corpus"]
    assert len({(folder / "tokenizer.json").read_bytes() for folder in stored("tokenizer")}) == 1


def test_a_source_that_shrank_is_noticed(tmp_path):
    path = write_lines(tmp_path / "a.txt", lines(HINDI))
    corpus = build_corpus(CorpusSettings(path=str(path), keep_copy=False), tmp_path / "out")
    assert sum(overlapping_documents(lines(HINDI), [corpus], make_cleaner())) == corpus.report["train_docs"]
    write_lines(path, lines(HINDI)[:9])
    with pytest.raises(UserError, match="changed while it was being read"):
        list(corpus.train())


def test_a_finished_shard_is_not_read_again(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_BYTES", 4000)
    source, workers = CorpusSettings(path=str(HINDI)), Workers(scratch=tmp_path / "work")
    opened, original = [], shards.FileShard.documents

    def documents(shard, tally):
        opened.append(shard.pieces[0].span.number)
        if len(opened) == 3:
            raise KeyboardInterrupt
        return original(shard, tally)

    monkeypatch.setattr(shards.FileShard, "documents", documents)
    with pytest.raises(KeyboardInterrupt):
        build_corpus(source, tmp_path / "out", workers=workers)
    assert build_corpus(source, tmp_path / "out", workers=workers).report["rows_read"] == len(lines(HINDI))
    assert sorted(opened) == sorted([0, 1, 2, 3, opened[2]]) and not list(Path("work").glob("[!.]*"))
