"""The probes against plain Transformers, and the grading of replies."""

import math
from itertools import pairwise
from pathlib import Path

import pytest
import regex
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM, AutoTokenizer

from tokext_assets.config.evaluation import AbilitySettings, Windowing
from tokext_assets.corpus.cleaning import make_cleaner
from tokext_assets.corpus.prompts import read_prompts
from tokext_assets.corpus.sentences import sentences_of, words_of
from tokext_assets.evaluation.abilities.pairing import judged_replies
from tokext_assets.evaluation.abilities.probes import Item, paired_bits
from tokext_assets.evaluation.abilities.suite import EvalSuite, Section
from tokext_assets.evaluation.abilities.tasks import OPEN, OWN, WORDINGS, Prompt, faults_of, is_right
from tokext_assets.evaluation.metrics.overlap import unseen_sentences
from tokext_assets.model.causal_lm import CausalLM
from tokext_assets.model.checkpoint import Checkpoint
from tokext_assets.model.generation import generate
from tokext_assets.tokenizer.opening import open_tokenizer
from tokext_assets.training.dialogues import FORMS
from tokext_assets.utils.errors import UserError
from tokext_assets_tests.conftest import HINDI, lines

DEVANAGARI = frozenset(map(chr, range(0x900, 0x980)))
SMALL = AbilitySettings(texts=3, prompts_per_task=1, reply_tokens=2)


def suite_of(base):
    return EvalSuite.of(
        Checkpoint(str(base)),
        ["<|endoftext|>"],
        [Section("text", list(map(sentences_of, lines(HINDI))), True)],
        [],
        SMALL,
    )


def log_probabilities(folder, text):
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForCausalLM.from_pretrained(folder)
    ids = tokenizer(text, add_special_tokens=False).input_ids
    with torch.no_grad():
        return ids, model(torch.tensor([[tokenizer.bos_token_id, *ids]])).logits[0].log_softmax(1)


@pytest.fixture
def arm(model, extended, tokext):
    base = model(initializer_range=0.3)
    tokext("init-embeddings", base_model=base, extended_tokenizer=extended("smol"), method="subword", output_dir="arm")
    return base, Path("arm")


def test_each_probe_is_the_bits_of_its_answer_after_its_cue(arm):
    suite = suite_of(arm[0])
    of_base = suite.answers_of(Checkpoint(str(arm[0])), Windowing(), None)
    found = suite.scored(of_base, suite.answers_of(Checkpoint("./arm"), Windowing(), of_base), DEVANAGARI)["sets"][
        "text"
    ]

    def bits(folder, text):
        ids, table = log_probabilities(folder, text)
        return -float(table[range(len(ids)), ids].sum()) / math.log(2)

    for probe, ratio in found["ratios"].items():
        items = [item for item in suite.items["text"] if item.probe == probe]
        base, own = (sum(bits(f, i.text) - (bits(f, i.cue) if i.cue else 0) for i in items) for f in arm)
        assert len(items) == 3 and ratio.value == pytest.approx(own / base, rel=1e-4)
        assert found["arm"][f"{probe}_bpb"] == pytest.approx(own / sum(len(i.answer.encode()) for i in items), rel=1e-4)
        assert ratio.low < ratio.value < ratio.high
    assert list(found["ratios"]) == ["alone", "context", "copy", "lookup"]
    assert all(item.answer.strip() in item.cue for item in suite.items["text"] if item.probe in ("copy", "lookup"))


def test_agreement_is_the_probability_that_two_models_share(model, monkeypatch):
    monkeypatch.setattr("tokext_assets.evaluation.abilities.log_probs.LIKELIEST", 10**6)
    base, other = (model(initializer_range=0.3, seed=seed) for seed in (0, 1))
    files = open_tokenizer(base).starting_with(["<|endoftext|>"])
    suite = EvalSuite(files, {"text": [Item("context", "It is", " the end of the day")]}, {}, [], SMALL)
    of_base = suite.answers_of(Checkpoint(str(base)), Windowing(), None)
    (ids, theirs), (_, own) = (log_probabilities(folder, "It is the end of the day") for folder in (base, other))
    cue = len(log_probabilities(base, "It is")[0])
    shared = torch.minimum(theirs, own).exp().sum(1)[cue : len(ids)].tolist()
    for folder, expected in ((other, shared), (base, [1] * len(shared))):
        (reading,) = suite.answers_of(Checkpoint(str(folder)), Windowing(), of_base)["readings"]["text"]
        assert reading["agreement"] == pytest.approx(expected, abs=1e-4)
    assert max(shared) < 0.8


def test_a_token_that_reaches_over_the_end_of_the_cue_is_scored_for_neither_model():
    base = {"spans": [(3, 5), (5, 8)], "nats": [100, math.log(2)]}
    own = {"spans": [(0, 5), (5, 8)], "nats": [100, math.log(4)]}
    assert paired_bits(Item("copy", "abc", " d ef"), base, own) == pytest.approx((1, 2, 3))


def test_a_batch_of_prompts_gets_the_replies_that_each_gets_alone(model):
    folder = model(initializer_range=0.3)
    plain, prompts, limits = (
        AutoModelForCausalLM.from_pretrained(folder),
        [[5, 99], [7, 300, 8, 41, 9], [77]],
        [6, 3, 5],
    )
    alone = [
        plain.generate(torch.tensor([ids]), max_new_tokens=limit, do_sample=False)[0, len(ids) :].tolist()
        for ids, limit in zip(prompts, limits, strict=True)
    ]
    stop = alone[0][2]
    expected = [ids[: ids.index(stop) + 1] if stop in ids else ids for ids in alone]
    assert generate(CausalLM.load(folder, Windowing(), False), prompts, limits, {stop}) == expected


@pytest.mark.parametrize(
    ("task", "reply", "right"),
    [
        ("repeat", 'Sure: "hải  phòng".', True),
        ("repeat", "Ha\u0309i Pho\u0300ng", True),
        ("repeat", "Hai Phong", False),
        ("extract", "It goes to Hải Phòng, not to Huế.", True),
        ("extract", "Huế and Hải Phòng", False),
        ("json", '```json\n{"title": "Hải Phòng"}\n```', True),
        ("json", '{"title": "H\\u1ea3i Ph\\u00f2ng"}', True),
        ("json", '{"title": "New York"} is for Hải Phòng', False),
        ("json", '{"title": "Hải Phòng", "about": "A city th', True),
        ("json", '{"title": "Hải Phòng is a city"}', False),
        ("json", '{"title": Hải Phòng}', False),
    ],
)
def test_what_is_a_right_reply(task, reply, right):
    assert is_right(Prompt(task, "", "", ["Hải Phòng"], "Huế" if task == "extract" else None), reply) is right


@pytest.mark.parametrize(
    ("answer", "right", "wrong"),
    [
        ("4", "42 or 4.", "It is 42."),
        ("४", "उत्तर ४ है", "४२"),
        ("हाँ", "जी हाँ।", "कहाँ"),
        ("कम", "कम है", "कमी"),
        ("да", "Да, так", "когда"),
        ("京都", "京都に行く", "東京都に行く"),
    ],
)
def test_an_answer_inside_a_longer_word_or_number_is_not_right(answer, right, wrong):
    assert [is_right(Prompt(OWN, "", "", [answer]), reply) for reply in (right, wrong)] == [True, False]


@pytest.mark.parametrize(
    ("asked", "reply", "stopped", "faults"),
    [
        ("Say नमस्ते", "नमस्ते", True, []),
        ("Say नमस्ते", "नमस्ते" + " और" * 8, True, ["loops"]),
        ("Say नमस्ते", "नमस्ते ------------------------", True, []),
        ("Say नमस्ते", "नमस्ते, और फिर \ufffd", False, ["never_stops"]),
        ("Say नमस्ते", "नम\ufffdस्ते", True, ["broken_utf8"]),
        ("Say नमस्ते", "Hello", True, ["wrong_language"]),
        ("Say hello", "Hello और", True, ["wrong_language"]),
    ],
)
def test_what_is_a_faulty_reply(asked, reply, stopped, faults):
    assert faults_of(Prompt("repeat", asked, asked, [asked[4:]]), reply, stopped, DEVANAGARI, len(reply)) == faults


def test_the_examples_show_the_worst_replies_then_each_new_fault_and_a_right_reply():
    prompts = [Prompt("repeat", f"Say {n}", f"Say {n}", [str(n)]) for n in range(8)]
    base, arm = (
        [{"prompt": f"Say {n}", "text": str(n) if n >= first else "no", "stopped": True} for n in range(8)]
        for first in (0, 6)
    )
    arm[5]["text"] = "नहीं"
    examples = judged_replies(prompts, base, arm, DEVANAGARI).examples
    assert [example.arm.text for example in examples] == ["no", "no", "no", "no", "नहीं", "6"]


def test_an_open_prompt_need_not_be_finished():
    assert faults_of(Prompt(OPEN, "Once", "Once", []), "upon a time", False, DEVANAGARI, 99) == []


def test_no_task_is_worded_like_a_dialogue_that_is_trained_on():
    def word_pairs(wordings):
        parts = (part for wording in wordings for part in regex.split(r"\{\w+\}", wording))
        words = (regex.findall(r"\w+", part.lower()) for part in parts)
        return {pair for each in words for pair in pairwise(each)}

    tested, trained = (word_pairs(w for pair in pairs for w in pair) for pairs in (WORDINGS.values(), FORMS))
    assert tested and trained and not tested & trained


def test_a_sentence_that_is_trained_on_or_repeated_is_not_tested_on():
    seen, fresh, other = (f"This is the {word} sentence of some held-out text." for word in ("old", "new", "last"))
    documents = [f"{seen} {fresh}", seen, f"{fresh}\n{other}"]
    assert unseen_sentences(documents, [f"Before it. {seen} After it."], make_cleaner("none")) == [[fresh], [other]]


@given(st.text("aकि่ก漢の。 \n", max_size=30))
def test_words_spell_their_text(text):
    assert "".join(words_of(text)).strip() == text.strip()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.jsonl", '\ufeff{"prompt": "2+2?", "expected": 4}\r\n\r\n{"prompt": "नाम?", "expected": ["राम"]}\r\n'),
        ("p.csv", "\ufeffPrompt,EXPECTED\r\n2+2?,4\r\n,\r\nनाम?,राम\r\n"),
        ("p.json", '[{"prompt": "2+2?", "expected": "4"}, {"prompt": "नाम?", "expected": "राम"}]'),
    ],
)
def test_prompts_as_people_save_them(name, content):
    Path(name).write_bytes(content.encode())
    assert read_prompts(Path(name)) == [("2+2?", ["4"]), ("नाम?", ["राम"])]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("p.jsonl", '{"prompt": "a", "expected": "b"}\n{"prompt": "c", "expected": ""}\n', "prompt 2 lacks"),
        ("p.jsonl", '{"prompt": "a", "expected": "b"}\n' * 500 + "{oops\n", "cannot be parsed"),
        ("p.csv", "prompt,answer\na,b\n", "expected"),
        ("p.txt", "a\n", "plain text"),
        ("p.csv", "prompt,expected\n" + "a,b\n" * 10_001, "over 10,000 rows"),
    ],
    ids=range(5),
)
def test_prompts_that_cannot_be_asked_are_refused(name, content, cause):
    Path(name).write_text(content)
    with pytest.raises(UserError, match=f"{name}.*{cause}"):
        read_prompts(Path(name))
