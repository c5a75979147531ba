"""The comparison's charts, as SVG in data URIs: both the HTML report and Dagster's Markdown show those."""

import base64
import io
from collections.abc import Mapping
from itertools import product
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter, PercentFormatter

from tokext_assets.evaluation.comparison import Comparison
from tokext_assets.evaluation.statistics import Change
from tokext_assets.report.training import LOSS_TITLES, VALIDATED_PROBES, figures_of

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
_MARKERS = "os^Dv<>"
_LINES = ("-", "--", ":", "-.")


def budget_chart(curves: Mapping[str, list[dict[str, Any]]], unspaced: bool) -> str:
    figure, axes = _canvas("Held-out text by budget")
    key = "bytes_per_token" if unspaced else "fertility"
    for index, (recipe_name, points) in enumerate(curves.items()):
        x, y = [point["budget"] for point in points], [point[key] for point in points]
        axes.plot(x, y, label=recipe_name, linestyle=_LINES[index % len(_LINES)], markersize=4, **_style(index))
    axes.set(xlabel="new tokens", ylabel="bytes per token" if unspaced else "tokens per word", ylim=(0, None))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    _legend(figure)
    return _data_uri(figure)


def charts_of(comparison: Comparison) -> dict[str, str]:
    """Only the arms of the first held-out table are drawn, since those alone are known to be comparable."""
    if not comparison.tables:
        return {}
    first = comparison.tables[0]
    shown = list(dict.fromkeys(row.method for row in first.rows[1:]))
    curves = {arm.method: arm.budget_curve for arm in comparison.arms if arm.method in shown}
    charts = {"budget_curve": budget_chart({recipe_name: curves[recipe_name] for recipe_name in shown}, first.unspaced)}
    if first.protocol:
        figure, axes = _canvas(f"BPB against tokens saved\n{first.eval_set} (95% intervals)")
        axes.axhline(0, color="#999999", linewidth=1)
        axes.plot(0, 0, "k+", label="base")
        for row in first.rows[1:]:
            if (tokens := row.figures["tokens_vs_base"]) and (bpb := row.figures["bpb_vs_base"]):
                label = f"{row.method} ({row.label})".replace("$", r"\$") if row.label else row.method
                style = _style(shown.index(row.method))
                style["fillstyle"] = "none" if row.label else "full"
                axes.errorbar(-tokens.value, bpb.value, _bars(bpb), _bars(tokens)[::-1], label=label, ls="", **style)
        axes.set(xlabel="tokens saved", ylabel="BPB against the base")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(PercentFormatter(1))
        _legend(figure)
        charts["bpb_against_tokens"] = _data_uri(figure)
    return charts


def training_charts(reports: Mapping[str, dict[str, Any]]) -> dict[str, str]:
    """For each run that has a curve, its probes and its losses. The losses are means since the validation before."""
    probes = {f"{name}_ratio": title for name, title in VALIDATED_PROBES.items()}
    kinds = {
        "probes": (probes | {"reference_context_ratio": "reference"}, "loss ratio to the base"),
        "losses": ({f"{name}_loss": title for name, title in LOSS_TITLES.items()}, "nats per token"),
    }
    charts = {}
    for (name, report), (kind, (titles, unit)) in product(reports.items(), kinds.items()):
        points = list(map(figures_of, report["curve"]))
        if not (drawn := [key for key in titles if any(key in point for point in points)]):
            continue
        figure, axes = _canvas(f"{name}: {kind}")
        for index, key in enumerate(drawn):
            x, y = zip(*((point["tokens"], point[key]) for point in points if key in point), strict=True)
            axes.plot(x, y, label=titles[key], markersize=4, **_style(index))
        axes.axvline(report["tokens_kept"], color="#999999", linewidth=1, linestyle="--", label="kept")
        if kind == "probes":
            axes.axhline(1, color="#999999", linewidth=1)
        axes.set(xlabel="tokens trained", ylabel=unit, yscale="log")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.yaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())
        low, high = axes.get_ylim()
        axes.yaxis.set_major_locator(
            LogLocator(subs=(1,) if high > 300 * low else (1, 2, 5) if high > 5 * low else "all")
        )
        _legend(figure)
        charts[f"{name} {kind}"] = _data_uri(figure)
    return charts


def _legend(figure: Figure) -> None:
    """Below the axes and in a box, where its markers cannot be taken for data."""
    labels = figure.axes[0].get_legend_handles_labels()[1]
    figure.legend(
        loc="outside lower center", ncols=max(1, min(4, 52 // (6 + max(map(len, labels))))), edgecolor="#cccccc"
    )


def _bars(change: Change) -> list[list[float]]:
    if change.low is None or change.high is None:
        return [[0], [0]]
    return [[max(0, change.value - change.low)], [max(0, change.high - change.value)]]


def _style(index: int) -> dict[str, Any]:
    return {"color": _COLOURS[index % len(_COLOURS)], "marker": _MARKERS[index % len(_MARKERS)]}


def _canvas(title: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(4.8, 3.8), layout="constrained")
    axes = figure.subplots()
    axes.set_title(title, loc="left", fontsize=10.5)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#eeeeee")
    return figure, axes


def _data_uri(figure: Figure) -> str:
    svg = io.BytesIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "tokext"}):
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
