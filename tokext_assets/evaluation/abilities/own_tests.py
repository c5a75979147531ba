"""The user's own tests as trials: one for each way of grading, so that none makes up for another."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from tokext_assets.corpus.prompts import KEY, OwnTest
from tokext_assets.evaluation.abilities.calls import ExpectedCalls
from tokext_assets.evaluation.abilities.findings import FAULTS, REPLY_BITS, SCORE
from tokext_assets.evaluation.abilities.generation import Prompt, as_served
from tokext_assets.evaluation.abilities.languages import TextLanguage
from tokext_assets.evaluation.abilities.tasks import decoys_of
from tokext_assets.evaluation.abilities.trials import OwnTests, Trial
from tokext_assets.tokenizer.chat_template import is_chat_model
from tokext_assets.tokenizer.exchanges import ChatTemplate
from tokext_assets.tokenizer.files import TokenizerFiles
from tokext_assets.tokenizer.fitting import UnfitError
from tokext_assets.tokenizer.plain_text import TextEncoder
from tokext_assets.utils.errors import UserError


def own_trials(tests: Sequence[OwnTest], base: TokenizerFiles, context: int, language: TextLanguage) -> Iterator[Trial]:
    prompts = own_prompts(tests, base, context)
    # Files are often sorted by subject, and the first rounds must be a fair sample.
    shuffled = [prompts[number] for number in np.random.default_rng(0).permutation(len(prompts))]
    for task in sorted({prompt.task for prompt in prompts}):
        own = [prompt for prompt in shuffled if prompt.task == task]
        measures = [SCORE, *(fault for fault in FAULTS if fault != "too_short")]
        if task == "own_replies":
            measures = [REPLY_BITS, *(fault for fault in FAULTS if fault != "never_stops")]
            measures += [SCORE] * any(prompt.asked.tools for prompt in own)
        yield OwnTests(task, len(own), measures, partial(_numbered, own), language)


def own_prompts(tests: Sequence[OwnTest], base: TokenizerFiles, context: int) -> list[Prompt]:
    """Refuses a test that the base cannot be given."""
    template, prompts = ChatTemplate(TextEncoder(base)), []
    texts = list(dict.fromkeys(test.reply for test in tests if test.reply))
    places = {text: number for number, text in enumerate(texts)}
    for test in tests:
        try:
            if not is_chat_model(base) and (test.calls or test.asked.tools or len(test.asked.turns) > 1):
                raise UnfitError("it has no chat template")
            if test.calls:
                prompt = Prompt("own_calls", test.asked, calls=ExpectedCalls.of(template, test.asked, test.calls))
            elif test.reply:
                prompt = Prompt(
                    "own_texts", test.asked, reference=test.reply, decoys=decoys_of(texts, places[test.reply])
                )
            else:
                prompt = Prompt("own_answers" if test.expected else "own_replies", test.asked, expected=test.expected)
            asked, *answers = template.encoder.encode([as_served(template, prompt), *prompt.answers])
        except UnfitError as error:
            raise UserError(
                f"{KEY}: {test.place} cannot be put to {base.name}: {error}. Change or remove it."
            ) from error
        if len(asked) + max(map(len, answers), default=1) >= context:
            raise UserError(f"{KEY}: {test.place} is too long for {base.name}. Shorten it.")
        prompts.append(prompt)
    return prompts


def _numbered(prompts: list[Prompt], numbers: range) -> list[Prompt]:
    return prompts[numbers.start : numbers.stop]
