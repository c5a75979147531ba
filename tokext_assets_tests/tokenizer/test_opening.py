import base64
import json
import shutil
from pathlib import Path

import pytest
import sentencepiece
from transformers import AutoTokenizer

from tokext_assets import Tokenizer, UserError, from_pretrained, write_metadata
from tokext_assets.tokenizer.opening import open_tokenizer
from tokext_assets_tests.bases import packaged
from tokext_assets_tests.conftest import ENGLISH, HINDI, lines, load, write_lines
from tokext_assets_tests.tokenizer.conftest import LLAMA3, MISTRAL, TEKKEN, TEXTS

CHAT = [{"role": "user", "content": "नमस्ते"}, {"role": "assistant", "content": "Hello"}]
TEMPLATE = "{{ bos_token }}{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"


class Shouting(Tokenizer):
    def tokenize(self, text):
        return super().tokenize(text.upper())


def trained(name, **settings):
    options = {"vocab_size": 700, "minloglevel": 2} | settings
    sentencepiece.SentencePieceTrainer.train(input=f"{ENGLISH}", model_prefix=name, **options)
    return Path(f"{name}.model")


def test_tekken_and_llama_3_files_give_their_makers_ids():
    from llama_models.llama3.tokenizer import Tokenizer as Llama
    from mistral_common.tokens.tokenizers.tekken import Tekkenizer

    for path, theirs in ((TEKKEN, Tekkenizer.from_file(TEKKEN)), (LLAMA3, Llama(LLAMA3))):
        ours = from_pretrained(path)
        assert (ours.library, ours.vocab_size) == ("tiktoken", theirs.n_words)
        assert (ours.bos_id, ours.eos_id) == (theirs.bos_id, theirs.eos_id)
        for text in TEXTS:
            assert (ids := ours.tokenize(text)) == theirs.encode(text, bos=False, eos=False)
            assert ours.detokenize(ids) == text
        if path == TEKKEN:
            assert [ours.detokenize([i]) for i in range(30)] == list(map(theirs.id_to_piece, range(30)))


@pytest.mark.parametrize("kind", ["mistral", "with its own tokens", "normalising"])
def test_a_converted_sentencepiece_model_gives_the_librarys_ids(kind):
    path = {
        "mistral": lambda: MISTRAL,
        "with its own tokens": lambda: packaged("mistral-common", "mistral_common/data").glob("*.model.v3").__next__(),
        "normalising": lambda: trained("nfkc", model_type="bpe", byte_fallback=True),
    }[kind]()
    texts = TEXTS[:-1] if kind == "with its own tokens" else TEXTS
    assert open_tokenizer(path).encode(texts) == sentencepiece.SentencePieceProcessor(str(path)).encode(texts)


@pytest.mark.parametrize(("path", "method"), [(MISTRAL, "replace"), (TEKKEN, "add"), (LLAMA3, "expand")])
def test_a_raw_file_is_a_base_of_extend(tokext, path, method):
    options = {"vocab_size": 6000} if path == TEKKEN else {}
    keys = {"extension_size": 50, "corpus__path": HINDI, "output_dir": "out", "tokenizer_options": json.dumps(options)}
    tokext("extend", model_id=path, method=method, **keys)
    before, after = from_pretrained(path, **options), AutoTokenizer.from_pretrained(f"out/{method}")
    assert load(f"out/{method}/tokenizer_metadata.json") == {"library": "huggingface"}
    hindi, english = " ".join(lines(HINDI)), lines(ENGLISH)[0]
    assert len(after.encode(hindi)) < len(before.tokenize(hindi)) and after.bos_token_id == before.bos_id
    if method != "replace":
        assert after.encode(english) == [before.bos_id, *before.tokenize(english)]


def test_evaluate_and_inspect_take_every_library(tokext, raw):
    write_lines(Path("ids.txt"), ["1 2 3", "4 5"])
    bert = {"tokenizer_options__vocab_file": raw / "cased/vocab.txt"}
    small = {"tokenizer_options": "{vocab_size: 2000, pattern: v1}"}
    null = {"tokenizer_metadata": "{library: null}", "tokenizer_options__vocab_size": 9}
    for name, text, keys, size in [
        (raw / "sentencepiece", ENGLISH, {}, 32_000),
        (trained("unigram", vocab_size=500), ENGLISH, {}, 500),
        (raw / "tiktoken/ranks.json", ENGLISH, small, 2000),
        ("BertWordPieceCase", ENGLISH, bert, 28_996),
        ("none", "ids.txt", null, 10),
    ]:
        report = json.loads(tokext("evaluate", tokenizer=name, corpus__path=text, **keys).out)
        inspected = json.loads(tokext("inspect", name, text, "--json", **keys).out)
        assert report["vocab_size"] == inspected["vocab_size"] == size
        assert report["metrics"]["fertility"] == pytest.approx(inspected["fertility"], abs=1e-3)


def test_metadata_comes_from_beside_a_path_or_a_dict(tmp_path):
    model = Path(shutil.copy(MISTRAL, tmp_path / "anything.bin"))
    assert from_pretrained(model).chat_template is None
    assert write_metadata(model, "sentencepiece", TEMPLATE) == tmp_path / "tokenizer_metadata.json"
    elsewhere = write_metadata(model, "SentencePiece", "elsewhere", metadata_path=tmp_path / "other/m.json")
    tokenizer = from_pretrained(model)
    assert tokenizer.apply_chat_template(CHAT, tokenize=False) == "<s>user: नमस्ते\nassistant: Hello\n"
    assert tokenizer.apply_chat_template(CHAT) == tokenizer.tokenize("<s>user: नमस्ते\nassistant: Hello\n")
    assert from_pretrained(model, elsewhere).chat_template == "elsewhere"
    assert from_pretrained(model, {"library": "sentencepiece", "model_type": "gpt"}).chat_template is None
    assert open_tokenizer(model).named_templates() == {"default": TEMPLATE}
    sizes = [from_pretrained(None, {"library": name}, vocab_size=50) for name in ("null", "null-text")]
    assert [(null.vocab_size, null.eod) for null in sizes] == [(51, 50), (50, 49)]


def test_a_hugging_face_chat_template_gives_transformers_ids(base):
    theirs = AutoTokenizer.from_pretrained(base("instruct"))
    expected = theirs.apply_chat_template(CHAT, add_generation_prompt=True)["input_ids"]
    assert from_pretrained(base("instruct")).apply_chat_template(CHAT, add_generation_prompt=True) == expected


def test_a_subclass_named_in_a_file_needs_trust(base, tmp_path, tokext, refusal):
    folder = shutil.copytree(base("smol"), tmp_path / "own")
    metadata = write_metadata(folder, "huggingface", tokenizer_class=Shouting)
    assert "trust_remote_code" in refusal("evaluate", tokenizer=folder, corpus__path=ENGLISH)
    expected = from_pretrained(base("smol")).tokenize("HELLO")
    assert from_pretrained(folder, trust_remote_code=True).tokenize("hello") == expected
    assert from_pretrained(folder, load(metadata)).tokenize("hello") == expected
    keys = {"corpus__path": ENGLISH, "trust_remote_code": "true"}
    report = json.loads(tokext("evaluate", tokenizer=folder, base_tokenizer=base("smol"), **keys).out)
    assert report["metrics"]["tokens_vs_base"]["value"] > 0.2
    assert "could not keep" in refusal("extend", model_id=folder, method="add", **keys)


@pytest.mark.parametrize(
    ("name", "content", "arguments", "expected"),
    [
        ("t.model", "not a model", {}, "not a SentencePiece model"),
        ("t.model", "", {}, "is empty"),
        ("t.json", '[{"rank": 1, "token_bytes": "AA=="}]', {}, "ranks do not count up"),
        ("t.json", "[", {}, "not valid JSON"),
        ("t.json", "{}", {}, "holds no vocabulary"),
        ("t.json", "{}", {"metadata_path": {"library": "sentencepeice"}}, "Did you mean 'sentencepiece'"),
        ("t.json", "{}", {"metadata_path": "absent.json"}, "absent.json does not exist"),
        ("t.json", "[]", {"patern": "v1"}, "Did you mean 'pattern'"),
        ("t.json", "{}", {"metadata_path": {"library": "null"}}, "vocab_size is required"),
        (
            "t.json",
            "{}",
            {"metadata_path": {"library": "null", "class_path": "os", "class_name": "system"}},
            "subclass",
        ),
    ],
)
def test_refusals(name, content, arguments, expected):
    Path(name).write_text(content)
    with pytest.raises(UserError, match=expected):
        from_pretrained(name, **arguments)


def test_a_unigram_model_is_refused_as_a_base_by_name(refusal):
    assert "Unigram" in refusal("extend", model_id=trained("u", vocab_size=500), method="add", corpus__path=HINDI)


def test_a_file_of_ranks_that_is_not_a_known_one_needs_its_pattern():
    Path("own.tiktoken").write_text("".join(f"{base64.b64encode(bytes([i])).decode()} {i}\n" for i in range(256)))
    with pytest.raises(UserError, match="Set the option pattern"):
        from_pretrained("own.tiktoken")
    assert from_pretrained("own.tiktoken", pattern="v1").tokenize("a") == [1097]
