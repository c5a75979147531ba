"""What the step commands print."""

from collections.abc import Sequence
from typing import Any

from tokext_assets.evaluation.advice import CAUTION, of_decomposed
from tokext_assets.report.tables import Cells, table

SPIKE, REGRESSION = 0.05, 0.15
SCRIPTS_SHOWN = 12
SMALL_SCRIPT = 10
"""With fewer tokens, it is stray letters such as µ, and gets no row of its own."""
SEGMENTATION_LEGEND = "(×2 marks a piece that takes two tokens.)"
_INSPECTED = {
    "docs": "from the beginning of the text",
    "fertility": "tokens per word",
    "target_tokens": "tokens of that script in the vocabulary",
    "floor": "the fewest tokens per word that new tokens can reach",
    "floor_with_whole_words": "the same, if the pre-tokenizer kept words whole",
    "pattern_share_of_floor": "the part of the lower bound that the pre-tokenizer causes",
}


def segmentation(pieces: Sequence[Sequence[Any]]) -> str:
    """Pieces between bars. `×3` marks a piece that takes three tokens, because they cut inside a syllable."""
    return "|".join(f"{text}×{count}" if count > 1 else text for text, count in pieces)


def before_and_after(samples: list[dict[str, Any]]) -> str:
    return "\n\n".join(
        "\n".join(f"{side:6} {sum(n for _, n in s[side]):3} {segmentation(s[side])}" for side in ("before", "after"))
        for s in samples
    )


def budget_cells(points: list[dict[str, Any]]) -> Cells:
    keys = ("budget", "fertility", "bytes_per_token", "parameters_added", "never_used", "rarely_used")
    return [key.replace("_", " ") for key in keys], [
        ["-" if p[key] is None else str(p[key]) for key in keys] for p in points
    ]


def budget_curve(summary: dict[str, Any], style: str = "simple") -> str:
    headers, rows = budget_cells(summary["budget_curve"])
    return table(rows, headers, style)


def freed_sentence(freed: dict[str, Any]) -> str:
    counts = {"padding ids": freed["padding_ids_taken"], "reserved ids": freed["reserved_ids_taken"]}
    parts = [f"{count:,} {name}" for name, count in (counts | {"pruned tokens": freed["pruned"]}).items() if count]
    untrained = f", of which {freed['pruned_untrained']:,} were never trained" if freed["pruned_untrained"] else ""
    return f"room came from {' and '.join(parts) or 'no id of the base'}{untrained}"


def freed_cells(freed: dict[str, Any]) -> Cells:
    """The scripts that paid most."""
    scripts = [script for script in freed["scripts"] if script["tokens"] >= SMALL_SCRIPT][:SCRIPTS_SHOWN]
    rows = [[s["script"], f"{s['removed']:,}", f"{s['tokens']:,}", f"{s['growth_estimate']:+.0%}"] for s in scripts]
    if rest := [script for script in freed["scripts"] if script not in scripts]:
        rows.append([f"{len(rest)} others", *(f"{sum(s[key] for s in rest):,}" for key in ("removed", "tokens")), "-"])
    return ["script", "tokens pruned", "of", "its text grows by (estimate)"], rows


def of_freed(freed: dict[str, Any]) -> str:
    headers, rows = freed_cells(freed)
    return f"{freed_sentence(freed).capitalize()}." + (f"\n{table(rows, headers)}" if rows else "")


def _of_own_tokens(own: dict[str, Any]) -> list[str]:
    lines = [f"{special['token']} is id {special['id']}." for special in own["special_tokens"][:20]]
    if own["terms"]:
        whole = own["terms"] - len(own["not_one_token"])
        lines.append(
            f"{whole:,} of {own['terms']:,} terms are one token, which took {own['rows_for_terms']:,} new tokens."
        )
    lines += [f"{each['token']!r} is {each['reason']}." for each in own["not_one_token"][:20]]
    return lines + ([f"{own['repeats']:,} entries were repeats."] if own["repeats"] else [])


def of_extend(summary: dict[str, Any]) -> str:
    choice = summary["pretokenizer"]
    lines = [
        f"{summary['method']}: {summary['tokens_spliced']:,} tokens added; vocabulary "
        f"{summary['base_vocab_size']:,} -> {summary['final_vocab_size']:,}; written to {summary['output']}",
        f"pretokenizer {choice['mode']}: {choice['reason']}. {choice['note']}",
        f"{summary['reference_changed_share']:.2%} of {summary['reference_docs']:,} reference documents changed.",
        "{count:,} of {of:,} distinct words take more tokens than before.".format(**summary["longer_words"]),
        *of_decomposed(summary["decomposed"]),
        *(_of_own_tokens(summary["own_tokens"]) if summary["own_tokens"] else ()),
        *([f"\n{of_freed(summary['freed'])}"] if summary["freed"] else ()),
        *(
            [f"\nBy budget, on {summary['curve_text']} text:\n{budget_curve(summary)}"]
            if summary["tokens_learned"]
            else []
        ),
    ]
    if points := summary["corpus_curve"]:
        rows = ([p["fraction"], p["tokens_spliced"], p["fertility"]] for p in points)
        lines.append(f"\nBy share of the corpus:\n{table(rows, ['fraction', 'tokens spliced', 'fertility'])}")
    return "\n".join(lines)


def sample_sources(report: dict[str, Any]) -> str:
    rows = (
        [s["id"], repr(s["token"]), " ".join(f"{p['token']!r}:{p['weight']:.2f}" for p in s["sources"])]
        for s in report["samples"]
    )
    return table(rows, ["id", "token", "sources"])


def of_init(report: dict[str, Any], output: str) -> str:
    return (
        f"{report['method']}: {report['kept_rows']:,} embeddings kept, {report['new_rows']:,} new and "
        f"{report['padding_rows']:,} of padding; {report['parameters_added']:,} parameters added; verified and "
        f"written to {output}\n\n{sample_sources(report)}"
    )


def of_eval_init(report: dict[str, Any], base_label: str) -> str:
    results = report["results"]
    headers = ["model", "loss", "perplexity", "bpb", "tokens", "bytes", "docs"]
    rows = [
        [label, f"{r['loss']:.4f}", f"{r['perplexity'] or float('inf'):.5g}", f"{r['bpb']:.4f}"]
        + [r[key] for key in ("num_tokens", "num_bytes", "num_docs")]
        for label, r in results.items()
    ]
    lines = [f"{report['windows']} windows of {report['max_length']} tokens\n", table(rows, headers), ""]
    lines += ["\t".join(map(str, row)) for row in [headers, *rows]]
    others = {label: result for label, result in results.items() if label != base_label}
    lines.append(f"\nlowest bpb: {min(others, key=lambda label: others[label]['bpb'])}")
    for label, result in others.items() if base_label in results else ():
        change = result["bpb"] / results[base_label]["bpb"] - 1
        status = "OK" if change < SPIKE else "SPIKE" if change < REGRESSION else "REGRESSION"
        paired = result.get("bpb_vs_base") or {}
        interval = f" (95%: {paired['low']:+.1%} to {paired['high']:+.1%})" if paired.get("low") is not None else ""
        lines.append(f"{label}: {change:+.1%} from the base{interval}: {status}")
    return "\n".join([*lines, CAUTION])


def of_inspect(report: dict[str, Any]) -> str:
    rows = [
        [key.replace("_", " "), value, _INSPECTED.get(key, "")]
        for key, value in report.items()
        if key not in ("sample", "advice")
    ]
    sample = f"{segmentation(report['sample'])}\n{SEGMENTATION_LEGEND}" if report["sample"] else ""
    return "\n\n".join(filter(None, [table(rows, style="plain"), sample, report["advice"]]))


def of_tokenize(report: dict[str, Any]) -> str:
    rows = [[split, f"{own['docs']:,}", f"{own['tokens']:,}", _dropped(own)] for split, own in report["splits"].items()]
    new, steps = report["new_tokens"], report["next_steps"]
    lines = [table(rows, ["files", "documents", "tokens", "left out"]), ""]
    lines.append(f"Ids are {report['id_type']}, and each document ends with id {report['end_of_document_id']}.")
    if new["count"]:
        lines.append(
            f"The median new token occurs {new['median_occurrences']:,.0f} times. {new['rare']:,} of {new['count']:,} "
            f"occur fewer than {new['rare_below']} times."
        )
    heading = "# Megatron-LM. The tokenizer comes with the checkpoint: add the flags that `tokext export` prints."
    lines += ["", heading, steps["megatron_lm"]]
    return "\n".join([*lines, "", "# Or let Megatron-LM split the data itself", steps["megatron_lm_split"]])


def _dropped(split: dict[str, Any]) -> str:
    return ", ".join(f"{count:,} {why.replace('_', ' ')}" for why, count in split["dropped"].items()) or "-"


def of_aim(aim: dict[str, Any]) -> str:
    kind = "whole words" if aim["whole_words"] else "merged tokens"
    text = f"The base is {'' if aim['base_is_fluent'] else 'not '}fluent in this text, and gets {kind}."
    points = [
        f"{point['minutes']:,g} minutes suit {point['extension_size']:,}, which save {point['saving']:.0%}"
        for point in aim["outlook"]
        if point["saving"] is not None
    ]
    return f"{text} Of training, {'; '.join(points)}." if points else text
