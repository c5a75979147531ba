"""What tokext says of llama.cpp's patterns is what the real program does."""

import random
from functools import cache
from pathlib import Path

import orjson
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

import tokext_assets
from tokext_assets.serving.gguf import llama_cpp_ids
from tokext_assets.tokenizer.awkward_texts import awkward_texts
from tokext_assets.tokenizer.bpe import Bpe
from tokext_assets.tokenizer.files import converted
from tokext_assets.tokenizer.llama_cpp.patterns import BYTE_LEVEL, as_read_under
from tokext_assets.tokenizer.opening import open_tokenizer
from tokext_assets_tests.conftest import CORPORA, ENGLISH, HINDI, VIETNAMESE, lines, load, needs_corpora, write_lines
from tokext_assets_tests.serving.conftest import needs_llama_cpp

SYMBOLS = [*"aaBsT''  \n\r\t12/(.!$-_", *"éÉक\u093f\u094d\u0301\u200d\u00a0\u3000।३²漢カ한、“…ก\u0e49😀", "'LL", "   "]


def random_texts(seed, count):
    rng = random.Random(seed)
    return ["".join(rng.choices(SYMBOLS, k=rng.randrange(14))) for _ in range(count)]


@cache
def joins_everything():
    """Learned with no pattern, so it has a merge across nearly any two symbols, and a cut in another place shows."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(False, use_regex=False), decoders.ByteLevel()
    options = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet(), "special_tokens": ["<|end|>"]}
    trainer = trainers.BpeTrainer(vocab_size=2500, show_progress=False, **options)
    tokenizer.train_from_iterator(random_texts(0, 10_000), trainer)
    spec = orjson.loads(tokenizer.to_str())
    del spec["model"]["merges"][150::7]  # So that some tokens are reached only with ignore_merges.
    return Bpe(converted(spec, {"eos_token": "<|end|>"}, "random"))


@needs_llama_cpp
@pytest.mark.parametrize("pattern", BYTE_LEVEL, ids=lambda pattern: pattern.name)
def test_each_pattern_cuts_as_llama_cpp_does(pattern, vocabulary_gguf):
    bpe, texts = Bpe(as_read_under(joins_everything(), pattern)), random_texts(1, 1500)
    theirs = llama_cpp_ids(vocabulary_gguf(bpe, pattern.name), bpe, texts)
    assert [text for text, a, b in zip(texts, bpe.files.encode(texts), theirs, strict=True) if a != b] == []
    assert theirs != joins_everything().files.encode(texts)


@needs_llama_cpp
@pytest.mark.parametrize(
    ("name", "method", "keys"),
    [
        *((name, "add", {}) for name in ("instruct", "llama3", "tekken", "qwen", "neox", "mistral", "gemma")),
        *((name, "replace", {}) for name in ("tekken", "llama2")),
        ("mistral-always", "add", {"pretokenizer": "phrases"}),
    ],
)
def test_a_tokenizer_for_llama_cpp_gets_its_ids_there(extended, vocabulary_gguf, name, method, keys):
    bpe = Bpe(open_tokenizer(folder := extended(name, method, runtime="llama.cpp", **keys)))
    texts = [*lines(HINDI), *lines(ENGLISH), *VIETNAMESE, *awkward_texts(bpe), *random_texts(2, 200)]
    model = vocabulary_gguf(bpe, load(folder / "summary.json")["llama_cpp"]["name"])
    assert llama_cpp_ids(model, bpe, texts) == bpe.files.encode(texts)


@pytest.mark.parametrize(
    ("name", "keys", "read_as"),
    [
        ("smol", {}, None),
        ("smol", {"pretokenizer": "keep"}, "smollm"),
        ("llama3", {"pretokenizer": "keep"}, "llama-bpe"),
        ("qwen", {"pretokenizer": "keep"}, None),  # It normalises text, and llama.cpp does not.
        ("llama2", {}, "default"),
        ("smol", {"method": "expand"}, None),
        ("qwen", {"runtime": "llama.cpp"}, "qwen35"),
        ("qwen", {"runtime": "llama.cpp", "pretokenizer": "keep"}, "qwen2"),
    ],
)
def test_the_summary_says_whether_llama_cpp_can_read_it_and_under_which_name(extended, name, keys, read_as):
    found = load(extended(name, **keys) / "summary.json")["llama_cpp"]
    assert (found["readable"], found["name"]) == (bool(read_as), read_as)
    assert (read_as or "runtime=llama.cpp") in found["note"]


def test_a_pattern_that_is_built_in_is_left_alone_and_a_costly_change_is_said(extended, base):
    kept = extended("smol", runtime="llama.cpp", pretokenizer="keep")
    assert load(kept / "tokenizer.json")["pre_tokenizer"] == load(base("smol") / "tokenizer.json")["pre_tokenizer"]
    summary = load(extended("gpt2-whole", runtime="llama.cpp") / "summary.json")
    chosen = summary["llama_cpp"]["candidates"][0]
    assert chosen["floor"] < 0.6 * summary["pretokenizer"]["floor_keep"]
    assert f"{chosen['code']['tokens_changed']:.1%} of tokens change" in summary["pretokenizer"]["reason"]
    assert "is costly" in summary["warnings"][0] and "is costly" not in str(load(kept / "summary.json")["warnings"])


def test_expand_is_refused_for_llama_cpp(refusal, base):
    keys = {"model_id": base("smol"), "corpus__path": HINDI, "method": "expand", "runtime": "llama.cpp"}
    assert "method=add" in refusal("extend", **keys)


def test_the_built_in_expand_is_no_mistake_in_a_project_for_llama_cpp(project, tokext, refusal):
    planned = tokext("run", "hindi", "--dry-run", "--until", "tokenizer", runtime="llama.cpp").out
    assert "add" in planned and "replace" not in planned and "expand" not in planned
    Path("tokext.yaml").write_text("runtime: llama.cpp\n" + Path("tokext.yaml").read_text())
    assert "problem" not in tokext("status").out
    assert "method=add" in refusal("run", "hindi", "--method", "expand")


@pytest.mark.slow
@needs_llama_cpp
def test_bridges_keep_the_words_that_llama_3_has_whole(base, vocabulary_gguf):
    keys = {"model_id": base("llama3-whole"), "language": "hindi", "corpus": HINDI, "runtime": "llama.cpp"}
    keys["min_documents"] = 1
    before, changed = open_tokenizer(base("llama3-whole")).encode(VIETNAMESE), {}
    for name, text in (("english", ENGLISH), ("vietnamese", write_lines(Path("vi.txt"), VIETNAMESE))):
        summary = tokext_assets.extend(**keys, method="add", extension_size=200, reference_corpus=text, output_dir=name)
        bpe = Bpe(open_tokenizer(f"{name}/add"))
        after = llama_cpp_ids(vocabulary_gguf(bpe, summary["llama_cpp"]["name"]), bpe, VIETNAMESE)
        assert after == bpe.files.encode(VIETNAMESE) and summary["final_vocab_size"] == 128_256 + 200
        changed[name] = (after != before, summary["llama_cpp"]["bridges"] > 0)
    assert changed == {"english": (True, False), "vietnamese": (False, True)}


@pytest.mark.slow
@needs_llama_cpp
@needs_corpora
@pytest.mark.parametrize(
    ("name", "language"),
    [
        *((name, "hindi") for name in ("smol", "llama3", "tekken", "qwen", "mistral")),
        *(("smol", language) for language in ("vietnamese", "malayalam")),
    ],
)
def test_every_ntrex_sentence_gets_its_ids_at_the_fertility_of_whole_words(base, vocabulary_gguf, name, language):
    keys = {"model_id": base(f"{name}-whole"), "language": language, "method": "add", "extension_size": 2000}
    keys |= {"corpus": CORPORA / language / "train.jsonl.gz", "reference_corpus": CORPORA / "english/train.jsonl.gz"}
    pattern = tokext_assets.extend(**keys, runtime="llama.cpp", output_dir="fitted")["llama_cpp"]["name"]
    bpe, own = Bpe(open_tokenizer("fitted/add")), lines(CORPORA / language / "ntrex.txt")
    texts = own + lines(CORPORA / "english/ntrex.txt")
    assert llama_cpp_ids(vocabulary_gguf(bpe, pattern), bpe, texts) == bpe.files.encode(texts)
    if language == "hindi":
        tokext_assets.extend(**keys, pretokenizer="words", output_dir="words")
        fitted, words = (sum(map(len, open_tokenizer(f"{each}/add").encode(own))) for each in ("fitted", "words"))
        assert fitted / words < 1.01
