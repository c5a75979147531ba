"""What would help an arm that fails a threshold."""

from typing import Any

from tokext_assets.config.vocabulary import LOWER_BOUND_TOLERANCE
from tokext_assets.evaluation.abilities.findings import Attribution
from tokext_assets.evaluation.results import FertilityRecord

ENOUGH_OF_THE_SAVING = 0.99
STILL_FALLING = 0.01
LEAST_LOSS = 0.01
KEPT_WHEN_DECOMPOSED = 0.9
CAUTION = (
    "Scores before any training can misrank close candidates, and fewer tokens do not by themselves make a better "
    "model."
)


def to_save_more(record: Any) -> str:
    points, choice, settings, ways = record.budget_curve, record.pretokenizer, record.settings, []
    saved = 1 - points[-1]["tokens"] / points[0]["tokens"]
    if (phrases := getattr(record, "saving_with_phrases", None)) and phrases > saved + STILL_FALLING:
        ways.append(f"set pretokenizer=phrases, which saves {phrases:.0%} here with as many tokens")
    cuts_words = choice["floor_keep"] > (1 + LOWER_BOUND_TOLERANCE) * choice["floor_words"]
    if choice["mode"] == "keep" and cuts_words and not settings.get("runtime"):
        ways.append("set pretokenizer=words, since the base's pattern cuts words apart")
    if settings.get("whole_words"):
        ways.append("set whole_words=false, since merges save more")
    if getattr(record, "ran_out", False):
        ways.append("give more text, since this corpus supports no more tokens")
    elif points[1:] and 1 - points[-1]["tokens"] / points[-2]["tokens"] > STILL_FALLING:
        ways.append("raise extension_size, since the saving is still growing")
    if not ways:
        return "The base is already good at this text. Keep the base, or lower thresholds.min_token_reduction."
    return f"To save more, {'; or '.join(ways)}."


def to_use_more(record: Any) -> str:
    points = record.budget_curve
    enough = points[0]["tokens"] - ENOUGH_OF_THE_SAVING * (points[0]["tokens"] - points[-1]["tokens"])
    if (budget := next(point["budget"] for point in points if point["tokens"] <= enough)) < points[-1]["budget"]:
        return f"Set extension_size={budget}: that many tokens give {ENOUGH_OF_THE_SAVING:.0%} of the saving."
    return "Lower extension_size, or hold out more text with corpus.heldout_docs and corpus.heldout_fraction."


def to_grow_less(record: Any) -> str:
    size = "raise vocab_size" if record.settings["method"] == "trim" else "lower extension_size"
    return f"Give more such text in reference_corpus or protect, or {size}."


def to_keep_the_reference(record: Any) -> str:
    ways = ["set init.method=distill"] if record.settings["init"]["method"] != "distill" else []
    if record.settings["method"] in ("swap", "trim"):
        ways.append("prune fewer tokens")
    return f"To protect the reference language, {'; or '.join([*ways, 'train with adapt.tokens=auto --force'])}."


def of_decomposed(found: dict[str, float] | None) -> list[str]:
    """A sentence, if the saving depends on the form."""
    if not found or found["saving_decomposed"] > KEPT_WHEN_DECOMPOSED * found["saving"] or found["saving"] <= 0:
        return []
    return [
        f"On decomposed text (NFD), the saving falls from {found['saving']:.0%} to {found['saving_decomposed']:.0%} "
        "of tokens. Normalize the model's input to NFC."
    ]


def of_traffic(record: FertilityRecord) -> str:
    logs = [each for each in record.sets if each.role == "heldout" and each.dialogue_vs_base]
    savings = ", ".join(f"{-each.vs_base.value:.1%} on {each.eval_set}" for each in logs)
    return f", in what is said; with the template and the tools, {savings}" if logs else ""


def of_the_loss(parts: Attribution, is_trained: bool) -> str:
    """Where a model's extra bits lie, and what follows from the largest part."""
    remedies = {
        "weights": "Training harmed what the base knew: lower adapt.backbone_rate or raise adapt.distillation_weight.",
        "reading": "It misreads its new tokens: raise adapt.tokens or adapt.echo_share, or lower extension_size.",
        "writing": "It is unsure when to write them: raise adapt.tokens, or lower extension_size.",
    }
    if not is_trained:
        remedies["weights"] = "Its old tokens' embeddings changed: set init.untie=true, or prune fewer tokens."
    shares = vars(parts)
    where = (
        f"Of its {sum(shares.values()):+z.0%} bits, {parts.reading:+z.0%} come from reading new tokens, "
        f"{parts.writing:+z.0%} from writing them, and {parts.weights:+z.0%} from its other weights."
    )
    largest = max(shares, key=shares.__getitem__)
    return f"{where} {remedies[largest]}" if shares[largest] > LEAST_LOSS else where
