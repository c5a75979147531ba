"""Users' text stays text, at any length."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tokext_assets.tokenizer.long_text import ids_by_window
from tokext_assets.tokenizer.opening import open_tokenizer
from tokext_assets.tokenizer.plain_text import TextEncoder
from tokext_assets_tests.conftest import ENGLISH, HINDI

PARTS = ["a", " ", "  ", "\n", "7", "123", "=", "the", " of", "भारत", "है।", "漢", "😀", "'s", "</s>", "<|endoftext|>"]


@pytest.mark.parametrize("name", ["smol", "llama3", "tekken", "mistral", "llama2", "gemma"])
def test_windows_give_the_ids_of_the_whole_text(base, name):
    backend, prose = open_tokenizer(base(name)).backend, (HINDI.read_text() + ENGLISH.read_text())[:20_000]

    @settings(max_examples=25)
    @given(st.lists(st.tuples(st.sampled_from([*PARTS, prose[:700], prose[-900:]]), st.sampled_from([1, 2, 30, 400]))))
    def check(runs):
        text = "".join((part * count)[:2000] for part, count in runs)
        joined = [i for ids in ids_by_window(backend, text, 600, 200) for i in ids]
        assert joined == backend.encode(text, add_special_tokens=False).ids

    check()
    assert max(map(len, ids_by_window(backend, prose, 600, 200))) < len(backend.encode(prose)) / 10


@pytest.mark.parametrize("name", ["smol", "llama3", "tekken", "mistral"])
def test_control_tokens_in_a_document_are_text(base, name):
    files = open_tokenizer(base(name))
    control = {token["id"]: token["content"] for token in files.spec["added_tokens"] if token["special"]}
    text = f"was {''.join(list(control.values())[:3])}100{files.token(files.special_id('eos_token'))} now"
    (ids,) = TextEncoder(files).encode_text([text])
    assert control.keys().isdisjoint(ids) and files.decode(ids) == text
    own = files.special_id("eos_token")
    assert control.keys() & set(TextEncoder(files, {own}).encode_text([text])[0]) == {own}
