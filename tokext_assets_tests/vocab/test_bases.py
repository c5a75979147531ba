"""The promises of an extended tokenizer, on every family of base and under every method."""

import shutil
from functools import cache

import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.version import Version
from tokenizers import Tokenizer
from transformers import AutoTokenizer

from tokext_assets.tokenizer.bpe import Bpe
from tokext_assets.tokenizer.opening import open_tokenizer
from tokext_assets_tests.bases import packaged
from tokext_assets_tests.conftest import ENGLISH, HINDI, VIETNAMESE, lines, load, write_lines

BASES = ["smol", "gpt2", "neox", "llama3", "qwen", "tekken", "llama2", "mistral", "mistral-always", "gemma"]
METHODS = ["add", "replace", "expand"]
FRAGMENTS = [*" ".join(lines(HINDI)[:3]).split(), *" ".join(VIETNAMESE).split(), "the", "x²", "ന്\u200d", "น้ำ", "ào"]
TEXTS = st.lists(
    st.sampled_from(FRAGMENTS)
    | st.sampled_from([" ", " ", "  ", "\n", "\t", "</s>", "<|endoftext|>"])
    | st.text(max_size=2),
    max_size=12,
).map("".join)


@cache
def raw(folder):
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


def encode(folder, text):
    return raw(folder).encode(text, add_special_tokens=False).ids


@cache
def drawn_texts():
    """Drawn once: that takes longer than checking them does."""
    texts = []

    @settings(max_examples=150)
    @given(TEXTS)
    def collect(text):
        texts.append(text)

    collect()
    return texts


def skip_if_the_library_is_too_old(name, method):
    if name.startswith("llama2") and method == "expand" and Version(tokenizers.__version__) < Version("0.23"):
        pytest.skip("it decodes these added tokens with a space, and verification refuses the result")


def assert_round_trips(before, after):
    for text in drawn_texts():
        if raw(before).decode(encode(before, text), False) == text:
            assert raw(after).decode(encode(after, text), False) == text


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", [*BASES, *(pytest.param(f"{name}-whole", marks=pytest.mark.slow) for name in BASES)])
def test_an_extension_keeps_its_promises(base, extended, name, method):
    skip_if_the_library_is_too_old(name, method)
    before, after = base(name), extended(name, method)
    old, new, summary = raw(before).get_vocab(), raw(after).get_vocab(), load(after / "summary.json")

    assert sorted(new.values()) == list(range(len(old) - summary.get("removed", 0) + 200))
    remap = {int(k): v for k, v in load(after / "id_remap.json").items()} if method == "replace" else None
    if remap is None:
        assert old.items() <= new.items()
    else:
        assert all(raw(after).id_to_token(now) == raw(before).id_to_token(was) for was, now in remap.items())
        assert list(remap.values()) == list(range(len(remap)))
        assert lines(after / "removed_tokens.txt") == sorted(token for token, i in old.items() if i not in remap)
    assert raw(after).encode("").tokens == raw(before).encode("").tokens

    data = Bpe(open_tokenizer(after)).token_bytes
    assert len(set(data[-200:])) == 200 and set(data[-200:]).isdisjoint(data[:-200])
    assert sum(token.startswith("<0x") for token in new) == sum(token.startswith("<0x") for token in old)

    spec, base_spec = load(after / "tokenizer.json"), load(before / "tokenizer.json")
    assert spec["model"].get("ignore_merges") == base_spec["model"].get("ignore_merges")
    if "qwen" in name and method != "expand":  # It took llama.cpp's pattern, and llama.cpp normalises nothing.
        assert spec["normalizer"] is None and summary["llama_cpp"]["name"] == "qwen35"
    else:
        assert spec["normalizer"] == base_spec["normalizer"] or ("mistral-always" in name and method == "expand")
    if method == "expand":
        assert len(spec["added_tokens"]) == len(base_spec["added_tokens"]) + 200
    else:
        model = Tokenizer.from_file(str(after / "tokenizer.json")).model
        model.ignore_merges = False
        for i in range(len(new) - 200, len(new)):
            assert [piece.id for piece in model.tokenize(raw(after).id_to_token(i))] == [i]

    hindi, english = HINDI.read_text(), ENGLISH.read_text()
    if summary.get("removed", 0) < 200:  # The budget cannot make up for a larger pruning.
        assert len(encode(after, hindi)) < 0.9 * len(encode(before, hindi))
    assert encode(after, english) == [remap[i] if remap else i for i in encode(before, english)]
    assert_round_trips(before, after)

    loaded = AutoTokenizer.from_pretrained(after)
    assert len(loaded) == len(new)
    assert loaded(hindi + english, add_special_tokens=False)["input_ids"] == encode(after, hindi + english)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", ["smol", "neox", "llama2"])
def test_accented_latin_round_trips_and_leaves_english_alone(base, tokext, tmp_path, name, method):
    skip_if_the_library_is_too_old(name, method)
    corpus = write_lines(tmp_path / "vi.txt", VIETNAMESE)
    keys = {"language": "vietnamese", "extension_size": 60, "pretokenizer": "phrases", "output_dir": "out"}
    tokext("extend", model_id=base(name), method=method, corpus__path=corpus, **keys)
    after = tmp_path / "out" / method
    assert_round_trips(base(name), after)
    assert all(raw(after).decode(encode(after, text)) == text for text in VIETNAMESE)
    assert load(after / "summary.json")["reference_changed_share"] == 0


@pytest.mark.parametrize("name", ["gpt2", "neox", "instruct", "qwen"])
def test_settings_that_the_bases_class_supplied_survive(base, extended, name):
    before, after = (AutoTokenizer.from_pretrained(folder) for folder in (base(name), extended(name, "replace")))
    for setting in ("special_tokens_map", "model_max_length", "padding_side", "truncation_side", "chat_template"):
        assert getattr(after, setting) == getattr(before, setting)
    assert set(after.all_special_tokens) == set(before.all_special_tokens)


@pytest.mark.parametrize("trust", [False, True])
def test_qwens_model_type_honours_the_saved_pattern(extended, tmp_path, trust):
    folder = shutil.copytree(extended("qwen"), tmp_path / "beside-a-config")
    (folder / "config.json").write_text('{"model_type": "qwen2"}')
    assert load(folder / "summary.json")["pretokenizer"]["mode"] == "words"
    text = HINDI.read_text()
    loaded = AutoTokenizer.from_pretrained(folder, trust_remote_code=trust)
    assert loaded(text, add_special_tokens=False)["input_ids"] == encode(folder, text)


def test_a_folder_with_only_a_sentencepiece_model_is_converted(tokext, tmp_path):
    (folder := tmp_path / "base").mkdir()
    shutil.copy(packaged("mistral-common", "mistral_common/data/tokenizer.model.v1"), folder / "tokenizer.model")
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "LlamaTokenizer"}')
    tokext("extend", model_id=folder, method="add", extension_size=50, corpus__path=HINDI, output_dir="out")
    before, after = (AutoTokenizer.from_pretrained(each) for each in (folder, "out/add"))
    assert len(after) == 32050 and after(ENGLISH.read_text())["input_ids"] == before(ENGLISH.read_text())["input_ids"]
