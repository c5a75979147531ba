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
from tokext_assets.corpus.cleaning import make_cleaner
from tokext_assets.corpus.sentences import sentences_of
from tokext_assets.utils.errors import UserError
from tokext_assets_tests.conftest import ENGLISH, HINDI, VIETNAMESE, lines, write_lines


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


def test_a_corpus_mostly_in_another_script_is_refused(tmp_path):
    hindi, path = (
        load_language("hindi", tmp_path),
        str(write_lines(tmp_path / "a.txt", lines(ENGLISH) + lines(HINDI)[:20])),
    )
    with pytest.raises(UserError, match="mostly in another script.*min_script_share"):
        build_corpus(CorpusSettings(path=path), tmp_path / "out", language=hindi)
    report = build_corpus(CorpusSettings(path=path, min_script_share=0.1), tmp_path / "mixed", language=hindi).report
    assert 0.1 < report["script_share"] < 0.5 and not report["warnings"]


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


@pytest.mark.parametrize(
    ("stored", "typed"),
    [
        *(
            (unicodedata.normalize("NFD", text), text)
            for text in (VIETNAMESE[0], "한국어 문장", "がっこう", "أحمد", "কোন")
        ),
        ("\ufedb\ufe98\ufe8e\ufe8f \ufefb \ufdfa", "كتاب لا \ufdfa"),
        ("of\ufb01ce \u2f08", "office 人"),
        # These are as people type them, although NFC or NFKC would change them.
        *((text, text) for text in ("ल\u095cका", "x² น้ำ", "ب\u0651\u064e", "ന്\u200d")),
    ],
)
def test_a_corpus_is_read_in_the_form_that_people_type(tmp_path, stored, typed):
    path = str(write_lines(tmp_path / "a.txt", [f"{stored} {number}" for number in range(4)]))
    corpus = build_corpus(CorpusSettings(path=path), tmp_path / "out")
    assert sorted([*corpus.train(), *corpus.heldout()]) == [f"{typed} {number}" for number in range(4)]
    assert corpus.report["retyped_rows"] == (4 if stored != typed else 0)
    kept = build_corpus(CorpusSettings(path=path, as_typed=False), tmp_path / "kept")
    assert all(text.startswith(stored) for text in kept.train())


def test_a_link_or_an_address_takes_no_unspaced_text_along():
    clean = make_cleaner()
    assert clean("出典https://example.org/1（朝刊）。本文")[0] == "出典 （朝刊）。本文"
    assert clean("ติดต่อdesk@example.orgวันนี้")[0] == "ติดต่อ วันนี้"


def test_an_empty_shard_is_named(tmp_path):
    (folder := tmp_path / "set").mkdir()
    write_lines(folder / "a.txt", lines(HINDI))
    (folder / "b.txt").touch()
    assert "b.txt" in build_corpus(CorpusSettings(path=str(folder)), tmp_path / "out").report["warnings"][0]
    (folder / "c.txt.gz").touch()
    with pytest.raises(UserError, match="c.txt.gz has 0 bytes"):
        build_corpus(CorpusSettings(path=str(folder)), tmp_path / "again")


def test_the_saving_on_decomposed_input_is_reported(tokext, base, tmp_path):
    path = write_lines(tmp_path / "a.txt", VIETNAMESE)
    keys = {"model_id": base("smol"), "method": "add", "extension_size": 100, "min_documents": 1, "corpus__path": path}
    printed = tokext("extend", language="vietnamese", **keys).out
    counts = [
        sum(len(from_pretrained(folder).tokenize(unicodedata.normalize("NFD", text))) for text in VIETNAMESE)
        for folder in (base("smol"), "output/tokenizer_extension/add")
    ]
    assert re.search(rf"decomposed text .* falls from [5-9]\d% to {1 - counts[1] / counts[0]:.0%} ", printed)
