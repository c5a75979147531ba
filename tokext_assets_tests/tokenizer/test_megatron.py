"""Against the real megatron-core, which `scripts/setup dev` installs without its GPU dependencies."""

import shutil
from pathlib import Path

import pytest

import tokext_assets as ours
from tokext_assets.utils.model_files import tokenizer_folder
from tokext_assets_tests.conftest import CORPORA, lines
from tokext_assets_tests.tokenizer.conftest import TEXTS

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

NTREX = [CORPORA / language / "ntrex.txt" for language in ("hindi", "vietnamese", "english")]
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}{% endfor %}"
CHAT = [{"role": "user", "content": "नमस्ते, Việt Nam"}]


@pytest.fixture(scope="module")
def megatron():
    return pytest.importorskip("megatron.core.tokenizers").MegatronTokenizer


@pytest.fixture(scope="module", params=[10, pytest.param(1, marks=pytest.mark.slow)], ids="1 line in {}".format)
def texts(request):
    return TEXTS + [line for path in NTREX if path.is_file() for line in lines(path)[:: request.param]]


@pytest.fixture
def case(request, raw, extended):
    """A library, its tokenizer, and the options to open it with."""
    for name, model in {"gpt2": "openai-community/gpt2", "bert-large-uncased": "google-bert/bert-base-uncased"}.items():
        shutil.copytree(tokenizer_folder(model), name, ignore=shutil.ignore_patterns("*.safetensors"))
    # Megatron asks Transformers for those names, and a folder so named spares the Hub. The vocabularies are the same.
    shutil.copytree(tokenizer_folder("google-bert/bert-base-cased"), "bert-large-cased")
    bare = {"include_special_tokens": False}
    gpt2 = {"vocab_file": str(raw / "gpt2/vocab.json"), "merges_file": str(raw / "gpt2/merges.txt")}
    smaller = {"pattern": "v1", "num_special_tokens": 100, "vocab_size": 50_000}
    return {
        "add": lambda: ("huggingface", extended("llama3"), bare),
        "replace": lambda: ("huggingface", extended("mistral", "replace"), {"include_special_tokens": True}),
        "expand": lambda: ("huggingface", extended("smol", "expand"), bare),
        "sentencepiece": lambda: ("sentencepiece", raw / "sentencepiece/tokenizer.model", {}),
        "tiktoken v2": lambda: ("tiktoken", raw / "tiktoken/ranks.json", {}),
        "tiktoken v1": lambda: ("tiktoken", raw / "tiktoken/ranks.json", smaller),
        "gpt2": lambda: ("megatron", "GPT2BPETokenizer", gpt2 | bare),
        "uncased": lambda: (
            "megatron",
            "BertWordPieceLowerCase",
            {"vocab_file": str(raw / "uncased/vocab.txt")} | bare,
        ),
        "cased": lambda: ("megatron", "BertWordPieceCase", {"vocab_file": str(raw / "cased/vocab.txt")} | bare),
    }[request.param]()


@pytest.mark.parametrize(
    "case",
    ["add", "replace", "expand", "sentencepiece", "tiktoken v2", "tiktoken v1", "gpt2", "uncased", "cased"],
    indirect=True,
)
def test_each_loads_what_the_other_writes_and_both_give_the_same_ids(megatron, case, texts):
    library, path, options = case
    ours.write_metadata(path, library, TEMPLATE, metadata_path="ours.json")
    megatron.write_metadata(".", library, chat_template=TEMPLATE, metadata_path="theirs.json")
    theirs = megatron.from_pretrained(str(path), "ours.json", **options)
    mine = ours.from_pretrained(path, "theirs.json", **options)
    assert [text for text in texts if mine.tokenize(text) != theirs.tokenize(text)] == []
    assert (mine.vocab_size, mine.bos_id, mine.eos_id) == (theirs.vocab_size, theirs.bos_id, theirs.eos_id)
    assert mine.apply_chat_template(CHAT, tokenize=False) == theirs.apply_chat_template(CHAT, tokenize=False)


def test_the_null_tokenizer_agrees(megatron):
    from megatron.core.package_info import MINOR

    library = "null" if MINOR <= 16 else "null-text"
    ours.write_metadata(None, library, metadata_path="ours.json")
    megatron.write_metadata(".", library, metadata_path="theirs.json")
    theirs = megatron.from_pretrained(None, "ours.json", vocab_size=1000)
    mine = ours.from_pretrained(None, "theirs.json", vocab_size=1000)
    assert mine.tokenize("0 17 999") == theirs.tokenize("0 17 999") == [0, 17, 999]
    assert (mine.vocab_size, mine.eod, mine.detokenize([3, 4])) == (theirs.vocab_size, theirs.eod, "3 4")


def test_a_checkpoint_loads_with_the_metadata_that_it_carries(megatron, tokext, model, extended):
    keys = {"extended_tokenizer": extended("smol"), "method": "subword", "output_dir": "checkpoint"}
    tokext("init-embeddings", base_model=model(), **keys)
    theirs = megatron.from_pretrained(str(Path("checkpoint").resolve()), include_special_tokens=False)
    assert list(map(theirs.tokenize, TEXTS)) == list(map(ours.from_pretrained(extended("smol")).tokenize, TEXTS))
