"""The checkpoint's tokenizer: the extended vocabulary, with everything else from the model's own.

A tokenizer is often learned once, and used on sibling models that differ in their template and special tokens.
"""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer

from tokext_assets.checkpoint.plan import ResizePlan
from tokext_assets.model.checkpoint import Checkpoint
from tokext_assets.tokenizer.bpe import Bpe
from tokext_assets.tokenizer.files import TokenizerFiles
from tokext_assets.tokenizer.load_rules import ROLES, with_special_tokens
from tokext_assets.tokenizer.pinning import pin_saved_pipeline
from tokext_assets.tokenizer.token_ids import remap_config, remap_post_processor
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.files import read_json, write_config
from tokext_assets.utils.notices import warn

PROBE_TEXTS = ("Hello, world: it's  12345!\n\n\tx² café", " starts with a space")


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


def for_model(base: Bpe, extended: Bpe, remap: dict[int, int] | None, made_from: str | None) -> Bpe:
    """`made_from` is the base that the extended tokenizer was learned on."""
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
        if Path(made_from or theirs.name).resolve() == Path(theirs.name).resolve() and not theirs.named_templates():
            inline = {key: value for key, value in ours.config.items() if key == "chat_template"}
            return Bpe(replace(files, config=config | inline, chat_templates=ours.chat_templates))  # The user gave it.
        warn(f"the chat template of {ours.name} is not that of {theirs.name}. The checkpoint has the model's own.")
    return Bpe(files)


def save_for_transformers(folder: Path, base: Checkpoint, plan: ResizePlan) -> tuple[Any, Any]:
    """Writes out what Transformers would otherwise decide by class or model type.

    Returns the base's tokenizer and ours as Transformers loads them. The first is None if it does not.
    """
    plan.extended.files.save(folder)
    if not loads_alike(ours := _loaded(folder, False), plan.extended):
        pin_saved_pipeline(folder)
        ours = _loaded(folder, False)
    theirs = _loaded_base(base.folder, base.trust_remote_code)
    # The base's class supplies these by default, and the generic class that we name would not.
    roles = roles_of(theirs, plan) if theirs else {}
    if defaults := {role: token for role, token in roles.items() if getattr(ours, role) is None}:
        write_config(path := folder / "tokenizer_config.json", read_json(path) | defaults)
        ours = _loaded(folder, False)
    return theirs, ours


def _loaded(folder: Path, trust: bool) -> Any:
    loaded = AutoTokenizer.from_pretrained(folder, trust_remote_code=trust)
    if getattr(loaded.backend_tokenizer.model, "dropout", None):
        loaded.backend_tokenizer.model.dropout = None
    return loaded


def _loaded_base(folder: Path, trust: bool) -> Any:
    """None where Transformers is no authority: it needs the base's code, or the base is in Mistral's own format."""
    if (folder / "tokenizer.json").is_file() or not (folder / "tekken.json").is_file():
        with suppress(Exception):
            return _loaded(folder, trust)
    return None


def loads_alike(loaded: Any, extended: Bpe) -> bool:
    last = [extended.token_bytes[i].decode(errors="ignore") for i in range(len(extended.tokens))[-2000::5]]
    texts = [*PROBE_TEXTS, *last, *("".join(last[i : i + 20]) for i in range(0, len(last), 20))]
    same_ids = loaded(texts, add_special_tokens=False)["input_ids"] == extended.files.encode(texts)
    pipelines = [repr((t.normalizer, t.pre_tokenizer)) for t in (loaded.backend_tokenizer, extended.files.backend)]
    return same_ids and len(loaded) == len(extended.tokens) and pipelines[0] == pipelines[1]


def roles_of(loaded: Any, plan: ResizePlan) -> dict[str, str]:
    return {role: str(token) for role in ROLES if (token := getattr(loaded, role)) and str(token) in plan.base.ids}
