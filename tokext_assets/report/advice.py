"""What would help an arm that fails a threshold."""

from typing import Any

from tokext_assets.config.extend import FLOOR_TOLERANCE

ENOUGH_OF_THE_SAVING = 0.99
STILL_FALLING = 0.01


def to_save_more(record: Any) -> str:
    points, choice, settings, ways = record.budget_curve, record.pretokenizer, record.settings, []
    saved = 1 - points[-1]["tokens"] / points[0]["tokens"]
    if (phrases := getattr(record, "saving_with_phrases", None)) and phrases > saved + STILL_FALLING:
        ways.append(f"set pretokenizer=phrases, which saves {phrases:.0%} here with as many tokens")
    cuts_words = choice["floor_keep"] > (1 + FLOOR_TOLERANCE) * choice["floor_words"]
    if choice["mode"] == "keep" and cuts_words and not settings.get("runtime"):
        ways.append("set pretokenizer=words, since the base's pattern cuts words apart")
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
    ways = ["set init.method=distill"] * (record.settings["init"]["method"] != "distill")
    ways += ["prune fewer tokens"] * (record.settings["method"] in ("swap", "trim"))
    return f"To protect the reference language, {'; or '.join([*ways, 'train with adapt.tokens=auto --force'])}."
