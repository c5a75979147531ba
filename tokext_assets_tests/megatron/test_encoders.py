from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tokext_assets.megatron import encoders
from tokext_assets.megatron.indexed import id_type
from tokext_assets.tokenizer.bpe import Bpe
from tokext_assets.tokenizer.opening import open_tokenizer
from tokext_assets_tests.conftest import HINDI, lines

PIECES = [*" \n\t\r\xa0\u2009\u3000\x85\x1c", *"a7.'é😀।(▁", "  ", "'s", "e\u0301", " है", "के", "<|endoftext|>", "</s>"]


@pytest.fixture(scope="module")
def opened(extended):
    return cache(lambda name, method="add", **keys: Bpe(open_tokenizer(extended(name, method, **keys))))


@pytest.mark.parametrize(
    ("name", "method"),
    [
        *((name, "add") for name in ("smol", "llama3", "qwen", "mistral", "mistral-always")),
        *(("smol", "expand"), ("tekken", "replace"), ("mistral", "expand")),
    ],
)
@settings(max_examples=60)
@given(st.lists(st.lists(st.sampled_from(PIECES), min_size=1, max_size=25).map("".join), min_size=1, max_size=8))
def test_word_by_word_gives_the_ids_of_the_whole_text(opened, name, method, texts):
    bpe = opened(name, method)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(encoders, "CACHED_WORDS", 10)
        encoder = encoders.WordEncoder(bpe)
        for batch in (texts, texts[::-1], ["ก" * 2000]):
            ids, lengths = encoder.encode(batch)
            assert [part.tolist() for part in np.split(ids, lengths.cumsum()[:-1])] == bpe.files.encode(batch)


def test_only_a_tokenizer_that_cuts_between_words_is_read_so(opened):
    cases = [opened("smol"), opened("llama3"), opened("tekken", "replace"), opened("smol", "expand"), opened("mistral")]
    assert all(encoders.encodes_words_alone(bpe, lines(HINDI)) for bpe in cases)
    phrases = opened("smol", pretokenizer="phrases")
    others = phrases, opened("mistral", pretokenizer="phrases"), opened("llama2"), opened("gemma")
    assert not any(encoders.encodes_words_alone(bpe, []) for bpe in others)
    with pytest.raises(encoders.WordsDependOnContextError):
        encoders.WordEncoder(phrases).encode(lines(HINDI))


def test_ids_are_as_wide_as_megatron_makes_them():
    megatron = pytest.importorskip("megatron.core.datasets.indexed_dataset")
    for size in (300, 65_499, 65_500, 158_256):
        assert id_type(size) == megatron.DType.optimal_dtype(size)
