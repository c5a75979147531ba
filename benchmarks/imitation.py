"""Trains Granite with the defaults for a given time, and shows what the model keeps, and what it writes.

python -m benchmarks.imitation CORPORA --language arabic --set adapt.minutes=180

`--final` tests on NTREX and XQuAD. Make no choice on those.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.granite import BASE, enter_project, heldout_tasks, model_of, remember
from benchmarks.harness import parser, read_texts, show, with_settings
from tokext_assets.config.evaluation import AbilitySettings
from tokext_assets.evaluation.abilities.examinees import Model, examinees
from tokext_assets.evaluation.abilities.findings import SAVING, SCORE
from tokext_assets.evaluation.abilities.generation import Prompt
from tokext_assets.evaluation.abilities.rounds import finding_of
from tokext_assets.evaluation.abilities.tasks import Tasks, decoys_of
from tokext_assets.evaluation.abilities.trials import ReadingThere, Replying, WritingBack
from tokext_assets.pipeline.stages.adapted import ADAPTED
from tokext_assets.report.tables import interval_text
from tokext_assets_tests.conftest import build

XQUAD = ("{context}\n\n{question}\nAnswer with a few words from the passage.", 'Answer: "')
XQUAD_CHARS = 600
ROUND = 100
"""Replies are stored by the round, so runs of any length share the base's."""


def trials_of(corpora: Path, language: str, tasks: Tasks, final: bool) -> dict[str, Replying]:
    def replying(task: str, prompts: Any, *measures: str) -> Replying:
        return Replying(task, 0, measures, prompts, tasks.language)

    trials = {"open": replying("open", tasks.open, "wrong_language", "loops", SAVING)}
    if not final:
        copy = replying("copy", tasks.copy, SCORE)
        return {"reading": ReadingThere(tasks), "writing": WritingBack(tasks), "copy": copy} | trials
    pairs = list(zip(*(read_texts(corpora / name / "ntrex.txt") for name in (language, "english")), strict=True))
    pairs = [pairs[at] for at in np.random.default_rng(0).permutation(len(pairs))]
    trials["reading"] = replying("reading", partial(tasks.parallel, pairs, "reading"), SCORE)
    measures = (SCORE, "wrong_language", "loops", SAVING)
    trials["writing"] = replying("writing", partial(tasks.parallel, pairs, "writing"), *measures)
    if language == "arabic":
        trials["xquad"] = replying("xquad", partial(xquad, corpora / "tasks/xquad.ar.json"), SCORE)
    return trials


def xquad(path: Path, numbers: range) -> list[Prompt]:
    """The first question of each short passage. The decoys are the answers to the next ones."""
    passages = [each for article in json.loads(path.read_text())["data"] for each in article["paragraphs"]]
    asked = [each | each["qas"][0] for each in passages if len(each["context"]) <= XQUAD_CHARS]
    answers = [each["answers"][0]["text"] for each in asked]
    return [
        Prompt.of("xquad", XQUAD[0].format(**asked[n]), XQUAD[1], reference=answers[n], decoys=decoys_of(answers, n))
        for n in range(numbers.start, min(numbers.stop, len(asked)))
    ]


def with_bias(model: Model, first_new: int, bias: float) -> Model:
    """Adds to the new tokens' logits, on top of what the checkpoint has."""

    @contextmanager
    def run() -> Iterator[Any]:
        with model.run() as runtime:

            def add(_head: Any, _states: Any, products: Any) -> None:
                products[..., first_new : model.files.size] += bias / runtime.lm.scale

            runtime.lm.head.register_forward_hook(add)
            yield runtime

    return replace(model, key=f"{model.key} {bias}", run=run) if bias else model


def main() -> None:
    options = with_settings(parser(__doc__))
    options.add_argument("--language", default="arabic")
    options.add_argument("--items", type=int, default=96, help="of each translation; other tasks get a third")
    options.add_argument("--tasks", nargs="+", help="only these")
    options.add_argument("--final", action="store_true")
    options.add_argument("--bias", type=float, default=0, help=with_bias.__doc__)
    options.add_argument("--checkpoint", type=Path, help="to measure, in place of training one")
    arguments = options.parse_args()
    corpora, given = arguments.corpora.resolve(), arguments.checkpoint and arguments.checkpoint.resolve()
    language, settings = arguments.language, {"adapt": {"minutes": 180}, "force": True}
    enter_project(corpora, arguments.work / "granite-imitation", arguments.set, settings, language)
    folder = given or build("add", language=language, until="adapted").of(ADAPTED).folder(ADAPTED)
    base, rows = model_of(BASE), []
    model = with_bias(model_of(str(folder)), base.files.size, arguments.bias)
    news = read_texts(corpora / language / "ntrex.txt")
    before, after = (sum(map(len, each.files.encode(news))) for each in (base, model))
    print(f"{model.files.size - base.files.size:,} new tokens save {1 - after / before:.1%} on NTREX")
    trials = trials_of(corpora, language, heldout_tasks(corpora, base, language), arguments.final)
    with examinees(base, model, AbilitySettings().reply_tokens, True, remember) as pair:
        for task in arguments.tasks or trials:
            trial, items = trials[task], arguments.items // (1 if task in ("reading", "writing") else 3)
            measures = [SCORE] if isinstance(trial, ReadingThere | WritingBack) else list(trial.values)
            if isinstance(trial, WritingBack):
                measures.append(SAVING)
                trial.values[SAVING] = []
            for start in range(0, items, ROUND):
                list(trial.round(*pair, range(items)[start : start + ROUND], measures))
            for each in trial.exchanges[:4]:
                print(each.prompt, f"  base:  {each.base.text!r}", f"  model: {each.arm.text!r}", sep="\n")
            for found in (finding_of(task, measure, trial.values[measure]) for measure in measures):
                against = interval_text(found.estimate and found.estimate.interval, ".2f")
                rows.append(
                    {"task": task, "measure": found.measure, "base": f"{found.base or 0:.2f}", "model": against}
                )
                print(rows[-1], flush=True)
            if trial.tokens:
                own, of_base = map(sum, zip(*trial.tokens, strict=True))
                rows.append({"task": task, "measure": "characters a token", "model": f"{of_base / own:.2f}"})
    show(rows)


if __name__ == "__main__":
    main()
