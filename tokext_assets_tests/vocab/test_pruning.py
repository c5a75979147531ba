"""`swap` and `trim`."""

import shutil
import sysconfig
from functools import cache
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer
from transformers import AutoTokenizer

import tokext_assets
from tokext_assets.tokenizer.bpe import Bpe
from tokext_assets.tokenizer.opening import open_tokenizer
from tokext_assets.tokenizer.token_ids import from_ranges
from tokext_assets.vocab.pruning import GUESSES, Pruner
from tokext_assets.vocab.splice import renumbered
from tokext_assets_tests.conftest import CORPORA, ENGLISH, HINDI, edit, lines, load, needs_corpora, write_lines

FAMILIES = ["smol", "neox", "llama3", "tekken", "qwen", "mistral", "llama2", "gemma"]
TEXT = st.text(st.sampled_from([*"the quick brown fox's 12,\n", *"किताबहै।", *"éü“日😀"]), max_size=40)


def bpe_of(folder):
    return _opened(Path(folder).resolve())


@cache
def _opened(folder):
    return Bpe(open_tokenizer(folder))


def reachable(bpe):
    model = Tokenizer.from_str(bpe.files.backend.to_str()).model
    model.ignore_merges = False
    return {token for token in bpe.tokens if [piece.value for piece in model.tokenize(token)] == [token]}


def tokens_in(bpe, texts):
    return sum(map(len, bpe.files.encode(texts)))


@pytest.mark.parametrize("name", FAMILIES)
def test_swap_keeps_the_size_and_every_surviving_id(base, extended, name):
    before, after, added = map(bpe_of, (base(name), folder := extended(name, "swap"), extended(name)))
    changed = [i for i, token in enumerate(before.tokens) if after.tokens[i] != token]
    assert len(after.tokens) == len(before.tokens) and changed == from_ranges(load(folder / "summary.json")["new_ids"])
    assert {after.tokens[i] for i in changed} == set(added.tokens[len(before.tokens) :]) and len(changed) == 200
    assert after.added == before.added and all(before.ids[t] == i for t, i in after.ids.items() if t in before.ids)
    assert reachable(added) & set(after.tokens) <= reachable(after)
    assert tokens_in(after, lines(HINDI)) == tokens_in(added, lines(HINDI))
    assert tokens_in(after, lines(ENGLISH)) == tokens_in(before, lines(ENGLISH))
    assert AutoTokenizer.from_pretrained(folder).get_vocab() == after.ids


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("budget", [0, 50])
def test_trim_ends_at_the_size_with_the_survivors_in_order(base, extended, name, budget):
    before = bpe_of(base(name))
    after = bpe_of(folder := extended(name, "trim", vocab_size=len(before.tokens) - 300, extension_size=budget))
    remap = {int(old): new for old, new in load(folder / "id_remap.json").items()}
    assert len(after.tokens) == len(before.tokens) - 300 and list(remap.values()) == list(range(len(remap)))
    assert [before.tokens[old] for old in remap] == after.tokens[: len(after.tokens) - budget]
    assert set(before.added) <= set(remap) and reachable(before) & set(after.tokens) <= reachable(after)
    assert after.files.backend.encode("").tokens == before.files.backend.encode("").tokens


@pytest.mark.parametrize("name", ["smol", "llama3", "mistral"])
@settings(max_examples=20)
@given(st.integers(1, 3000), st.lists(TEXT, max_size=5), st.lists(TEXT, min_size=3, max_size=8))
def test_however_many_go_none_is_stranded_and_all_text_round_trips(base, name, count, protected, texts):
    before = bpe_of(base(name))
    removed = set(Pruner(before).least_needed(count, [protected], (), (), GUESSES["trim"]))
    after = renumbered(before, {old: new for new, old in enumerate(sorted(set(before.ids.values()) - removed))})
    assert reachable(before) & set(after.tokens) <= reachable(after)
    for text, was, now in zip(texts, before.files.encode(texts), after.files.encode(texts), strict=True):
        assert after.files.decode(now) == before.files.decode(was), text


def test_protected_text_keeps_its_tokens_and_the_report_names_who_paid(base, tokext, tmp_path):
    keys = {"model_id": base("smol"), "language": "vietnamese", "corpus__path": ENGLISH, "method": "trim"}
    before, size = bpe_of(base("smol")), 1100
    printed = tokext("extend", vocab_size=size, **keys)
    summary = load("output/tokenizer_extension/trim/summary.json")
    paid = {row["script"]: row for row in summary["freed"]["scripts"]}
    assert sum(row["removed"] for row in paid.values()) == summary["removed"] == len(before.tokens) - size
    assert paid["Devanagari"]["growth_estimate"] > 0.5 and "Devanagari" in printed.out
    assert tokens_in(Bpe(open_tokenizer(summary["output"])), lines(HINDI)) > 1.3 * tokens_in(before, lines(HINDI))
    tokext("extend", vocab_size=size, protect=f"[{HINDI}]", **keys)
    assert tokens_in(Bpe(open_tokenizer(summary["output"])), lines(HINDI)) < 1.001 * tokens_in(before, lines(HINDI))


def test_swap_takes_padding_ids_first_then_reserved_ones_if_allowed(base, tmp_path):
    shutil.copytree(base("llama3"), "base")
    before = bpe_of(base("llama3"))
    size = len(before.tokens)
    Path("base/config.json").write_text(f'{{"vocab_size": {size + 30}, "pad_token_id": {size - 1}}}')
    edit("base/tokenizer_config.json", chat_template="{{ '<|reserved_special_token_252|>' }}")
    keys = {"method": "swap", "language": "hindi", "extension_size": 300}
    freed = tokext_assets.extend(model_id="base", corpus=str(HINDI), min_documents=1, **keys)["freed"]
    assert [freed[key] for key in ("padding_ids_taken", "reserved_ids_taken", "pruned")] == [30, 0, 270]
    summary = tokext_assets.extend(model_id="base", corpus=str(HINDI), min_documents=1, use_reserved=True, **keys)
    assert [summary["freed"][key] for key in ("padding_ids_taken", "reserved_ids_taken", "pruned")] == [30, 252, 18]
    assert (
        AutoTokenizer.from_pretrained(summary["output"]).convert_ids_to_tokens([size - 2, size - 1])
        == before.tokens[-2:]
    )


def test_sizes_that_cannot_be_met_are_refused_with_one_that_can(base, refusal, tokext):
    keys = {"model_id": base("smol"), "language": "hindi", "corpus__path": HINDI, "method": "trim"}
    assert "needs a vocab_size under" in refusal("extend", **keys)
    assert "use swap" in refusal("extend", vocab_size=10**6, **keys)
    short = int(refusal("extend", vocab_size=100, **keys).split("at least ")[1].strip(".\n"))
    tokext("extend", vocab_size=100 + short, **keys)
    assert "no file matches" in refusal("extend", vocab_size=900, protect="[absent.txt]", **keys)
    assert "holds no text" in refusal("extend", vocab_size=900, protect=write_lines(Path("output/e.txt"), [""]), **keys)


@pytest.mark.slow
@needs_corpora
@pytest.mark.parametrize(
    ("name", "keys", "limit"),
    [
        ("llama3", {"method": "swap"}, 0.003),
        ("tekken", {"method": "swap"}, 0.003),
        ("llama3", {"method": "trim", "vocab_size": 64_000}, 0.01),
    ],
)
def test_whole_vocabularies_on_news_and_code(base, name, keys, limit):
    given = {"language": "hindi", "reference_corpus": CORPORA / "english/train.jsonl.gz"}
    model, corpus, swaps = base(f"{name}-whole"), CORPORA / "hindi/train.jsonl.gz", keys["method"] == "swap"
    protect = [f"{sysconfig.get_path('stdlib')}/*.py"] if swaps else []
    before, after = (
        bpe_of(model),
        bpe_of(tokext_assets.extend(model_id=model, corpus=corpus, protect=protect, **given, **keys)["output"]),
    )
    peer = (
        bpe_of(tokext_assets.extend(model_id=model, corpus=corpus, method="add", **given)["output"])
        if swaps
        else before
    )
    hindi, english = (lines(CORPORA / language / "ntrex.txt") for language in ("hindi", "english"))
    code = [path.read_text() for path in sorted(Path(pytest.__file__).parents[1].glob("_pytest/*.py"))]
    assert tokens_in(after, hindi) < 1.01 * tokens_in(peer, hindi)
    for texts in [english, *([code] if swaps else [])]:
        assert tokens_in(after, texts) < (1 + limit) * tokens_in(before, texts)
    assert reachable(before) & set(after.tokens) <= reachable(after)
