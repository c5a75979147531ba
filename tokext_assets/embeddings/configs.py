"""`config.json` and `generation_config.json` of the resized checkpoint."""

from pathlib import Path
from typing import Any

from tokext_assets.embeddings.layout import Layout
from tokext_assets.embeddings.plan import Plan
from tokext_assets.files import read_json, write_config
from tokext_assets.formats.models import text_config
from tokext_assets.formats.token_ids import remap_config
from tokext_assets.notices import warn

SPECIAL_ID_KEYS = ("bos_token_id", "eos_token_id", "pad_token_id")


def write_configs(layout: Layout, plan: Plan, tied: bool, defaults: dict[str, Any], folder: Path) -> None:
    """`defaults` are the special ids that the base's config class supplies where its file is silent."""
    base_size = len(plan.base.tokens)

    def new_id(old: int) -> int | None:
        if old < base_size:
            return plan.extended.ids.get(plan.base.tokens[old])
        if old < len(plan.extended.tokens):
            warn(f"the base's config names id {old}, which had no token and is now a new one. Check that setting.")
        return old

    original = read_json(layout.folder / "config.json")
    if plan.replaces:  # A default would go on naming the old id.
        for key, value in defaults.items():
            text_config(original).setdefault(key, value)
    config = remap_config(original, new_id)
    text = text_config(config)
    text.update(dict.fromkeys(layout.size_keys, plan.rows))
    if config.get("vocab_size") == layout.rows:
        config["vocab_size"] = plan.rows
    if layout.tied and not tied:
        config["tie_word_embeddings"] = text["tie_word_embeddings"] = False
    write_config(folder / "config.json", config)

    path = layout.folder / "generation_config.json"
    inherited = defaults | {key: original[key] for key in SPECIAL_ID_KEYS if original.get(key) is not None}
    generation = read_json(path) if path.is_file() else inherited
    # The flag lets Transformers 4 rebuild this config from the model's, which would drop the suppression.
    generation.pop("_from_model_config", None)
    # What an earlier extension suppressed as padding may be tokens now.
    suppressed = [i for i in generation.pop("suppress_tokens", None) or () if i < base_size]
    generation = remap_config(generation | {"suppress_tokens": suppressed}, new_id)
    generation["suppress_tokens"] += plan.padding_ids
    write_config(folder / path.name, {k: v for k, v in generation.items() if v or k != "suppress_tokens"})
