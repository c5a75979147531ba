from itertools import islice, pairwise
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tokext_assets.corpus.counting import WordCounts
from tokext_assets.tokenizer.bpe import BYTE_ALPHABET, Bpe
from tokext_assets.tokenizer.files import ModelFacts, TokenizerFiles
from tokext_assets.tokenizer.opening import open_tokenizer
from tokext_assets.vocab import pair_index
from tokext_assets.vocab.learn import learn_tokens
from tokext_assets.vocab.segment import segment
from tokext_assets.vocab.target_script import holds_part_of
from tokext_assets_tests.conftest import HINDI, VIETNAMESE, lines
from tokext_assets_tests.vocab.plain_bpe import learn_plainly


def units(counts):
    """Each word is in one document of five."""
    documents = 1 << np.arange(len(counts)) % 5
    return WordCounts(pa.array(counts, pa.large_string()), np.array(list(counts.values())), documents)


def small_base():
    """`aab` is in the vocabulary, but its merge can never apply."""
    merges = [["a", "b"], ["a", "a"], ["aa", "b"], ["à", "¤"]]
    vocab = {token: i for i, token in enumerate([*BYTE_ALPHABET, *map("".join, merges)])}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    spec = {"version": "1.0", "added_tokens": [], "pre_tokenizer": byte_level}
    spec["model"] = {"type": "BPE", "vocab": vocab, "merges": merges}
    return Bpe(TokenizerFiles(spec, {}, {}, ModelFacts(), "small"))


@settings(max_examples=500)
@given(
    st.dictionaries(st.text("aabcकि ", min_size=1, max_size=14), st.integers(1, 5), min_size=1, max_size=10),
    st.sampled_from([None, frozenset("कि")]),
    st.integers(1, 3),
    st.integers(1, 3),
    st.sampled_from([(1, 1), (3, 1000), (1000, 6), (1000, 1000)]),
)
def test_the_compiled_learner_agrees_with_the_plain_one(counts, script_chars, min_frequency, min_documents, room):
    base, least = small_base(), (min_frequency, min_documents)
    plain = learn_plainly(counts, base, holds_part_of(script_chars) if script_chars else bool, *least)
    with mock.patch.multiple(pair_index, MOST_PAIRS=room[0], MOST_PLACES=room[1]):
        assert [token.parts for token in learn_tokens(units(counts), base, script_chars, *least)] == list(plain)


def test_they_agree_on_a_real_base(base):
    bpe = Bpe(open_tokenizer(base("smol")))
    counts = {f" {word}": 1 + len(word) % 3 for word in " ".join(lines(HINDI)[:8]).split()}
    fast = [token.parts for token in islice(learn_tokens(units(counts), bpe, None, 0), 80)]
    assert fast == list(islice(learn_plainly(counts, bpe), 80))


@pytest.mark.parametrize("name", ["tekken", "neox"])
def test_the_compiled_segmenter_agrees_with_the_library(base, name):
    bpe = Bpe(open_tokenizer(base(name)))
    bpe.files.backend.model.ignore_merges = False
    words = dict.fromkeys([*" ".join([*lines(HINDI), *VIETNAMESE]).split(), *VIETNAMESE, "a" * 99, "=" * 77], 1)
    found = segment(units(words), bpe, None)
    assert [found.symbols[a : b - 1].tolist() for a, b in pairwise(found.starts)] == [
        bpe.subtokens(word.encode()) for word in words
    ]


@pytest.mark.parametrize(
    ("token", "expected"),
    [
        ("क".encode(), True),
        (b" \xe0\xa4", True),
        (b"\x95 ", True),
        (b" the", False),
        ("’s".encode(), False),
        (b"\xe2\x80", False),
    ],
)
def test_part_of_a_marker_counts(token, expected):
    assert holds_part_of(frozenset("क"))(token) == expected
