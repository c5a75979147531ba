"""The user's terms and special tokens."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer

import tokext_assets
from tokext_assets.config.vocabulary import VocabularySettings
from tokext_assets.corpus.own_tokens import read_own_tokens
from tokext_assets.tokenizer.bpe import Bpe
from tokext_assets.tokenizer.opening import open_tokenizer
from tokext_assets.vocab.splice import append_tokens
from tokext_assets.vocab.terms import Terms
from tokext_assets_tests.conftest import ENGLISH, HINDI, lines, write_lines
from tokext_assets_tests.vocab.test_pruning import FAMILIES, bpe_of, reachable

TERMS = ["acetaminophen", "Kubernetes", "New York", "COVID-19", "C++", "naïveté", "पर्यावरण", "β-lactam", "tokext"]
SPECIALS = ["<tool>", "</tool>", "<|result|>"]


def own(model, **keys):
    return tokext_assets.extend(model_id=model, **{"method": "add", "language": "hindi", "extension_size": 0} | keys)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_term_is_one_token_wherever_it_stands_as_a_word(base, name):
    summary = own(base(name), tokens=write_lines(Path("terms.txt"), TERMS), special_tokens=SPECIALS)
    before, after = bpe_of(base(name)), Bpe(open_tokenizer(summary["output"]))
    loaded = AutoTokenizer.from_pretrained(summary["output"])
    assert summary["own_tokens"]["not_one_token"] == [] and summary["tokens_learned"] == 0
    assert after.tokens[: len(before.tokens)] == before.tokens and set(SPECIALS) <= set(loaded.all_special_tokens)
    assert set(after.tokens[len(before.tokens) :]) - set(SPECIALS) <= reachable(after)
    for term in TERMS:
        text = f'{term} is {term}, "{term}" or x({term})\n{term}'
        ids = loaded.encode(text, add_special_tokens=False)
        assert [after.text(i).strip() for i in ids].count(term) == 5 and loaded.decode(ids) == text
    texts = [*lines(ENGLISH), "Kubernetesque New Yorker COVID-190"]
    assert all(len(now) <= len(was) for was, now in zip(*(b.files.encode(texts) for b in (before, after)), strict=True))
    assert loaded.decode(loaded.encode("a<tool>b", add_special_tokens=False), skip_special_tokens=True) in ("ab", "a b")


@pytest.mark.parametrize("name", ["smol", "llama3", "mistral"])
@settings(max_examples=25)
@given(st.lists(st.text("abc1 -.(é日क्", min_size=1, max_size=7).map(str.strip).filter(bool), min_size=1, max_size=5))
def test_any_term_is_one_token_or_is_listed_and_text_round_trips(base, name, words):
    before = bpe_of(base(name))
    terms = Terms(words, before, before.files.spec["pre_tokenizer"], may_change_pattern=True)
    after = Bpe(append_tokens(terms.base, [], terms.pretokenizer))
    listed = {each["token"] for each in terms.findings(after.files.backend)}
    for word in words:
        (ids,) = after.files.encode([text := f"a {word} b"])
        assert after.files.decode(ids) == text and (word in listed or any(word in after.text(i) for i in ids))
    assert set(after.tokens[len(before.tokens) :]) <= reachable(after)


@pytest.mark.parametrize("method", ["add", "replace", "expand", "swap"])
def test_they_come_beside_learned_tokens_under_every_method(base, method):
    keys = {"tokens": TERMS, "special_tokens": SPECIALS, "extension_size": 100, "corpus": str(HINDI)}
    summary = own(base("smol"), method=method, **keys)
    mine = summary["own_tokens"]
    assert summary["tokens_spliced"] == summary["tokens_requested"] == 100 + mine["rows_for_terms"] + 3
    assert mine["not_one_token"] == [] and not any("only" in warning for warning in summary["warnings"])
    assert open_tokenizer(summary["output"]).encode(SPECIALS) == [[each["id"]] for each in mine["special_tokens"]]


def test_a_term_that_cannot_be_one_token_is_listed_and_costs_no_row(base, tokext):
    keys = {"model_id": base("smol"), "method": "add", "extension_size": 0, "pretokenizer": "keep"}
    printed = tokext("extend", tokens="[tokext,New York,a<|endoftext|>]", **keys)
    assert "'New York' is not one token anywhere: the pre-tokenizer cuts it" in printed.out
    assert "holds the added token '<|endoftext|>'" in printed.out and "2 of 3 terms" in printed.err
    after = Bpe(open_tokenizer("output/tokenizer_extension/add"))
    assert all(after.text(i).strip() in "tokext" for i in range(len(bpe_of(base("smol")).tokens), len(after.tokens)))


def test_special_tokens_may_take_over_reserved_ids(base):
    before = bpe_of(base("llama3"))
    summary = own(base("llama3"), special_tokens=SPECIALS, use_reserved=True)
    loaded = AutoTokenizer.from_pretrained(summary["output"])
    assert len(loaded) == len(before.tokens) and loaded.convert_tokens_to_ids(SPECIALS) == list(range(len(loaded)))[-3:]


def test_lists_are_read_as_people_save_them():
    Path("terms.txt").write_bytes("\ufeffone\r\n\r\n two words \r\n\ufeffone\r\n".encode())
    Path("specials.txt").write_bytes(b"<a>\tstarts a call\r\n<b>\r\n")
    found = read_own_tokens(VocabularySettings(method="add", tokens="terms.txt", special_tokens="specials.txt"))
    assert (found.terms, found.specials, found.repeats) == (
        ["one", "two words"],
        {"<a>": "starts a call", "<b>": ""},
        1,
    )
    for given_as in ({"<a>": "starts a call", "<b>": None}, [{"<a>": "starts a call"}, "<b>"]):
        assert read_own_tokens(VocabularySettings(method="add", special_tokens=given_as)).specials == found.specials


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "learns nothing"),
        ({"tokens": "absent.txt"}, "is not a file"),
        ({"tokens": "[the]"}, "none of your tokens"),
        ({"tokens": f"[{'a' * 300}]"}, "1 to 200 characters"),
        ({"tokens": "[x]", "special_tokens": "[x]"}, "in tokens and in special_tokens"),
        ({"special_tokens": "[the]"}, "ordinary token"),
        ({"special_tokens": "[<é>]"}, "decoded as other text"),
    ],
)
def test_mistakes_are_refused(base, refusal, keys, message):
    assert message in refusal("extend", model_id=base("smol"), method="add", extension_size=0, **keys)
