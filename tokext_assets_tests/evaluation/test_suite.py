"""Whole judgements, of models whose abilities are known because they follow a script."""

import json
import re
from contextlib import nullcontext
from dataclasses import replace
from itertools import cycle
from types import SimpleNamespace

import pytest
import torch

from tokext_assets.config.corpus_choice import DEMO_TEXT
from tokext_assets.config.evaluation import AbilitySettings
from tokext_assets.config.recipe import Thresholds
from tokext_assets.corpus.prompts import OwnTest
from tokext_assets.corpus.sentences import sentences_of
from tokext_assets.evaluation.abilities.examinees import Model, examinees
from tokext_assets.evaluation.abilities.rounds import finding_of
from tokext_assets.evaluation.abilities.suite import EvalSuite, Section
from tokext_assets.evaluation.readiness import ability_checks, readiness_of, sentence
from tokext_assets.evaluation.results import AbilityRecord
from tokext_assets.tokenizer.bpe import Bpe
from tokext_assets.tokenizer.conversation import Conversation
from tokext_assets.tokenizer.opening import open_tokenizer
from tokext_assets_tests.conftest import lines

TEMPLATE = (
    "{% if tools %}{{ tools | tojson }}{% endif %}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
    "{% for c in m.tool_calls or () %}<call>{{ c.function | tojson }}</call>{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
HINDI, ENGLISH = (
    [sentences_of(line) for line in lines(DEMO_TEXT / f"{name}.txt") if sentences_of(line)]
    for name in ("hindi", "english")
)
REFUSAL = "I am sorry, but I cannot help with that request."


class Scripted:
    """It does every task, but for `faults`. Its English for a text is an arbitrary sentence, which it can put back."""

    dtype, context_length = "float32", 4096

    def __init__(self, files, base, dictionary, faults):
        self.files, self.base, self.dictionary, self.faults = files, base, dictionary, faults
        self.stops, self.sizes = {files.backend.token_to_id("<|im_end|>")}, list(map(len, Bpe(files).token_bytes))

    def answer(self, prompt):
        asked = prompt.rpartition("user\n")[2].partition("<|im_end|>")[0]
        quoted = re.findall('"([^"]*)"', asked)
        if "send_message" in prompt:
            name, key = ("send_message", "text") if "team" in asked else ("add_contact", "name")
            call = json.dumps({"name": name, "arguments": {key: quoted[0]}}, ensure_ascii=False)
            return "tools", f"<call>{call}</call>"
        if asked.startswith("Give the English"):
            return "reading", self.dictionary(quoted[0]) + '"'
        if asked.startswith("Give the"):
            return "writing", self.dictionary(quoted[0]) + '"'
        if asked.startswith("Repeat"):
            return "copy", quoted[0] + '"'
        if found := re.search('secret phrase is "([^"]*")', asked):
            return "long", f' "{found[1]}.'
        if found := re.search(r"Which words are (\w+)", asked):
            return "passage", re.search(f'{found[1]}: "([^"]*)"', asked)[1]
        return "open", "आज मौसम अच्छा है।" if not asked.isascii() else "The weather is good today."

    def generate(self, prompts, limits, stops, seed=None):
        replies = []
        for ids, limit in zip(prompts, limits, strict=True):
            task, text = self.answer(self.files.decode(ids))
            if task in self.faults and len(ids) % 3 == 0:
                text = REFUSAL
            text = " और" * 9 if "loops" in self.faults and task == "open" and not text.isascii() else text
            text = "" if "silent" in self.faults and task == "open" else text
            ids = (self.base if "old tokens" in self.faults else self.files).encode([text])[0] + [*self.stops]
            replies.append(ids[: min(limit, next(at + 1 for at, token in enumerate(ids) if token in stops))])
        return replies

    def log_probabilities(self, texts):
        """A byte costs a nat, in whichever token, or less in a translation that it knows."""
        row = -torch.tensor(self.sizes, dtype=torch.float32) * (1.1 if "bits" in self.faults else 1)
        for number, (ids, cue) in enumerate(texts):
            asked = re.search('Hindi translation of "([^"]*)"', self.files.decode(ids[:cue]))
            knows = asked and self.dictionary(asked[1]).startswith(self.files.decode(ids[cue:]))
            yield number, (0.3 * row if knows else row).expand(len(ids) - cue, -1)


@pytest.fixture
def judge(base, extended):
    def chat_model(folder):
        files = open_tokenizer(folder)
        return replace(files, chat_templates={"chat_template.jinja": TEMPLATE.encode()}).starting_with(
            ["<|endoftext|>"]
        )

    def run(*faults, of_base=(), extends=False, own=(), pairs=(), **settings):
        known, sentences, loads = {}, cycle(text[:50].strip() for each in ENGLISH for text in each), []

        def dictionary(text):
            if text not in known:
                known[text] = f"{len(known)} {next(sentences)}".replace('"', "")
                known[known[text]] = text
            return known[text]

        def model(name, files, faults):
            def load():
                loads.append(name)
                return nullcontext(Scripted(files, old, dictionary, faults))

            return Model(name, files, load)

        old = chat_model(base("smol"))
        models = model("base", old, of_base), model("arm", chat_model(extended("smol")) if extends else old, faults)
        sections = [
            Section("heldout", "heldout", "hindi", HINDI, True),
            Section("reference", "reference", "english", ENGLISH, True),
        ]
        if pairs:
            sections.append(Section("news", "extra", "hindi", HINDI[:9], False, [(t, dictionary(t)) for t in pairs]))
        keys = AbilitySettings(long_tokens=150, sentence_tokens=64, reply_tokens=60, **settings)
        suite = EvalSuite(old, 4096, sections, own, keys, Thresholds())
        with examinees(*models, keys.reply_tokens, False, lambda _, find: find()) as pair:
            found = suite.judge(*pair, least_items=0)
        sets = [
            SimpleNamespace(eval_set=each.name, role=each.role, eval_language=each.language, **found["sets"][each.name])
            for each in sections
        ]
        record = AbilityRecord.model_construct(**found | {"sets": sets, "benchmarks": []})
        checks = ability_checks(record, Thresholds())
        return SimpleNamespace(
            readiness=readiness_of(checks, stale=False),
            reason=sentence("It", checks, stale=False),
            checks={check.name: check for check in checks},
            failed=[check.ability for check in checks if check.passed is False],
            record=record,
            loads=loads,
        )

    return run


def test_a_model_as_good_as_its_base_is_ready_once_every_task_has_enough_items(judge):
    found = judge()
    assert found.readiness == "ready", found.reason
    scores = {each.task: each for each in found.record.sets[0].findings if each.measure == "score"}
    assert scores.keys() == {"reading", "writing", "copy", "passage", "long", "tools"}
    # With fewer than 59 items, a model that fails one in twenty shows no failure over 5% of the time.
    assert all(59 <= each.estimate.items < 120 and each.base > 0.5 for each in scores.values())
    assert len(found.loads) < 15 and found.loads[:3] == ["base", "arm", "base"]


@pytest.mark.parametrize(
    ("fault", "ability"),
    [
        ("reading", "reading"),
        ("writing", "writing"),
        ("copy", "copying"),
        ("passage", "questions on a passage"),
        ("long", "long prompts"),
        ("tools", "tool calls"),
        ("open", "keeping to the language"),
        ("loops", "avoiding loops"),
        ("silent", "replying in full"),
    ],
)
def test_one_damaged_ability_fails_and_is_the_only_one_named(judge, fault, ability):
    found = judge(fault)
    assert found.readiness == "needs_training" and {each.partition(" (")[0] for each in found.failed} == {ability}


def test_gains_in_one_task_make_up_for_no_loss_in_another(judge):
    found = judge("tools", of_base=("copy", "passage", "long"))
    assert found.failed == ["tool calls (hindi)"] and found.checks["heldout/copy_score"].value > 1.1


def test_a_tenth_more_bits_fail(judge):
    assert "predicting text (hindi) takes +10% bits (" in judge("bits").checks["heldout/context"].description


def test_a_model_that_falls_back_to_old_tokens_has_no_speed_and_is_not_ready(judge):
    sound, fallen = (judge(*faults, extends=True, prompts_per_task=24, texts=2) for faults in ((), ["old tokens"]))
    assert sound.checks["heldout/open_saving"].passed and sound.record.sets[0].writing_gain.low > 1.2
    assert fallen.failed == ["writing the new tokens (hindi)"] and fallen.record.sets[0].writing_gain.value == 1


def test_too_little_time_or_too_few_items_is_unknown_and_says_how_many_more_would_decide(judge):
    hurried = judge(minutes=0)
    more = hurried.checks["heldout/tools_score"].more_items
    assert hurried.readiness == "unknown" and "more items would decide: raise abilities.minutes" in hurried.reason
    short, enough = (
        judge(prompts_per_task=8 + more + extra, texts=2).checks["heldout/tools_score"] for extra in (-1, 0)
    )
    assert enough.passed and short.passed is None and "unset abilities.prompts_per_task" in short.description


@pytest.mark.slow
def test_a_task_that_the_base_cannot_do_is_left_out_and_none_at_all_is_no_proof(judge, monkeypatch):
    answer, able = Scripted.answer, ["open", "copy"]
    monkeypatch.setattr(Scripted, "answer", lambda *a: found if (found := answer(*a))[0] in able else ("", 'No."'))
    found = judge()
    left_out = {each.task for each in found.record.sets[0].findings if each.left_out and each.measure == "score"}
    assert found.readiness == "ready" and left_out == {"reading", "writing", "passage", "long", "tools"}
    able.remove("copy")
    assert "is not known to be ready: the base can do no task in hindi, and bits alone" in judge().reason
    monkeypatch.setattr(Scripted, "answer", lambda _, prompt: ("own", 'Yes."'))
    for texts, is_proof in ((ENGLISH, False), (HINDI, True)):
        own = [OwnTest("", Conversation.alternating(each[0]), ["yes"]) for each in texts[:100]]
        assert ("no task in hindi" in judge(own=own).reason) is not is_proof


def test_parallel_text_takes_the_place_of_round_trips(judge):
    found = judge("writing", pairs=[each[0][:40].strip() for each in HINDI])
    assert found.checks["news/writing_score"].passed is False and "news/reading_score" in found.checks
    assert "heldout/writing_score" not in found.checks


@pytest.mark.slow
def test_the_users_tests_are_graded_apart_by_their_kind(judge):
    tools = [{"type": "function", "function": {"name": "send_message", "description": "Sends"}}]
    tests = []
    for text in (each[0][:30].strip() for each in HINDI[:90]):
        repeat, send = (Conversation.alternating(f'{verb} "{text}"') for verb in ("Repeat", "Tell the team"))
        send, call = replace(send, tools=tools), {"name": "send_message", "arguments": {"text": text}}
        tests += [OwnTest("", repeat, [text]), OwnTest("", repeat, reply=text), OwnTest("", send, calls=[call])]
        tests.append(OwnTest("", send))
    for fault, kinds in (("tools", {"calls", "replies"}), ("copy", {"answers", "texts"})):
        checks = judge(fault, own=tests, texts=2, prompts_per_task=1).checks.values()
        assert {c.name for c in checks if c.name.startswith("own/") and c.name.endswith("score") and c.value < 0.9} == {
            f"own/own_{kind}_score" for kind in kinds
        }
    sound = judge(own=tests, texts=2, prompts_per_task=1).checks
    assert all(sound[f"own/own_{kind}_score"].passed for kind in ("answers", "calls", "texts", "replies"))


def test_a_few_wrong_answers_of_the_base_do_not_drop_a_test():
    assert (
        not finding_of("own_calls", "score", [(0, 0)] * 8).left_out
        and finding_of("own_calls", "score", [(0, 0)] * 32).left_out
    )
