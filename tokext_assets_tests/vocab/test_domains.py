"""Code and other plain-ASCII text; and tokens that too few documents use."""

import asyncio
from pathlib import Path

import pytest

import tokext_assets
from tokext_assets.config.project import Project
from tokext_assets.config.spec import Spec
from tokext_assets.tokenizer.bpe import Bpe
from tokext_assets.tokenizer.opening import open_tokenizer
from tokext_assets_tests.conftest import ENGLISH, HINDI, VIETNAMESE, build, lines, load, write_lines
from tokext_assets_tests.vocab.test_pruning import bpe_of, tokens_in

SOURCE = Path(asyncio.__file__).parent
UNSEEN = Path(pytest.__file__).parents[1].joinpath("_pytest/runner.py").read_text()


def new_texts(summary):
    after = Bpe(open_tokenizer(summary["output"]))
    return after, [after.text(i) for i in range(summary["base_vocab_size"], len(after.tokens))]


@pytest.mark.parametrize("name", ["gpt2", "llama3", "mistral"])
def test_code_keeps_its_layout_and_phrases_save_more(base, name):
    lengths = {}
    for mode in ("auto", "phrases"):
        keys = {"method": "add", "language": "code", "extension_size": 1000, "pretokenizer": mode}
        after, texts = new_texts(tokext_assets.extend(model_id=base(name), corpus=f"{SOURCE}/[a-l]*.py", **keys))
        assert any("    " in text for text in texts) and (name == "mistral" or any("\n  " in text for text in texts))
        assert any(" " in text.strip() for text in texts) == (mode == "phrases")
        (ids,) = after.files.encode([UNSEEN])
        assert after.files.decode(ids) == UNSEEN
        lengths[mode] = len(ids)
    assert lengths["phrases"] < lengths["auto"] < 0.9 * tokens_in(bpe_of(base(name)), [UNSEEN])


def test_a_domain_learns_phrases_and_says_how_much_reference_text_changed(base):
    keys = {"method": "add", "language": "biomedical", "extension_size": 300, "pretokenizer": "phrases"}
    after, texts = new_texts(summary := tokext_assets.extend(model_id=base("smol"), corpus=str(ENGLISH), **keys))
    assert " of the" in texts or " in the" in texts
    saved = 1 - tokens_in(after, lines(ENGLISH)) / tokens_in(bpe_of(base("smol")), lines(ENGLISH))
    assert saved < summary["reference_changed_tokens"] <= 2 * saved


def test_a_profiles_thresholds_beat_the_top_of_the_file_but_not_a_recipe_or_an_override(tmp_path):
    own = "thresholds: {min_token_reduction: 0.3, min_tasks_ratio: 0.5}\nrecipes: {own: {method: add, thresholds: %s}}"
    Path("tokext.yaml").write_text(own % "{min_token_reduction: 0.4}")

    def least(language, method, **overrides):
        thresholds = Spec.resolve(Project(tmp_path), language, method, overrides).recipe.thresholds
        assert thresholds.min_tasks_ratio == 0.5
        return thresholds.min_token_reduction

    assert [least("hindi", "add"), least("code", "add"), least("code", "own")] == [0.3, 0.1, 0.4]
    assert least("code", "add", thresholds={"min_token_reduction": 0.6}) == 0.6


def test_no_token_of_one_document_is_learned_but_under_nemotrons_settings(project, base, tokext):
    junk = " ".join(["खखझझञञ"] * 300)
    write_lines(project / "hindi.txt", [junk, *lines(HINDI)])
    step = build("add", until="tokenizer", extension_size=5000, corpus={"heldout_docs": 1})
    summary = load(step.store.home / "artifacts/tokenizer" / step.lineage["tokenizer"] / "summary.json")
    after, texts = new_texts(summary)
    assert any("no more pairs to merge in 3 or more documents" in warning for warning in summary["warnings"])
    documents = [f" {line}".encode() for line in lines(project / "hindi.txt")]
    assert all(sum(data in text for text in documents) >= 3 for data in after.token_bytes[-len(texts) :])
    keys = {"model_id": base("smol"), "method": "add", "corpus__path": "hindi.txt", "corpus__hf_dataset": "null"}
    tokext("extend", **keys)
    assert " खखझझञञ" not in new_texts(load("output/tokenizer_extension/add/summary.json"))[1]
    tokext("extend", "-c", "default", **keys)
    _, by_step = new_texts(load("output/tokenizer_extension/add/summary.json"))
    assert " खखझझञञ" in by_step and len(by_step) > 2 * len(texts)


def test_a_character_of_one_document_is_no_token_either(base):
    corpus = write_lines(Path("text.txt"), [*VIETNAMESE, *(f"{text}!" for text in VIETNAMESE), "ỹỹ ỹỹ ỹỹ"])
    for least, is_learned in ((1, True), (2, False)):
        keys = {"method": "add", "language": "vietnamese", "min_documents": least}
        assert (
            "ỹ" in new_texts(tokext_assets.extend(model_id=base("mistral"), corpus=corpus, **keys))[1]
        ) == is_learned
