"""What a reply scores, and which faults it has."""

from collections.abc import Sequence
from statistics import fmean

import regex
from sacrebleu.metrics import CHRF

from tokext_assets.corpus.sentences import is_between_words
from tokext_assets.evaluation.abilities.findings import Answer
from tokext_assets.evaluation.abilities.generation import Prompt, Reply
from tokext_assets.evaluation.abilities.languages import ANY, TextLanguage
from tokext_assets.tokenizer.conversation import strings_in

_LOOP = regex.compile(r"(.{1,9}?)\1{7,}|(.{4,200}?)\2{3,}|(.{16,200}?)\3{2,}", regex.DOTALL)
_QUOTED = ("copy", "passage", "long")
"""Tasks whose reply is right if it holds their reference."""
SHORT_SHARE = 0.1
"""Of the other model's reply to an open prompt. Saying nothing is no other fault."""
_CHRF = CHRF()


def above_chance(text: str, reference: str, decoys: Sequence[str]) -> float:
    """In chrF, from 0 to 1. Any text in the right language shares many letters with the reference."""
    own, *others = (_CHRF.sentence_score(text, [each]).score / 100 for each in (reference, *decoys))
    return own - fmean(others or [0])


def holds(reply: str, answers: Sequence[str], language: TextLanguage = ANY) -> bool:
    """As whole words, in any script: 4 is not in 42, nor हाँ in कहाँ."""
    folded = language.folded(reply)
    return any(
        all(is_between_words(folded, at) for at in found.span())
        for answer in answers
        for found in regex.finditer(regex.escape(language.folded(answer)), folded, overlapped=True)
    )


def graded(prompt: Prompt, replies: Sequence[Reply], of_text: TextLanguage) -> list[Answer]:
    """The base's reply and the arm's. `of_text` is the language whose rules of case hold."""
    answers, longest = [], max(len(reply["text"]) for reply in replies)
    for reply in replies:
        text, right, score = reply["text"], None, None
        faults = faults_of(prompt, text, reply["stopped"])
        if not prompt.answers and reply["stopped"] and len(text) < SHORT_SHARE * longest:
            faults.append("too_short")
        if prompt.calls or prompt.expected:
            right = prompt.calls.are_made_by(text) if prompt.calls else holds(text, prompt.expected, of_text)
            score = float(right)
        elif prompt.reference:
            right = holds(text, [prompt.reference], of_text) if prompt.task in _QUOTED else None
            score = above_chance(text, prompt.reference, prompt.decoys)
        answers.append(Answer(text, right, faults, score))
    return answers


def faults_of(prompt: Prompt, text: str, stopped: bool) -> list[str]:
    given = "\n".join([*strings_in(prompt.asked.turns), *prompt.answers])
    loops = (match[0] for match in _LOOP.finditer(text) if any(map(str.isalpha, match[0])))
    found = {
        "loops": any(loop not in given for loop in loops),
        "never_stops": not stopped and bool(prompt.answers),
        "broken_utf8": "\ufffd" in text and "\ufffd" not in given,
        "wrong_language": prompt.language.is_absent_from(text),
    }
    return [fault for fault, has in found.items() if has]
