"""Compares a written checkpoint's tokenizer with its base's, as Transformers loads both."""

import inspect
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from tokext_assets.checkpoint.plan import ResizePlan
from tokext_assets.checkpoint.tokenizer import PROBE_TEXTS, loads_alike, roles_of
from tokext_assets.checkpoint.verify import require
from tokext_assets.config.corpus_choice import BUNDLED_ENGLISH
from tokext_assets.model.checkpoint import Checkpoint
from tokext_assets.tokenizer.bpe import Bpe
from tokext_assets.tokenizer.llama_cpp.patterns import as_read_under, pattern_written_into
from tokext_assets.tokenizer.load_rules import ROLES
from tokext_assets.utils.notices import warn

_CHAT = [{"role": "user", "content": "What is a token?"}, {"role": "assistant", "content": "A subtoken of text."}]


def verify_tokenizer(written: Checkpoint, loaded: tuple[Any, Any], plan: ResizePlan) -> list[str]:
    """`loaded` is what `save_for_transformers` returned. Returns what was compared."""
    theirs, ours = loaded
    require(loads_alike(ours, plan.extended), "AutoTokenizer gives other ids than tokenizer.json does")
    templates = plan.base.files.named_templates()
    require(not templates or written.tokenizer.named_templates() == templates, "its chat template changed")
    verified = ["AutoTokenizer ids", *(["chat template"] if templates else [])]
    if not theirs:
        warn(f"Transformers does not load the tokenizer of {plan.base.files.name}, so ours was not compared with that.")
        return verified

    _compare_tokens(theirs, ours, plan)
    verified += ["every token of the base", "special tokens"]
    english = [*PROBE_TEXTS, *BUNDLED_ENGLISH.read_text(encoding="utf-8").splitlines()]
    around = [f"a {token} b{token}\n" for token in list(theirs.get_added_vocab())[:300] if token in plan.base.ids]
    verified.append("reference ids, with special tokens" + _compare_ids(theirs, ours, plan, english + around, True))
    chats = []
    with suppress(Exception):  # A template may refuse these roles, or need more than text.
        chats = [each.apply_chat_template(_CHAT, tokenize=False, add_generation_prompt=True) for each in (theirs, ours)]
    if chats and templates:
        require(chats[0] == chats[1], "its chat template writes other text than the base's")
        verified.append("ids through the chat template" + _compare_ids(theirs, ours, plan, chats[:1], False))
    return verified


def _compare_tokens(theirs: Any, ours: Any, plan: ResizePlan) -> None:
    for token, old in theirs.get_vocab().items():
        if token not in plan.base.ids and token in _class_defaults(theirs):
            warn(f"no file of the base has {token}, which {type(theirs).__name__} adds. It is not in the checkpoint.")
        elif plan.base.ids.get(token) != old:
            require(
                False,
                f"Transformers gives the base the token {token!r} as id {old}, which its files do not. Load the base's "
                "tokenizer, save it into its folder with save_pretrained, and run `tokext extend` again",
            )
    require(ours.get_vocab() == plan.extended.ids, "AutoTokenizer has other tokens than tokenizer.json does")
    for role, was in roles_of(theirs, plan).items():
        require(was == (now := str(getattr(ours, role))), f"its {role} is {now}, and the base's is {was}")


def _class_defaults(loaded: Any) -> set[str]:
    parameters = inspect.signature(type(loaded).__init__).parameters
    return {str(parameters[role].default) for role in ROLES if role in parameters}


def _compare_ids(theirs: Any, ours: Any, plan: ResizePlan, texts: list[str], with_specials: bool) -> str:
    """Returns a remark where this Transformers reads the base otherwise than its own files say.

    Version 5 rebuilds the pre-tokenizer of many bases, SmolLM2 among them, so only other specials get a warning.
    """
    base, extended = plan.base, plan.extended

    def spelled(bpe: Bpe, encoded: Iterable[list[int]]) -> list[list[str]]:
        return [[bpe.tokens[i] for i in ids] for ids in encoded]

    of_base, of_ours = (each(texts, add_special_tokens=with_specials)["input_ids"] for each in (theirs, ours))
    # The base's class may add a token that none of its files has.
    loaded = spelled(base, ([i for i in ids if i < len(base.tokens)] for ids in of_base)), spelled(extended, of_ours)
    # A tokenizer that was fitted to llama.cpp cuts any text anew, at a price that its summary gives.
    fitted = None if (pattern := pattern_written_into(extended)) == pattern_written_into(base) else pattern
    backend = (as_read_under(base, fitted) if fitted else base.files).backend
    by_files = spelled(base, [each.ids for each in backend.encode_batch(texts, add_special_tokens=with_specials)])
    overruled = warned = False
    for text, before, after, filed in zip(texts, *loaded, by_files, strict=True):
        # New tokens, and those that replace pruned, change a text by design.
        by_design = any(token not in base.ids for token in after) or any(token not in extended.ids for token in filed)
        if not by_design and after != before:
            recut = "".join(after) == "".join(filed) and bool(fitted or not text.isascii())
            require(after == filed or recut, f"it gives other ids than the base for {text[:60]!r}")
            overruled |= before != filed and not fitted
            if not (warned or fitted) and "".join(before) != "".join(filed):
                warned = True
                warn(
                    f"this Transformers reads {text[:40]!r} otherwise than the files of {base.files.name} say. "
                    "The checkpoint follows the files, as Transformers 4 does, under every version."
                )
    return " (by the base's files, where this Transformers overrules them)" if overruled else ""
