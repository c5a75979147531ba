"""Commands that read, add or hand on results: `compare`, `score`, `export`, `tokenize` and `sql`."""

from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

import typer

from tokext_assets.cli.options import AsJson, Overrides, print_json
from tokext_assets.config.overrides import parse_overrides
from tokext_assets.config.project import Project
from tokext_assets.config.recipe import Recipe
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.files import write_bytes
from tokext_assets.utils.notices import log

app = typer.Typer()

Folder = Annotated[str, typer.Argument(metavar="DIR", help="A folder, or an address such as s3://bucket/name.")]


@app.command()
def compare(
    language: Annotated[str | None, typer.Argument(help="Unset: every language against every recipe.")] = None,
    as_json: AsJson = False,
    html: Annotated[Path | None, typer.Option(help="Also write the report, as one HTML file.")] = None,
    check: Annotated[bool, typer.Option("--check", help="Exit 1 unless every arm is up to date and passes.")] = False,
    methods: Annotated[list[str] | None, typer.Option("--method", help="Only this arm; repeatable.")] = None,
    history: Annotated[str | None, typer.Option(metavar="METHOD", help="Show this arm over time instead.")] = None,
    check_ready: Annotated[
        bool, typer.Option("--check-ready", help="Exit 1 unless every arm is ready to use as it is.")
    ] = False,
    label: Annotated[
        str | None, typer.Option(help="The two checks judge the checkpoint scored under this name, not the arms.")
    ] = None,
) -> None:
    """Compare a language's arms (its variants of the model) with the base model, and recommend one."""
    from tokext_assets.commands import compare as command
    from tokext_assets.report import sections
    from tokext_assets.report.rendering import as_html, as_text

    project = Project.here()
    if not language:
        if check or check_ready or methods or history or label:
            raise UserError("without a language, compare takes only --json and --html. Name one, such as hindi.")
        _compare_all(project, as_json, html)
        return
    if history:
        rows = command.history(project, language, history)
        print_json(rows) if as_json else print(sections.timeline_text(rows))
        return
    comparison = command.compare(project, language, methods or [])
    judged = (
        command.labelled(comparison, label) if label else [arm for arm in comparison.arms if methods or not arm.removed]
    )
    print_json(comparison.as_dict()) if as_json else print(as_text(sections.report_of(comparison)))
    if html:
        write_bytes(html, as_html(sections.report_of(comparison), comparison.language).encode())
        log.info("wrote %s", html)
    passes = bool(judged) and all(each.verdict == "pass" and not getattr(each, "stale", None) for each in judged)
    shipped = [*judged, *filter(None, (getattr(each, "quantised", None) for each in judged))]
    if (check and not passes) or (check_ready and not (judged and all(each.readiness == "ready" for each in shipped))):
        raise typer.Exit(1)


def _compare_all(project: Project, as_json: bool, html: Path | None) -> None:
    from tokext_assets.pipeline.comparisons import Comparisons
    from tokext_assets.report.overview import TITLE, overview_of
    from tokext_assets.report.rendering import as_html, as_text

    document = overview_of(found := Comparisons(project).overview())
    print_json(found.as_dict()) if as_json else print(as_text(document))
    if html:
        write_bytes(html, as_html(document, TITLE).encode())
        log.info("wrote %s", html)


@app.command()
def score(
    language: str,
    checkpoint: Annotated[
        str, typer.Argument(help="A folder or Hub id, of a checkpoint or a peft adapter; or a GGUF file.")
    ],
    method: Annotated[str, typer.Option(help="The arm whose checkpoint it was trained from.")],
    label: Annotated[str | None, typer.Option(help="Its name in the comparison. Unset: the folder's.")] = None,
) -> None:
    """Score a checkpoint that you trained yourself, and add it to the comparison."""
    from tokext_assets.commands.score import score
    from tokext_assets.report.opening import usable_models
    from tokext_assets.report.rendering import as_text
    from tokext_assets.report.sections import summary_of

    comparison, own = score(Project.here(), language, method, checkpoint, label), label or Path(checkpoint).name
    main = next(each for each in usable_models(comparison) if (each.arm.method, each.label) == (method.lower(), own))
    print(as_text(summary_of(comparison, main)))


@app.command()
def export(
    language: str,
    folder: Folder,
    method: Annotated[str, typer.Option(help="The arm to export.")],
    tensor_parallel: Annotated[int, typer.Option(min=1, max=1024, help="Megatron's tensor-parallel size.")] = 1,
    stale: Annotated[bool, typer.Option("--stale", help="Export it although its inputs have changed since.")] = False,
    stage: Annotated[
        str | None, typer.Option(help="`resized` or `adapted`. Unset: the adapted checkpoint, where the arm has one.")
    ] = None,
    file_format: Annotated[
        str, typer.Option("--format", help="`huggingface`, `gguf`, or `adapter` for an arm that was trained with LoRA.")
    ] = "huggingface",
    quantize: Annotated[
        str | None, typer.Option(help="For a GGUF: a type such as Q8_0. Unset: the arm's gguf.quantize, or none.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Export it although it failed its verdict.")] = False,
) -> None:
    """Write an arm's checkpoint as a self-contained folder, with its manifest, model card and the lines to run next."""
    from tokext_assets.evaluation.readiness import training_advice
    from tokext_assets.pipeline.export.checkpoint import export
    from tokext_assets.report import card

    manifest = export(
        Project.here(), language, method, folder, tensor_parallel, stale, stage, file_format, quantize, force
    )
    print(
        f"Wrote {folder}",
        manifest["readiness_reason"],
        *training_advice(manifest["readiness"], manifest["stage"] == "adapted"),
        *card.facts(manifest),
        "",
        card.instructions(manifest),
        sep="\n",
    )


@app.command()
def tokenize(
    language: str,
    folder: Folder,
    method: Annotated[str, typer.Option(help="The arm whose tokenizer is used.")],
    overrides: Overrides = None,
) -> None:
    """Tokenize an arm's corpus into Megatron's .bin and .idx files, and print the flags that name them."""
    from tokext_assets.commands.tokenize import tokenize
    from tokext_assets.report.steps import of_tokenize

    report = tokenize(Project.here(), language, method, folder, parse_overrides(overrides or [], Recipe))
    print(f"Wrote {folder}", of_tokenize(report), sep="\n\n")


@app.command(context_settings={"ignore_unknown_options": True})  # A query may start with a comment.
def sql(query: str, as_json: AsJson = False) -> None:
    """Run a read-only query on the warehouse: checkpoints, base_changes, lineage, fertility, bpb and more."""
    from tokext_assets.pipeline.comparisons import Comparisons
    from tokext_assets.report.tables import table

    result = Comparisons(Project.here()).query(query)
    rows = [list(map(_plain, row)) for row in zip(*(column.to_pylist() for column in result.columns), strict=True)]
    if as_json:
        print_json([dict(zip(result.column_names, row, strict=True)) for row in rows])
    else:
        print(table(rows, result.column_names))


def _plain(value: Any) -> Any:
    """DuckDB's sums of integers are decimals, which JSON would show as strings."""
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() else float(value)
    return value
