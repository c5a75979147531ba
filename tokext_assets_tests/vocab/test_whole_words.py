import json
import shutil
from collections import Counter
from pathlib import Path

import pytest
from transformers import AutoTokenizer

from tokext_assets.config.vocabulary import VocabularySettings
from tokext_assets.tokenizer.bpe import Bpe
from tokext_assets.tokenizer.opening import open_tokenizer
from tokext_assets.utils.errors import UserError
from tokext_assets.vocab.tokenizer_builder import Extension
from tokext_assets_tests.conftest import ENGLISH, HINDI, lines, load

WORDS = {"whole_words": True, "extension_size": 50}


@pytest.mark.parametrize("name", ["smol", "llama3"])
def test_the_words_that_save_most_become_tokens_and_every_other_word_keeps_its_spelling(base, extended, name):
    folder = extended(name, **WORDS)
    before, after, loaded = (
        Bpe(open_tokenizer(base(name))),
        Bpe(open_tokenizer(folder)),
        AutoTokenizer.from_pretrained(folder),
    )
    new, texts = after.tokens[len(before.tokens) :], lines(HINDI)
    assert len(new) == 50 and after.merges == before.merges and after.text(after.ids[new[0]]).strip().isprintable()
    saved = Counter()
    for text, ids in zip(texts, after.files.encode(texts), strict=True):
        expected = []
        for word, _ in after.files.backend.pre_tokenizer.pre_tokenize_str(text):
            subtokens = before.subtokens(before.to_bytes(word))
            expected += [after.ids[word]] if word in new else subtokens
            saved[word] += len(subtokens) - 1
        assert ids == expected == loaded.encode(text, add_special_tokens=False)
    assert saved.most_common(1)[0][0] in new[:3]
    assert after.files.encode(lines(ENGLISH)) == before.files.encode(lines(ENGLISH))
    curve = load(folder / "summary.json")["budget_curve"]
    assert curve[-1]["tokens"] < 0.9 * curve[0]["tokens"]


def test_a_base_that_was_given_whole_words_takes_no_phrases(base, extended):
    given = Bpe(open_tokenizer(extended("smol", **WORDS)))
    prior_ids = range(open_tokenizer(base("smol")).size, len(given.tokens))
    settings = VocabularySettings(method="add", pretokenizer="phrases")
    with pytest.raises(UserError, match="has whole words"):
        Extension(settings, None, given, [], [], None, prior_ids)


def test_what_cannot_look_words_up_is_refused(base, refusal):
    def message(model, method="add", **keys):
        given = {"corpus__path": HINDI, "language": "hindi", "output_dir": "out"} | WORDS | keys
        return refusal("extend", model_id=model, method=method, **given)

    assert "SentencePiece" in message(base("gemma"))
    assert "Use method=add" in message(base("smol"), "swap")
    assert "learns no phrases" in message(base("smol"), pretokenizer="phrases")
    shutil.copytree(base("smol"), "unused")
    spec = load("unused/tokenizer.json")
    spec["model"]["vocab"]["Ġzqxj"] = len(spec["model"]["vocab"])
    Path("unused/tokenizer.json").write_text(json.dumps(spec))
    assert "' zqxj', and the model has not learned" in message("./unused")
