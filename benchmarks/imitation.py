"""Trains Granite on 1,000 whole Arabic words by imitating it, and shows what the model keeps, and what it writes.

python -m benchmarks.imitation CORPORA
"""

from pathlib import Path

from benchmarks.granite_arabic import BASE, enter_project, heldout_tasks, model_of, remember
from benchmarks.harness import parser, show, with_settings
from tokext_assets.config.evaluation import AbilitySettings
from tokext_assets.evaluation.abilities.examinees import examinees
from tokext_assets.evaluation.abilities.findings import SAVING, SCORE
from tokext_assets.evaluation.abilities.rounds import finding_of
from tokext_assets.evaluation.abilities.trials import ReadingThere, Replying, WritingBack
from tokext_assets.pipeline.stages.adapted import ADAPTED
from tokext_assets.report.tables import interval_text
from tokext_assets_tests.conftest import build

SETTINGS = {
    "extension_size": 1000,
    "whole_words": True,
    "init": {"method": "calibrated", "untie": True, "calibrated": {"tokens": 12_000, "reference_tokens": 2000}},
    "adapt": {"imitate": True, "minutes": 42, "checks": 2, "check_texts": 4, "stop_when_ready": False},
}


def main() -> None:
    options = with_settings(parser(__doc__))
    options.add_argument("--items", type=int, default=96, help="of each translation; other tasks get a third")
    options.add_argument("--checkpoint", type=Path, help="to measure, in place of training one")
    arguments = options.parse_args()
    corpora, given = arguments.corpora.resolve(), arguments.checkpoint and arguments.checkpoint.resolve()
    enter_project(corpora, arguments.work / "granite-imitation", arguments.set, SETTINGS)
    folder = given or build("add", language="arabic", until="adapted").of(ADAPTED).folder(ADAPTED)
    base, rows, few = model_of(BASE), [], arguments.items // 3
    tasks = heldout_tasks(corpora, base)
    trials = [
        (ReadingThere(tasks), arguments.items, [SCORE]),
        (WritingBack(tasks), arguments.items, [SCORE]),
        (Replying("copy", few, [SCORE], tasks.copy, tasks.language), few, [SCORE]),
        (
            Replying("open", few, measures := ["wrong_language", "loops", SAVING], tasks.open, tasks.language),
            few,
            measures,
        ),
    ]
    with examinees(base, model_of(str(folder)), AbilitySettings().reply_tokens, True, remember) as pair:
        for trial, items, measures in trials:
            list(trial.round(*pair, range(items), measures))
            for each in trial.exchanges[:4]:
                print(each.prompt, f"  base:  {each.base.text!r}", f"  model: {each.arm.text!r}", sep="\n")
            for found in (finding_of(trial.task, measure, trial.values[measure]) for measure in measures):
                rows.append({"task": found.task, "measure": found.measure, "base": f"{found.base:.2f}"})
                rows[-1]["against the base"] = interval_text(found.estimate and found.estimate.interval, ".2f")
                print(rows[-1], flush=True)
    show(rows)


if __name__ == "__main__":
    main()
