"""The report to send to a colleague: one HTML file that needs no network and runs no script."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from tokext_assets.evaluation.comparison import Comparison
from tokext_assets.report import abilities, sections, training
from tokext_assets.report.charts import training_charts
from tokext_assets.utils.version import __version__

_LINEAGE = ("base_model", "engine", "run_id", "created_at", "corpus", "base", "tokenizer", "checkpoint")


def as_html(comparison: Comparison, charts: dict[str, str]) -> str:
    environment = Environment(
        loader=PackageLoader("tokext_assets.report", "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    sentences: dict[str, dict[str, list]] = {}
    for arm in comparison.arms:
        for sample in arm.samples:
            cuts = sentences.setdefault(repr(sample["before"]), {"base": sample["before"]})
            cuts[arm.method] = sample["after"]
    lineage = [[key.replace("_", " "), *(arm.lineage.get(key, "-") for arm in comparison.arms)] for key in _LINEAGE]
    return environment.get_template("report.html.jinja").render(
        comparison=comparison,
        verdicts=sections.verdict_cells(comparison),
        tables=[
            (sections.title_of(table), sections.cells_of(table, comparison.metrics)) for table in comparison.tables
        ],
        abilities=abilities.tables_of(records := sections.ability_records(comparison)),
        replies=[(name, abilities.examples_of(record, 4)) for name, record in records],
        score_of=abilities.score_of,
        timings=sections.timings(comparison),
        prunings=sections.prunings(comparison),
        charts=charts,
        trainings=[training.sentence(name, report) for name, report in comparison.trainings().items()],
        curves=training_charts(comparison.trainings()),
        sentences=list(sentences.values())[:4],
        lineage=(["", *(arm.method for arm in comparison.arms)], lineage),
        version=__version__,
    )
