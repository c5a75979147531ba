"""What a reply scores, and which faults it has. All sentences are model-written."""

import json
import random
from dataclasses import replace

import pytest

from tokext_assets.evaluation.abilities.calls import ExpectedCalls, call_alike
from tokext_assets.evaluation.abilities.findings import Answer, Exchange
from tokext_assets.evaluation.abilities.generation import Prompt
from tokext_assets.evaluation.abilities.grading import above_chance, faults_of, holds
from tokext_assets.evaluation.abilities.languages import ENGLISH, TextLanguage
from tokext_assets.evaluation.abilities.pairing import counted_replies
from tokext_assets.evaluation.abilities.tasks import decoys_of
from tokext_assets_tests.conftest import HINDI, lines

JAPANESE = ["今日は雨が降っているので、家で本を読みます。", "駅の近くに新しい図書館ができました。"]
TURKISH = ["Bugün hava çok güzel olduğu için parkta yürüyüş yaptık.", "Yarın sabah erkenden okula gideceğim."]
IN_HINDI = TextLanguage.of("Hindi", [*lines(HINDI), *["Real text has some English sentences in it."] * 5])


def test_word_salad_scores_nothing_above_chance():
    texts, rng = lines(HINDI), random.Random(0)
    words = " ".join(texts).split()
    salads = [" ".join(rng.choices(words, k=len(text.split()))) for text in texts]

    def mean(replies, with_decoys):
        scores = [above_chance(r, texts[n], decoys_of(texts, n) * with_decoys) for n, r in enumerate(replies)]
        return sum(scores) / len(scores)

    assert mean(salads, False) > 0.12 and abs(mean(salads, True)) < 0.02 and mean(texts, True) > 0.7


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
    assert [holds(reply, [answer]) for reply in (right, wrong)] == [True, False]


def test_case_and_form_are_ignored_by_the_rules_of_the_language():
    turkish = TextLanguage.of("Turkish", TURKISH)
    assert holds("Ha\u0309i  PHO\u0300NG", ["Hải Phòng"]) and not holds("Hai Phong", ["Hải Phòng"])
    assert holds("ΣΤΗΝ ΑΘΗΝΑ", ["Αθήνα"]) and holds("STRASSE", ["Straße"])
    assert holds("İSTANBUL", ["istanbul"], turkish) and holds("SICAK", ["sıcak"], turkish)
    assert not holds("SIK", ["sik"], turkish) and holds("SIK", ["sik"], ENGLISH)


@pytest.mark.parametrize(
    ("language", "reply", "stopped", "faults"),
    [
        (IN_HINDI, "नमस्ते", True, []),
        (IN_HINDI, "नमस्ते" + " और" * 8, True, ["loops"]),
        (IN_HINDI, "नमस्ते ------------------------", True, []),
        (IN_HINDI, "नमस्ते, और फिर", False, ["never_stops"]),
        (IN_HINDI, "नम\ufffdस्ते", True, ["broken_utf8"]),
        (IN_HINDI, "The new employee,ह is here today", True, ["wrong_language"]),
        (IN_HINDI, "मी आज सकाळी लवकर उठलो आणि शाळेत गेलो होतो.", True, ["wrong_language"]),
        (IN_HINDI, "आज मौसम अच्छा है।\nI am sorry, but I cannot go on with that.", True, ["wrong_language"]),
        (ENGLISH, "आज मौसम बहुत अच्छा है।", True, ["wrong_language"]),
        (ENGLISH, "Paris", True, []),
        (TextLanguage.of("Japanese", JAPANESE), "오늘은 비가 와서 집에서 책을 읽습니다.", True, ["wrong_language"]),
        (TextLanguage.of("Japanese", JAPANESE), "明日は友達と映画を見に行きます。", True, []),
        (TextLanguage.of("Turkish", TURKISH), "We went for a walk in the park today.", True, ["wrong_language"]),
    ],
    ids=range(13),
)
def test_what_is_a_faulty_reply(language, reply, stopped, faults):
    assert faults_of(Prompt.of("copy", "Say it", expected=["it"], language=language), reply, stopped) == faults


def test_an_open_prompt_need_not_be_finished():
    assert faults_of(Prompt.of("open", "Once"), "upon a time", False) == []


CALL = {"name": "weather", "arguments": {"city": "दिल्ली", "days": 2}}


@pytest.mark.parametrize(
    ("reply", "right"),
    [
        (f"<tool_call>{json.dumps(CALL)}</tool_call>", True),
        ('Sure. <tool_call>\n{"arguments":{"days":2,"city":"दिल्ली"},"name":"weather"}\n</tool_call>', True),
        (json.dumps(CALL), False),
        (f"<tool_call>{json.dumps(CALL)}<tool_call>", False),
        (f"<tool_call>{json.dumps(CALL | {'name': 'news'})}</tool_call>", False),
        ('<tool_call>{"name": "weather", "arguments": {"city": "दिल्ली"}}</tool_call>', False),
        (f"<tool_call>{json.dumps(CALL)}</tool_call>" * 2, False),
        ('<tool_call>{"name": "weather", "arguments": {"city": "दिल्ली", "days": 2}', False),
    ],
    ids=range(8),
)
def test_a_call_needs_its_name_its_arguments_and_its_marks(reply, right):
    assert ExpectedCalls([CALL], [f"<tool_call>\n{json.dumps(CALL)}\n</tool_call>"]).are_made_by(reply) is right


def test_the_examples_show_the_worst_replies_then_each_new_fault_and_a_right_reply():
    right, wrong = Answer("yes", True, []), Answer("no", False, [])
    own = [*[wrong] * 5, replace(wrong, text="नहीं", faults=["wrong_language"]), right]
    examples = counted_replies([Exchange("copy", str(n), ["yes"], right, arm) for n, arm in enumerate(own)]).examples
    assert [example.arm.text for example in examples] == ["no", "no", "no", "no", "नहीं", "yes"]


def test_a_call_that_is_not_json_is_compared_in_the_templates_form():
    form = "<call><function=weather>\n<parameter=city>दिल्ली</parameter></function></call>"
    expected, other = ExpectedCalls([CALL], [form]), form.replace("दिल्ली", "पुणे")
    assert expected.are_made_by("Sure. " + form.replace("\n", " ")) and not expected.are_made_by(other)
    assert call_alike(f"Sure. {form}", form, []) and call_alike("No call.", "Nor here.", ["weather"])
    assert not expected.are_made_by(other + form) and not call_alike("[weather(a=1)]", "[weather(a=2)]", ["weather"])
    assert not any(call_alike(form, reply, []) for reply in (other, "No call.", json.dumps(CALL)))
