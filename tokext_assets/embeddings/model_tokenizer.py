"""The checkpoint's tokenizer: the extended vocabulary, with everything else from the model's own.

A tokenizer is often learned once, and used on sibling models that differ in their template and special tokens.
"""

from dataclasses import replace
from pathlib import Path

from tokext_assets.errors import UserError
from tokext_assets.files import read_optional_json
from tokext_assets.formats.bpe import Bpe
from tokext_assets.formats.huggingface import TokenizerFiles
from tokext_assets.formats.load_rules import with_special_tokens
from tokext_assets.formats.models import SUMMARY
from tokext_assets.formats.token_ids import remap_config, remap_post_processor
from tokext_assets.notices import warn


def with_names_of(base: Bpe, extended: Bpe, remap: dict[int, int] | None) -> Bpe:
    """A sibling may have given names to reserved tokens."""
    new_ids = {old: old if remap is None else remap.get(old) for old in base.added}
    names = {
        new: base.tokens[old]
        for old, new in new_ids.items()
        if new in extended.added and extended.tokens[new] != base.tokens[old] and extended.added[new]["special"]
    }
    if not names:
        return extended
    spec = extended.files.spec
    vocab = {names.get(i, token): i for token, i in spec["model"]["vocab"].items()}
    added = [token | {"content": names.get(token["id"], token["content"])} for token in spec["added_tokens"]]
    return Bpe(replace(extended.files, spec=spec | {"model": spec["model"] | {"vocab": vocab}, "added_tokens": added}))


def for_model(base: Bpe, extended: Bpe, remap: dict[int, int] | None, folder: Path) -> Bpe:
    """`folder` is the extended tokenizer's."""
    ours, theirs = extended.files, base.files

    def new_id(old: int) -> int | None:
        return extended.ids.get(base.tokens[old]) if old < len(base.tokens) else None

    kept = {base.tokens[old] for old in remap or ()}
    kept_merges = [tuple(merge) for merge in base.merges if remap is None or kept >= {*merge, "".join(merge)}]
    if list(map(tuple, extended.merges[: len(kept_merges)])) != kept_merges:
        raise UserError(
            f"{ours.name} has the tokens of {theirs.name}, but other merges. Run `tokext extend` again with "
            f"model_id={theirs.name}."
        )
    own = [token | {"id": new} for old, token in base.added.items() if (new := new_id(old)) is not None]
    learned = [token for token in extended.added.values() if token["content"] not in base.ids]
    spec = ours.spec | {
        # An added token that the model's own tokenizer takes for an ordinary one is in the vocabulary, and stays there.
        "added_tokens": sorted([*own, *learned], key=lambda token: token["id"]),
        "post_processor": remap_post_processor(theirs.spec.get("post_processor"), new_id),
        "padding": remap_config(theirs.spec.get("padding"), new_id),
        "truncation": theirs.spec.get("truncation"),
    }
    config = remap_config(theirs.config, new_id) | {k: v for k, v in ours.config.items() if k == "fix_mistral_regex"}
    config = with_special_tokens(config, extended.ids, [token["content"] for token in learned if token["special"]])
    files = TokenizerFiles(spec, config, theirs.chat_templates, theirs.facts, ours.name)
    if ours.named_templates() not in ({}, theirs.named_templates()):
        made_from = read_optional_json(folder / SUMMARY).get("model_id", theirs.name)
        if Path(made_from).resolve() == Path(theirs.name).resolve() and not theirs.named_templates():
            inline = {key: value for key, value in ours.config.items() if key == "chat_template"}
            return Bpe(replace(files, config=config | inline, chat_templates=ours.chat_templates))  # The user gave it.
        warn(f"the chat template of {ours.name} is not that of {theirs.name}. The checkpoint has the model's own.")
    return Bpe(files)
