"""The resized checkpoint's configs, and the base's other files that it carries."""

import re
import shutil
from collections.abc import Iterator
from functools import reduce
from pathlib import Path
from typing import Any

from tokext_assets.checkpoint.plan import ResizePlan
from tokext_assets.model.layout import Layout
from tokext_assets.tokenizer.llama_cpp.converter_guard import without_guard
from tokext_assets.tokenizer.token_ids import IdRewriter, ids_in
from tokext_assets.utils import model_files
from tokext_assets.utils.errors import UserError, listed
from tokext_assets.utils.files import read_json, write_config

_GENERATION = "generation_config.json"
_OF_A_TOKEN = re.compile(r"token|_ids?\b|_index\b|_idx\b", re.IGNORECASE)
TOKEN_COUNT_KEYS = ("unpadded_vocab_size", "true_vocab_size", "actual_vocab_size")


def id_rewriter(layout: Layout, plan: ResizePlan) -> IdRewriter:
    base_size = len(plan.base.tokens)

    def new_id(old: int) -> int | None:
        return plan.extended.ids.get(plan.base.tokens[old]) if old < base_size else old

    return IdRewriter(new_id, plan.base.added.keys(), layout.rows)


def base_generation(layout: Layout, plan: ResizePlan) -> dict[str, Any] | None:
    """Without the padding ids that the first release suppressed, which may be tokens now."""
    if not (path := layout.folder / _GENERATION).is_file():
        return None
    return model_files.without_padding_suppressed(read_json(path), len(plan.base.tokens))


def write_configs(layout: Layout, plan: ResizePlan, tied: bool, loaded: dict[str, Any], folder: Path) -> None:
    """`loaded` is the base's config as Transformers loads it, with the defaults of its class."""
    ids = id_rewriter(layout, plan)
    # A default would go on naming the old id, so any that moves is written out.
    config = _with_changes(ids.config(read_json(layout.folder / "config.json")), loaded, ids.config(loaded))
    text = config
    for key in layout.text_path:
        text = text.setdefault(key, {}) if key in config or text is not config else text
    text.update(dict.fromkeys(layout.size_keys, plan.rows))
    text.update(_token_counts(reduce(dict.__getitem__, layout.text_path, loaded), layout, plan))
    if config.get("vocab_size") == layout.rows:
        config["vocab_size"] = plan.rows
    if layout.tied and not tied:
        config["tie_word_embeddings"] = text["tie_word_embeddings"] = False
    write_config(folder / "config.json", without_guard(config))

    # With no such file, Transformers takes the generation settings from the config.
    if (generation := base_generation(layout, plan)) is not None:
        write_config(folder / _GENERATION, ids.config(generation))
    for path in model_files.files_in(layout.folder, model_files.COMPANION_FILES):
        shutil.copyfile(path, folder / path.name)
        if plan.renumbers and path.suffix == ".json" and (moved := ids.config(was := read_json(path))) != was:
            write_config(folder / path.name, moved)
    _require_placed_ids(layout, plan, ids, [loaded, generation])


def _token_counts(text_config: dict[str, Any], layout: Layout, plan: ResizePlan) -> dict[str, int]:
    """Some models cut their logits at such a count, so that no token past it could be generated."""
    near = [
        key
        for key, size in text_config.items()
        if "vocab_size" in key and type(size) is int and layout.rows // 2 < size < layout.rows
    ]
    if unknown := [key for key in near if key not in TOKEN_COUNT_KEYS]:
        raise UserError(
            f"the base's {', '.join(unknown)} may keep the model from writing any new token, and tokext does not know "
            f"that setting. In a copy of the base, set it to {layout.rows}, its number of embeddings, or remove it."
        )
    return {key: len(plan.extended.tokens) for key in near if key in TOKEN_COUNT_KEYS}


def _with_changes(written: dict[str, Any], before: dict[str, Any], after: dict[str, Any]) -> dict[str, Any]:
    for key, value in after.items():
        if value != before[key] and not (isinstance(before[key], tuple) and list(before[key]) == value):
            if isinstance(value, dict) and isinstance(written.get(key), dict):
                _with_changes(written[key], before[key], value)
            elif key not in written:
                written[key] = value
    return written


def _require_placed_ids(layout: Layout, plan: ResizePlan, ids: IdRewriter, configs: list[Any]) -> None:
    if taken := [i for i in ids_in(configs, layout.rows) if len(plan.base.tokens) <= i < len(plan.extended.tokens)]:
        raise UserError(
            f"the base's config names id {min(taken)}, which has no token and would now be a new one's. Correct that "
            "setting in a copy of the base, or give the id a token."
        )
    if doubtful := [*dict.fromkeys(ids.doubtful), *_ids_in_code(layout, plan, ids)]:
        raise UserError(
            f"{plan.vocab_method} moves or reuses token ids, and tokext cannot tell whether these of the base are ids: "
            f"{listed(doubtful, 20)}. Use method=add, which moves none."
        )


def _ids_in_code(layout: Layout, plan: ResizePlan, ids: IdRewriter) -> Iterator[str]:
    """Lines of the base's own code that speak of a token, and hold the id of an added one that moves."""
    moved = {str(old) for old in plan.base.added if ids.new_id(old) != old}
    for path in model_files.files_in(layout.folder, ("model*.py", "process*.py")) if moved else ():
        for number, line in enumerate(path.read_text(errors="replace").splitlines(), 1):
            if _OF_A_TOKEN.search(line) and not moved.isdisjoint(re.findall(r"\b\d+\b", line)):
                yield f"{path.name}, line {number}"
