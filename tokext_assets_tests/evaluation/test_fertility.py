import json

import numpy as np
import pytest
from tokenizers import Tokenizer

from tokext_assets.corpus.cleaning import make_cleaner
from tokext_assets.evaluation.metrics import fertility
from tokext_assets.evaluation.metrics.overlap import overlapping_documents
from tokext_assets.evaluation.statistics import paired_change
from tokext_assets.tokenizer.opening import open_tokenizer
from tokext_assets_tests.conftest import ENGLISH, HINDI, lines, load, write_lines


def test_the_report_counts_raw_text_with_no_special_tokens(tokext, base, tmp_path):
    texts = ["  raw  www.example.org ", "दो\u00a0शब्द", "x" * 9000]
    write_lines(tmp_path / "a.jsonl", [json.dumps({"tgt": text}) for text in ["skipped", " ", *texts, "beyond"]])
    tokenizer = Tokenizer.from_file(str(base("llama2") / "tokenizer.json"))
    ids = [i for text in texts for i in tokenizer.encode(text, add_special_tokens=False).ids]
    tokenizer.enable_truncation(8)
    (tmp_path / "truncating").mkdir()
    tokenizer.save("truncating/tokenizer.json")
    keys = {"corpus__text_field": "tgt", "corpus__skip_docs": 1, "corpus__num_docs": 3, "batch_size": 2}
    printed = tokext("evaluate", tokenizer="truncating", corpus__path="a.jsonl", output="out/r.json", **keys).out
    report = load("out/r.json")
    assert report == json.loads(printed) and (report["label"], report["vocab_size"]) == (
        "truncating",
        tokenizer.get_vocab_size(),
    )
    chars = sum(map(len, texts))
    assert report["totals"].items() >= {"docs": 3, "words": 5, "tokens": len(ids), "chars": chars}.items()
    expected = {"fertility": round(len(ids) / 5, 4), "chars_per_token": round(chars / len(ids), 3)}
    assert report["metrics"].items() >= (expected | {"unique_tokens_used": len(set(ids))}).items()


def test_against_a_base_and_a_parallel_text(tokext, refusal, base, extended):
    def report(tokenizer, path, **keys):
        return json.loads(tokext("evaluate", tokenizer=tokenizer, corpus__path=path, corpus__num_docs=30, **keys).out)

    found = report(extended("smol"), HINDI, base_tokenizer=base("smol"), parallel_corpus__path=ENGLISH)
    tokens, change = found["totals"]["tokens"], found["metrics"]["tokens_vs_base"]
    assert change["value"] == pytest.approx(tokens / report(base("smol"), HINDI)["totals"]["tokens"] - 1)
    assert change["low"] < change["value"] < change["high"] < 0 < found["metrics"]["new_tokens_used_share"] <= 1
    assert found["metrics"]["parity"] == round(tokens / report(extended("smol"), ENGLISH)["totals"]["tokens"], 4)
    assert "one for one" in refusal(
        "evaluate", tokenizer=base("smol"), corpus__path=HINDI, parallel_corpus__path=ENGLISH
    )


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, "corpus_source_unset"),
        ({"corpus__path": "no*.txt"}, "no file matches"),
        ({"corpus__path": "a.jsonl"}, "wrong_text_field"),
    ],
)
def test_refusals(refusal, base, tmp_path, keys, expected):
    write_lines(tmp_path / "a.jsonl", ['{"text": 7}'])
    assert expected in refusal("evaluate", tokenizer=base("smol"), output="r.json", **keys)


def test_the_interval_is_paired_and_covers_the_truth_about_95_times_in_100():
    rng = np.random.default_rng(0)
    changes = []
    for _ in range(200):
        before = rng.gamma(3, 100, 120)
        changes.append(paired_change(before, before * rng.normal(0.7, 0.05, 120)))
    assert 0.9 <= np.mean([change.low <= -0.3 <= change.high for change in changes]) <= 0.99
    assert max(change.high - change.low for change in changes) < 0.03  # Unpaired, it would be about 0.2.
    assert paired_change([2], [1]).low is None


def test_overlap_finds_a_sentence_inside_a_training_paragraph():
    training = lines(ENGLISH)[:5]
    evaluation = [training[0].replace(" ", "  "), training[1].split(". ")[1], lines(ENGLISH)[9], "Yes."]
    assert overlapping_documents(evaluation, [*training, "Yes. It is."], make_cleaner()) == [True, True, False, False]


@pytest.mark.parametrize(("name", "keys"), [("smol", {"pretokenizer": "phrases"}), ("llama2", {})])
def test_a_long_document_is_counted_in_parts_to_the_same_total(extended, monkeypatch, name, keys):
    files, documents = open_tokenizer(extended(name, **keys)), [HINDI.read_text() + ENGLISH.read_text(), "a b"]
    whole = fertility.measure_fertility(files, documents, "")
    monkeypatch.setattr(fertility, "LONG_DOCUMENT_CHARS", 777)
    monkeypatch.setattr(fertility, "_SEAM_CHARS", 300)
    parts = fertility.measure_fertility(files, documents, "")
    assert (parts.uses.tolist(), parts.group_tokens, parts.words) == (
        whole.uses.tolist(),
        whole.group_tokens,
        whole.words,
    )
