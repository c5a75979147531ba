import re
import sys
import tempfile
import unicodedata
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tokext_assets import from_pretrained
from tokext_assets.config.languages import load_language
from tokext_assets.config.sources import CorpusSettings
from tokext_assets.corpus import counting
from tokext_assets.corpus.build import build_corpus
from tokext_assets.corpus.chunks import Chunking
from tokext_assets.corpus.cleaning import Cleaning, make_cleaner
from tokext_assets.corpus.sentences import sentences_of
from tokext_assets.errors import UserError
from tokext_assets_tests.conftest import ENGLISH, HINDI, VIETNAMESE, write_lines


@pytest.mark.parametrize(
    ("normalizer", "raw", "cleaned"),
    [
        ("none", "\ufeffa\0b  c\t d\n\ne ", "ab c d\n\ne"),
        ("none", 'see HTTPS://x.org/a?b="c" or www.x.org, now', 'see "c" or now'),
        ("none", "write to a.b+c@mail.example.org today @home", "write to today @home"),
        ("none", "x² น้ำ ന്\u200d \u0958", "x² น้ำ ന്\u200d \u0958"),
        ("nfkc", "x² ﬁ", "x2 fi"),
        ("devanagari", "है| क्\u200dष", "है। क्ष"),
    ],
)
def test_cleaning(normalizer, raw, cleaned):
    assert make_cleaner(normalizer)(raw) == (cleaned, cleaned.encode())


def test_a_missing_normalizer_gives_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "indicnlp.normalize.indic_normalize", None)
    with pytest.raises(UserError, match="pip install indic-nlp-library"):
        make_cleaner("devanagari")


@settings(max_examples=40)
@given(st.lists(st.text("ab \t", max_size=6), max_size=60), st.integers(1, 8))
def test_the_splits_are_disjoint_by_content_and_every_row_is_accounted_for(texts, cap):
    texts += ["one  raw", "two\traw"]
    with tempfile.TemporaryDirectory() as folder:
        source = CorpusSettings(
            path=str(write_lines(Path(folder, "a.txt"), texts)), heldout_fraction=0.4, heldout_docs=cap
        )
        corpus = build_corpus(source, Path(folder, "out"))
        train, heldout, report = list(corpus.train()), list(corpus.heldout()), corpus.report

    def clean(text):
        return make_cleaner()(text)[0]

    assert sorted([*train, *map(clean, heldout)]) == sorted({clean(text) for text in texts} - {""})
    assert 1 <= len(heldout) <= cap and set(heldout) <= set(texts)
    assert len(train) + len(heldout) + sum(report["dropped"].values()) == report["rows_read"] == len(texts)


@pytest.mark.parametrize(("path", "warnings"), [(HINDI, 0), (ENGLISH, 1)])
def test_a_corpus_mostly_in_another_script_warns(tmp_path, path, warnings):
    hindi = load_language("hindi", tmp_path)
    report = build_corpus(CorpusSettings(path=str(path)), tmp_path / "out", language=hindi).report
    assert sum("another script" in warning for warning in report["warnings"]) == warnings


def count_words(texts, max_words, phrase_characters=None, keeps_whitespace=False):
    return counting.count_words(
        texts, counting.Counting(max_words, Chunking(phrase_characters, keeps_whitespace), True)
    )


def as_counter(counts):
    return Counter(dict(zip(counts.words.to_pylist(), counts.counts.tolist(), strict=True)))


@given(st.lists(st.lists(st.text("ab ക", min_size=1, max_size=30), max_size=40), max_size=8))
def test_counts_are_those_of_a_plain_counter(batches):
    expected = Counter(chunk for batch in batches for text in batch for chunk in re.findall("^[^ ]+| [^ ]*", text))
    counted = count_words([pa.array(["sliced off", *batch])[1:] for batch in batches], 10_000)
    assert list(as_counter(counted).items()) == list(expected.items())
    documents = [set(re.findall("^[^ ]+| [^ ]*", text)) for batch in batches for text in batch]
    bits = [len({n % 64 for n, words in enumerate(documents) if word in words}) for word in expected]
    assert not expected or np.bitwise_count(counted.documents.view(np.uint64)).tolist() == bits


@given(st.text("aകé😀, \n", min_size=1, max_size=40), st.sampled_from(["aക", "é😀", ","]))
def test_a_phrase_goes_on_after_its_own_characters_of_any_width(text, characters):
    chunks, _ = Chunking(frozenset(characters)).of(pa.array([text]))
    assert chunks.to_pylist() == re.split(f"(?<=[^{characters}])(?= )", text)


@given(st.lists(st.sampled_from(["क" * 30, "a", ".", "।", " ", "\n", "\xa0"]), max_size=20).map("".join))
def test_sentences_end_at_a_line_end_or_at_space_after_a_full_stop(text):
    assert sentences_of(text) == [part for part in re.split(r"(?<=[.।])\s+|\s*\n\s*", text) if len(part) >= 30]


def test_indentation_stays_in_one_chunk_but_for_its_last_space():
    counted = count_words([pa.array(["if a:\n    b  c"])], 99, keeps_whitespace=True)
    assert list(as_counter(counted)) == ["if", " a:\n   ", " b ", " c"]


def test_pruning_on_the_way_keeps_frequent_words_and_counts_the_rest(monkeypatch):
    monkeypatch.setattr(counting, "_NEVER_PRUNED_BELOW", 1)
    counts = count_words([pa.array([f"{i} the {i}"]) for i in range(500)], 10)
    assert as_counter(counts)[" the"] == 500 and counts.counts.sum() + counts.dropped == 1500


def test_phrases_end_only_after_other_characters():
    assert as_counter(count_words([pa.array(["a b, c a"])], 99, frozenset("abc"))) == {"a b,": 1, " c a": 1}


def test_the_cap_bounds_unspaced_text_and_keeps_what_is_frequent():
    documents = [f"{i}" + "ก" * 5000 + " the the" for i in range(200)]
    counts = count_words([pa.array(documents)], max_words=500)
    assert counts.words.nbytes < 500 * (counting.BYTES_PER_WORD + 8) and counts.dropped > 0
    assert as_counter(counts)[" the"] == 400


def test_weights_are_shares_of_the_text():
    large, small = (
        count_words([pa.array(["aa"] * 1000)], 9),
        count_words([pa.array(["b", "c", "d"])], 9),
    )
    mixed = as_counter(counting.weighted([large, small], [1, 3], 9))
    assert (2 * mixed["aa"], mixed["b"] + mixed["c"] + mixed["d"]) == (2000, 6000)


def test_a_decomposed_corpus_is_warned_of_with_the_key_that_mends_it(tmp_path):
    path = write_lines(tmp_path / "a.txt", [unicodedata.normalize("NFD", text) for text in VIETNAMESE])
    keys = {"settings": CorpusSettings(path=str(path)), "language": load_language("vietnamese", tmp_path)}
    assert "script_normalizer=nfc" in build_corpus(folder=tmp_path / "raw", **keys).report["warnings"][-1]
    mended = build_corpus(folder=tmp_path / "mended", cleaning=Cleaning("nfc"), hold_out=False, **keys)
    assert list(mended.train()) == VIETNAMESE and not mended.report["warnings"]


def test_the_saving_on_decomposed_input_is_reported(tokext, base, tmp_path):
    path = write_lines(tmp_path / "a.txt", VIETNAMESE)
    keys = {"model_id": base("smol"), "method": "add", "extension_size": 100, "corpus__path": path}
    printed = tokext("extend", language="vietnamese", **keys).out
    counts = [
        sum(len(from_pretrained(folder).tokenize(unicodedata.normalize("NFD", text))) for text in VIETNAMESE)
        for folder in (base("smol"), "output/tokenizer_extension/add")
    ]
    assert re.search(rf"decomposed text .* falls from [5-9]\d% to {1 - counts[1] / counts[0]:.0%} ", printed)
