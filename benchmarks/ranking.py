"""Whether the figures that need no labels rank the checkpoints of one training as NTREX chrF and XQuAD do.

Also needs CORPORA/tasks/xquad.ar.json: XQuAD (Artetxe, Ruder and Yogatama, 2020; CC BY-SA 4.0).

    python -m benchmarks.ranking CORPORA
"""

import json
import random
from collections import Counter
from functools import partial
from pathlib import Path
from statistics import fmean

import regex
from scipy.stats import spearmanr

from benchmarks.granite import BASE, checkpoints, enter_project, heldout_tasks, model_of, remember
from benchmarks.harness import parser, read_texts, show, with_settings
from tokext_assets.config.evaluation import AbilitySettings
from tokext_assets.evaluation.abilities.examinees import Examinee, examinees
from tokext_assets.evaluation.abilities.findings import SCORE
from tokext_assets.evaluation.abilities.generation import Prompt
from tokext_assets.evaluation.abilities.trials import Probe, ReadingThere, Replying, Trial, WritingBack

SETTINGS = AbilitySettings()
MOST_PAIR_CHARS, MOST_PASSAGE_CHARS = 100, 400
ITEMS_FOR_BITS = 8
LABELLED = ("NTREX reading", "NTREX writing", "XQuAD F1")


def ratios(trial: Trial, pair: tuple[Examinee, Examinee], items: int, only_scores: bool = False) -> dict[str, float]:
    """Each turned so that higher is better."""
    found = {}
    for measure in [SCORE] if only_scores else trial.values:
        list(trial.round(*pair, range(items if measure == SCORE else ITEMS_FOR_BITS), [measure]))
        base, arm = map(sum, zip(*trial.values[measure], strict=True))
        found[f"{trial.task} {measure}"] = arm / base if measure == SCORE else base / arm
    return found


def f1(reply: str, answer: str) -> float:
    own, wanted = (Counter(regex.findall(r"\w+", regex.sub(r"\p{M}|\bال", "", text))) for text in (reply, answer))
    return 2 * (own & wanted).total() / max(1, own.total() + wanted.total())


def questions(corpora: Path, count: int) -> list[Prompt]:
    articles = json.loads((corpora / "tasks/xquad.ar.json").read_text(encoding="utf-8"))["data"]
    wording = "{}\n\n{}\nAnswer with a few words from the passage."
    found = [
        Prompt.of(
            "xquad", wording.format(each["context"], asked["question"]), '"', expected=[asked["answers"][0]["text"]]
        )
        for article in articles
        for each in article["paragraphs"]
        for asked in each["qas"]
        if len(each["context"]) <= MOST_PASSAGE_CHARS
    ]
    return random.Random(0).sample(found, count)


def main() -> None:
    options = with_settings(parser(__doc__))
    options.add_argument("--items", type=int, default=64, help="of each task")
    arguments = options.parse_args()
    corpora, items = arguments.corpora.resolve(), arguments.items
    enter_project(corpora, arguments.work / "granite-arabic", arguments.set)
    base, rows = model_of(BASE), []
    language = (tasks := heldout_tasks(corpora, base)).language
    both = zip(*(read_texts(corpora / name / "ntrex.txt") for name in ("arabic", "english")), strict=True)
    pairs = random.Random(0).sample([pair for pair in both if max(map(len, pair)) <= MOST_PAIR_CHARS], items)
    asked = questions(corpora, items)

    for folder in checkpoints():
        with examinees(base, model_of(str(folder)), SETTINGS.reply_tokens, True, remember) as pair:
            row = ratios(ReadingThere(tasks), pair, items) | ratios(WritingBack(tasks), pair, items)
            row |= ratios(Replying("passage", items, [SCORE], tasks.passage, language), pair, items // 2)
            row |= ratios(Probe("context", tasks.data), pair, items)
            for task in ("reading", "writing"):
                trial = Replying(task, items, [SCORE], partial(tasks.parallel, pairs, task), language)
                (row[f"NTREX {task}"],) = ratios(trial, pair, items, only_scores=True).values()
            of_base, of_arm = (
                fmean(f1(reply["text"], p.expected[0]) for p, reply in zip(asked, each.replies(asked), strict=True))
                for each in pair
            )
        rows.append(row | {"XQuAD F1": of_arm / of_base})
        print(folder.name, {name: round(value, 3) for name, value in rows[-1].items()}, f"{of_base=:.3f}", flush=True)
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    free = [name for name in columns if name not in LABELLED]
    for title, names in (("mean without labels", free), ("mean with labels", LABELLED)):
        columns[title] = [fmean(row[name] for name in names) for row in rows]
    by_checkpoint = [f"{int(folder.name):,}" for folder in checkpoints()]
    show(
        [
            {"figure": name}
            | dict(zip(by_checkpoint, (f"{value:.2f}" for value in values), strict=True))
            | {
                f"rho: {other}": f"{spearmanr(values, columns[other])[0]:.2f}"
                for other in (*LABELLED, "mean with labels")
            }
            for name, values in columns.items()
        ]
    )


if __name__ == "__main__":
    main()
