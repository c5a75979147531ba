"""A Hugging Face tokenizer folder, opened without importing Transformers.

It is read as Transformers loads it: `tokenizer.json`, and what `load_rules` adds to that.
"""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import orjson

from tokext_assets.tokenizer import load_rules
from tokext_assets.tokenizer.files import CLASS_DEFAULTS, ModelFacts, TokenizerFiles, class_of, for_generic_class
from tokext_assets.tokenizer.formats.tiktoken import PATTERNS, TiktokenOptions, read_tiktoken
from tokext_assets.tokenizer.load_rules import Json as Json
from tokext_assets.tokenizer.load_rules import content_of
from tokext_assets.tokenizer.pinning import OVERRULING_MODEL_TYPES
from tokext_assets.utils import model_files
from tokext_assets.utils.errors import UserError, first_line
from tokext_assets.utils.files import read_json, read_optional_json


def read_folder(model: str, trust_remote_code: bool) -> TokenizerFiles:
    """Also takes the path of a `tokenizer.json`, under any name."""
    if (file := Path(model).expanduser()).is_file():
        return _read(file, ModelFacts.read(file.parent), model)
    folder = model_files.tokenizer_folder(model)
    if (folder / "tokenizer.json").is_file():
        return _read(folder / "tokenizer.json", ModelFacts.read(folder), model)
    if (folder / "tekken.json").is_file():
        return _from_tekken(folder, model)
    if not model_files.files_in(folder, (*model_files.VOCABULARY_FILES, "tokenizer_config.json")):
        model_files.refuse_adapter(folder)
        raise UserError(f"{model} holds no tokenizer.json or other tokenizer files. Check the folder or Hub id.")

    from transformers import AutoTokenizer

    with tempfile.TemporaryDirectory() as scratch:
        try:
            tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=trust_remote_code)
            tokenizer.save_pretrained(scratch)
            tokenizer.backend_tokenizer.save(f"{scratch}/tokenizer.json")
        except Exception as error:
            raise UserError(
                f"{model} has no tokenizer.json, and Transformers could not make one: {first_line(error)}"
            ) from error
        return _read(Path(scratch, "tokenizer.json"), ModelFacts.read(folder), model)


def _read(file: Path, facts: ModelFacts, name: str) -> TokenizerFiles:
    folder, spec = file.parent, read_json(file, orjson.loads)
    if not (isinstance(spec, dict) and isinstance(spec.get("model"), dict) and "vocab" in spec["model"]):
        raise UserError(f"{file} holds no vocabulary. Restore it, or download it again.")
    config, listed = _config_of(folder)
    named_class = class_of(config, facts)
    as_filed = spec.get("added_tokens") or ()
    if listed is None:  # Transformers reads the older files only then, and tokenizer.json overrules them.
        specials, filed = (
            set(map(content_of, load_rules.named_tokens(config))),
            {token["content"] for token in as_filed},
        )
        older = read_optional_json(folder / "added_tokens.json").items()
        listed = {
            i: {"content": t, "special": t in specials, "normalized": t not in specials}
            for t, i in older
            if t not in filed
        }
    vocab = spec["model"]["vocab"]
    known = {*(vocab if isinstance(vocab, dict) else (entry[0] for entry in vocab)), *(t["content"] for t in as_filed)}
    absent = {k: v for k, v in CLASS_DEFAULTS.get(named_class, {}).items() if k.endswith("_token") and v not in known}
    spec["added_tokens"] = load_rules.loaded_added_tokens(spec, absent | config, listed, name)
    generic = for_generic_class(config, spec, facts)
    _apply_ends(spec, generic, named_class)
    _apply_regex_fix(spec, generic)
    # A folder of tokenizer files alone has no model type, and is put beside its model's config later.
    is_overruled = facts.model_type in OVERRULING_MODEL_TYPES if facts.model_type else named_class.startswith("Qwen")
    return TokenizerFiles(spec, generic, _templates_in(folder), facts, name, is_overruled)


def _from_tekken(folder: Path, name: str) -> TokenizerFiles:
    """Read directly: Transformers fails on some of these files, and loses the BOS and EOS of others."""
    files, (config, _) = read_tiktoken(folder / "tekken.json", TiktokenOptions()), _config_of(folder)
    config = files.config | {key: value for key, value in config.items() if value is not None}
    return replace(
        files,
        config=for_generic_class(config, files.spec, files.facts),
        chat_templates=_templates_in(folder),
        name=name,
    )


def _config_of(folder: Path) -> tuple[Json, dict[int, Json] | None]:
    """And the added tokens that it lists, if it does."""
    config = read_optional_json(folder / "tokenizer_config.json")
    if (listed := config.pop("added_tokens_decoder", None)) is None:
        config |= {key: _typed(value) for key, value in read_optional_json(folder / "special_tokens_map.json").items()}
    # Transformers 5 saves a list under this key, where 4 takes only a dict. Both take a list under the older key.
    if isinstance(extra := config.get("extra_special_tokens"), list):
        del config["extra_special_tokens"]
        earlier = config.get("additional_special_tokens") or []
        config["additional_special_tokens"] = earlier + [token for token in extra if token not in earlier]
    return config, None if listed is None else {int(token_id): token for token_id, token in listed.items()}


def _typed(value: Any) -> Any:
    """In a tokenizer's config, unlike in the older map, a token with flags must say what it is."""
    if isinstance(value, list):
        return list(map(_typed, value))
    return (
        {"__type": "AddedToken", "special": True} | value if isinstance(value, dict) and "content" in value else value
    )


def _templates_in(folder: Path) -> dict[str, bytes]:
    paths = model_files.files_in(folder, model_files.CHAT_TEMPLATE_FILES)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def _apply_ends(spec: Json, config: Json, named_class: str) -> None:
    """Writes into the post-processor the BOS and EOS that the base's class adds, since the generic one would not."""
    if (declared := load_rules.declared_ends(config, named_class)) is None:
        return
    ids = {token["content"]: token["id"] for token in spec["added_tokens"]}
    tokens = [
        content_of(config[role]) if adds and config.get(role) else None
        for role, adds in zip(("bos_token", "eos_token"), declared, strict=True)
    ]
    before, after = ({token: ids[token]} if token else {} for token in tokens)
    if load_rules.added_ends(spec.get("post_processor")) == ([*before.values()], [*after.values()]):
        return
    spec["post_processor"] = load_rules.enclosing(before, after)


def _apply_regex_fix(spec: Json, config: Json) -> None:
    """`fix_mistral_regex` overwrites the first pattern at every load. Done once here, it leaves ours alone."""
    steps = (spec.get("pre_tokenizer") or {}).get("pretokenizers") or [{}]
    if not (config.get("fix_mistral_regex") is True and "pattern" in steps[0]):
        return
    steps[0]["pattern"], config["fix_mistral_regex"] = {"Regex": PATTERNS["v2"]}, False
