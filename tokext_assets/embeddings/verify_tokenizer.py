"""Compares a written checkpoint's tokenizer with its base's, as Transformers loads both."""

import inspect
from contextlib import suppress
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer

from tokext_assets.config.corpus_choice import BUNDLED_ENGLISH
from tokext_assets.embeddings.plan import Plan
from tokext_assets.embeddings.verify import require
from tokext_assets.files import read_json, write_config
from tokext_assets.formats.bpe import Bpe
from tokext_assets.formats.llama_cpp import as_read_under, pattern_written_into
from tokext_assets.formats.load_rules import ROLES
from tokext_assets.formats.opening import open_tokenizer
from tokext_assets.formats.pinning import pin_saved_pipeline
from tokext_assets.notices import warn

_PROBES = ("Hello, world: it's  12345!\n\n\tx² café", " starts with a space")
_CHAT = [{"role": "user", "content": "What is a token?"}, {"role": "assistant", "content": "A piece of text."}]


def verify_tokenizer(folder: Path, base_folder: Path, plan: Plan, trust: bool) -> list[str]:
    """Returns what was compared. First writes out what Transformers would otherwise decide by class or model type."""
    if not _loads_alike(ours := _loaded(folder, False), plan.extended):
        pin_saved_pipeline(folder)
        require(
            _loads_alike(ours := _loaded(folder, False), plan.extended),
            "AutoTokenizer gives other ids than tokenizer.json does",
        )
    templates = plan.base.files.named_templates()
    require(not templates or open_tokenizer(folder).named_templates() == templates, "its chat template changed")
    verified = ["AutoTokenizer ids", *["chat template"] * bool(templates)]
    if not (theirs := _loaded_base(base_folder, trust)):
        warn(f"Transformers does not load the tokenizer of {plan.base.files.name}, so ours was not compared with that.")
        return verified

    # The base's class supplies these by default, and the generic class that we name would not.
    if defaults := {role: token for role, token in _roles(theirs, plan).items() if getattr(ours, role) is None}:
        write_config(path := folder / "tokenizer_config.json", read_json(path) | defaults)
        ours = _loaded(folder, False)
    _compare_tokens(theirs, ours, plan)
    verified += ["every token of the base", "special tokens"]
    english = [*_PROBES, *BUNDLED_ENGLISH.read_text(encoding="utf-8").splitlines()]
    around = [f"a {token} b{token}\n" for token in list(theirs.get_added_vocab())[:300] if token in plan.base.ids]
    verified.append("reference ids, with special tokens" + _compare_ids(theirs, ours, plan, english + around, True))
    chats = []
    with suppress(Exception):  # A template may refuse these roles, or need more than text.
        chats = [each.apply_chat_template(_CHAT, tokenize=False, add_generation_prompt=True) for each in (theirs, ours)]
    if chats and templates:
        require(chats[0] == chats[1], "its chat template writes other text than the base's")
        verified.append("ids through the chat template" + _compare_ids(theirs, ours, plan, chats[:1], False))
    return verified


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


def _loads_alike(loaded: Any, extended: Bpe) -> bool:
    last = [extended.token_bytes[i].decode(errors="ignore") for i in range(len(extended.tokens))[-2000::5]]
    texts = [*_PROBES, *last, *("".join(last[i : i + 20]) for i in range(0, len(last), 20))]
    same_ids = loaded(texts, add_special_tokens=False)["input_ids"] == extended.files.encode(texts)
    pipelines = [repr((t.normalizer, t.pre_tokenizer)) for t in (loaded.backend_tokenizer, extended.files.backend)]
    return same_ids and len(loaded) == len(extended.tokens) and pipelines[0] == pipelines[1]


def _compare_tokens(theirs: Any, ours: Any, plan: Plan) -> None:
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
    for role, was in _roles(theirs, plan).items():
        require(was == (now := str(getattr(ours, role))), f"its {role} is {now}, and the base's is {was}")


def _class_defaults(loaded: Any) -> set[str]:
    parameters = inspect.signature(type(loaded).__init__).parameters
    return {str(parameters[role].default) for role in ROLES if role in parameters}


def _roles(loaded: Any, plan: Plan) -> dict[str, str]:
    return {role: str(token) for role in ROLES if (token := getattr(loaded, role)) and str(token) in plan.base.ids}


def _compare_ids(theirs: Any, ours: Any, plan: Plan, texts: list[str], with_specials: bool) -> str:
    """Returns a remark where this Transformers reads the base otherwise than its own files say.

    Version 5 rebuilds the pre-tokenizer of many bases, SmolLM2 among them, so only other specials get a warning.
    """
    base, extended = plan.base, plan.extended

    def spelled(bpe: Bpe, encoded: list[list[int]]) -> list[list[str]]:
        return [[bpe.tokens[i] for i in ids if i < len(bpe.tokens)] for ids in encoded]

    loaded = [
        spelled(bpe, each(texts, add_special_tokens=with_specials)["input_ids"])
        for bpe, each in ((base, theirs), (extended, ours))
    ]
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
    return " (by the base's files, where this Transformers overrules them)" * overruled
