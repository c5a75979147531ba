"""What a reader of a comparison should be warned of."""

from collections.abc import Sequence

from tokext_assets.evaluation import speed
from tokext_assets.evaluation.advice import of_decomposed
from tokext_assets.evaluation.arm_results import ArmResults, name_of
from tokext_assets.evaluation.metric import Metric
from tokext_assets.evaluation.results import TRAINED_ON, LikelihoodRecord

POOR_START = 2.0
"""Held-out BPB, as a multiple of the base's. No threshold judges it, since training mends it, but it costs."""


def flags_of(arms: list[ArmResults], table_names: list[str], metrics: Sequence[Metric]) -> list[str]:
    """`table_names` has the evaluation set of each table."""
    flags, titles = [], {metric.name: metric.title for metric in metrics}
    budgets = {arm.recipe_name: arm.fertility.tokens_spliced for arm in arms if arm.fertility and not arm.is_removed}
    if len(set(budgets.values())) > 1:
        listed = ", ".join(f"{recipe_name} {budget:,}" for recipe_name, budget in budgets.items())
        flags.append(f"The arms' numbers of new tokens differ ({listed}), so the comparison is not fair.")
    if apart := sorted({name for name in table_names if table_names.count(name) > 1}):
        flags.append(f"Results on {', '.join(apart)} are in separate tables: their text, protocol or base differs.")
    for arm in arms:
        flags += _of_staleness(arm)
        for asset, reasons in arm.left_out.items():
            flags.append(f"{arm.recipe_name}'s {asset} is left out; changed since it was built: {'; '.join(reasons)}.")
        for record in [*arm.records.values(), *arm.superseded, *arm.trained] if arm.fertility else ():
            name = f"{arm.recipe_name}'s {record.label or titles.get(record.kind, record.kind)}"
            if not (arm.has_tokenizer_of(record) or arm.records.get(record.kind) is record):
                flags.append(f"{name}: left out as stale, because it was measured with an earlier tokenizer.")
            elif isinstance(record, LikelihoodRecord) and any(s.base.dtype != s.arm.dtype for s in record.sets):
                flags.append(f"{name} and the base's were computed in different dtypes. Set bpb.dtype.")
        if (trained := arm.records.get("adapted_bpb")) and TRAINED_ON in trained.fingerprints:
            flags.append(
                f"{arm.recipe_name} was trained on an earlier base, and is judged against today's. A run that asks "
                "for training trains it anew."
            )
            if getattr(trained, "sampled_reference", None):
                flags.append("The new base wrote the reference text, which favours it. Set reference_corpus.")
        elif trained and arm.bpb and trained.fingerprints["checkpoint"] != arm.bpb.fingerprints["checkpoint"]:
            flags.append(
                f"{arm.recipe_name}'s trained checkpoint keeps the tokenizer and the start that it was trained from, "
                "which are not those of its resized checkpoint."
            )
        flags += speed.flags(arm.recipe_name, arm.serving) if arm.serving else ()
        for scored in arm.bpb.sets if arm.bpb else ():
            if scored.role == "heldout" and (ratio := 1 + scored.vs_base.value) > POOR_START:
                start = f"{arm.recipe_name} has {ratio:.1f} times the base's BPB on {scored.eval_set}"
                flags.append(f"{start}. init.method=distill gets closer to the base.")
        if arm.fertility and (longer := arm.fertility.longer_words) and longer["count"] > longer["of"] / 200:
            flags.append(
                "{0} makes {count:,} of {of:,} distinct held-out words longer.".format(arm.recipe_name, **longer)
            )
        flags += [f"{arm.recipe_name}: {each}" for each in of_decomposed(getattr(arm.fertility, "decomposed", None))]
        for counted in arm.fertility.sets if arm.fertility else ():
            if overlapping := counted.overlapping_docs:
                fate = (
                    "are left out of the scores"
                    if arm.fertility and arm.fertility.tokext_version
                    else "flatter the scores"
                )
                flags.append(f"{overlapping:,} documents of {counted.eval_set} overlap the training text, and {fate}.")
            if said := counted.dialogue_vs_base:
                flags.append(
                    f"{arm.recipe_name} saves {-counted.vs_base.value:.1%} of the tokens that a server sees for "
                    f"{counted.eval_set}, with the template and the tools. The verdict counts what the user and the "
                    f"assistant say, where it saves {-said.value:.1%}."
                )
            if counted.bundled:
                flags.append("The reference figures are of a small bundled English sample. Set reference_corpus.")
            if getattr(counted, "sampled", False):
                flags.append(
                    "The reference text was sampled from the base itself: one part to train on, and another to compare "
                    "on. To judge on text of your own, set reference_corpus."
                )
    for warning in (warning for arm in arms for warning in arm.warnings):
        flags.append(f"{', '.join(arm.recipe_name for arm in arms if warning in arm.warnings)}: {warning}")
    return list(dict.fromkeys(flags))


def _of_staleness(arm: ArmResults) -> list[str]:
    if arm.is_removed:
        return [
            f"{arm.recipe_name} is no longer part of the project: {'; '.join(arm.stale)}. Its last results are shown."
        ]
    rows = {name_of(arm.recipe_name, label): changes for label, changes in arm.stale_by_row.items()}
    named = {change for changes in rows.values() for change in changes}
    rows[f"A later stage of {arm.recipe_name}"] = [change for change in arm.stale if change not in named]
    return [f"{name} is stale; changed since: {'; '.join(changes)}." for name, changes in rows.items() if changes]
