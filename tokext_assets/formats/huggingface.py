"""A Hugging Face tokenizer folder, opened and saved without importing Transformers.

`tokenizer.json` is the truth. Transformers 5's named classes rebuild their own pre-tokenizer and ignore the saved
one, so what we save names the generic class, with the defaults of the base's class written out.
"""

import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import orjson
from tokenizers import Tokenizer

from tokext_assets.errors import UserError, first_line
from tokext_assets.files import read_json, read_optional_json, write_bytes, write_config, write_json
from tokext_assets.formats import models

Json = dict[str, Any]

GENERIC_CLASS = "PreTrainedTokenizerFast"
"""The one name for the generic class that both Transformers 4 and 5 know."""
_END_OF_TEXT = dict.fromkeys(("unk_token", "bos_token", "eos_token"), "<|endoftext|>")
_LLAMA = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>", "padding_side": "left"}
_QWEN = dict.fromkeys(("unk_token", "eos_token", "pad_token"), "<|endoftext|>")
CLASS_DEFAULTS: dict[str, dict[str, str]] = {
    "GPT2Tokenizer": _END_OF_TEXT,
    "GPTNeoXTokenizer": _END_OF_TEXT | {"pad_token": "<|padding|>"},
    "LlamaTokenizer": _LLAMA,
    "CodeLlamaTokenizer": _LLAMA,
    "GemmaTokenizer": _LLAMA
    | {"bos_token": "<bos>", "eos_token": "<eos>", "pad_token": "<pad>", "mask_token": "<mask>"},
    "Qwen2Tokenizer": _QWEN,
    "Qwen3_5Tokenizer": _QWEN,
    "CohereTokenizer": {"padding_side": "left"},
}
_CLASS_BY_MODEL_TYPE = {"gpt2": "GPT2Tokenizer", "gpt_neox": "GPTNeoXTokenizer", "qwen2": "Qwen2Tokenizer"}
_NAMES_BASE_FILES = ("auto_map", "name_or_path", "is_local", "local_files_only", "fast_tokenizer_files", "vocab_size")
ADDED_TOKEN_FLAGS = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)


@dataclass(frozen=True)
class ModelFacts:
    """All that the tokenizer stage reads of a model's `config.json`, so that new weights change no tokenizer."""

    model_type: str | None = None
    hidden_size: int | None = None
    tied: bool = True
    bos_token_id: Any = None
    eos_token_id: Any = None

    @classmethod
    def read(cls, folder: Path) -> "ModelFacts":
        config = read_optional_json(folder / "config.json")
        keys = config | models.text_config(config)
        hidden_size = keys.get("hidden_size") or keys.get("n_embd") or keys.get("d_model")
        tied = keys.get("tie_word_embeddings", True)
        return cls(config.get("model_type"), hidden_size, tied, keys.get("bos_token_id"), keys.get("eos_token_id"))


@dataclass(frozen=True)
class TokenizerFiles:
    spec: Json
    """The content of `tokenizer.json`."""
    config: Json
    """The content of `tokenizer_config.json`, made fit for the generic class."""
    chat_templates: dict[str, bytes]
    facts: ModelFacts
    name: str

    @cached_property
    def backend(self) -> Tokenizer:
        """Ready to measure with: it neither truncates nor pads."""
        try:
            spec: Json = self.spec | {"truncation": None, "padding": None}
            merges = spec["model"].get("merges")
            # The older spelling of merges loads a third faster, but cannot hold a space or look like a header.
            if (
                merges
                and isinstance(merges[0], list)
                and not any(" " in t or "#v" in t for t in spec["model"]["vocab"])
            ):
                spec["model"] = spec["model"] | {"merges": list(map(" ".join, merges))}
            return Tokenizer.from_buffer(orjson.dumps(spec))
        except Exception as error:  # The library raises bare Exception.
            raise UserError(f"the tokenizer of {self.name} does not load: {first_line(error)}") from error

    @cached_property
    def size(self) -> int:
        """The highest id plus one."""
        vocab = self.spec["model"]["vocab"]
        in_model = max(vocab.values(), default=-1) + 1 if isinstance(vocab, dict) else len(vocab)
        return max([in_model, *(token["id"] + 1 for token in self.spec["added_tokens"])])

    def encode(self, texts: list[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self.backend.encode_batch_fast(texts, add_special_tokens=False)]

    def decode(self, ids: list[int]) -> str:
        return self.backend.decode(ids, skip_special_tokens=False)

    def token(self, token_id: int) -> str:
        return self.backend.id_to_token(token_id) or ""

    def to_files(self) -> "TokenizerFiles":
        return self

    def named_templates(self) -> dict[str, str]:
        """The chat templates, from all the places where Transformers keeps them. The usual one is `default`."""
        inline = self.config.get("chat_template") or ()
        if isinstance(inline, list | tuple):
            inline = {entry["name"]: entry["template"] for entry in inline}
        named = {"default": inline} if isinstance(inline, str) else dict(inline)
        for file, template in self.chat_templates.items():
            if file.endswith(".jinja"):
                named[Path(file).stem if "/" in file else "default"] = template.decode()
        return named

    def special_id(self, role: str) -> int | None:
        """The id of `bos_token`, `eos_token` and the like."""
        token = self.config.get(role)
        if not token:
            return None
        # Special tokens are nearly always added ones, which spares loading the backend.
        added = next((t["id"] for t in self.spec["added_tokens"] if t["content"] == _content(token)), None)
        return self.backend.token_to_id(_content(token)) if added is None else added

    def save(self, folder: Path) -> None:
        write_bytes(folder / "tokenizer.json", orjson.dumps(self.spec))
        added = {str(token["id"]): {k: v for k, v in token.items() if k != "id"} for token in self.spec["added_tokens"]}
        write_config(folder / "tokenizer_config.json", self.config | {"added_tokens_decoder": added})
        for name, template in self.chat_templates.items():
            write_bytes(folder / name, template)
        write_json(folder / models.METADATA, {"library": "huggingface"})


def converted(spec: Json, roles: dict[str, str], name: str, folder: Path | None = None) -> TokenizerFiles:
    """A tokenizer of another library. `folder` is where its model's config would be."""
    facts = ModelFacts.read(folder) if folder else ModelFacts()
    return TokenizerFiles(spec, _for_generic_class(roles, spec, facts), {}, facts, name)


def read_folder(model: str, trust_remote_code: bool) -> TokenizerFiles:
    """Also takes the path of a `tokenizer.json`, under any name."""
    if (file := Path(model).expanduser()).is_file():
        return _read(file, ModelFacts.read(file.parent), model)
    folder = models.tokenizer_folder(model)
    if (folder / "tokenizer.json").is_file():
        return _read(folder / "tokenizer.json", ModelFacts.read(folder), model)
    if not models.files_in(folder, (*models.VOCABULARY_FILES, "tokenizer_config.json")):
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
    config = read_optional_json(folder / "tokenizer_config.json")
    special_tokens_map = read_optional_json(folder / "special_tokens_map.json")
    # Transformers adds the tokens that only the config lists, and reads the older map only if there is no such list.
    listed = config.pop("added_tokens_decoder", None)
    config |= {key: _contents(value) for key, value in special_tokens_map.items() if listed is None}
    added = {token["content"]: token for token in spec.get("added_tokens") or ()}
    for token_id, token in (listed or {}).items():
        flags = {key: token.get(key, default) for key, default in ADDED_TOKEN_FLAGS.items()}
        added.setdefault(token["content"], {"id": int(token_id), "content": token["content"], **flags})
    spec["added_tokens"] = sorted(added.values(), key=lambda token: token["id"])
    templates = {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in models.files_in(folder, models.CHAT_TEMPLATE_FILES)
    }
    return TokenizerFiles(spec, _for_generic_class(config, spec, facts), templates, facts, name)


def _for_generic_class(config: Json, spec: Json, facts: ModelFacts) -> Json:
    named = config.get("tokenizer_class") or _CLASS_BY_MODEL_TYPE.get(facts.model_type or "", "")
    added = {token["id"]: token["content"] for token in spec["added_tokens"]}
    defaults: Json = {
        key: value
        for key, value in CLASS_DEFAULTS.get(named.removesuffix("Fast"), {}).items()
        if not key.endswith("_token") or value in added.values()
    }
    if not named:
        roles = {"bos_token": facts.bos_token_id, "eos_token": facts.eos_token_id}
        defaults |= {role: added[i] for role, i in roles.items() if isinstance(i, int) and i in added}
    kept = {key: value for key, value in config.items() if key not in _NAMES_BASE_FILES and not key.endswith("_file")}
    # Transformers 4's generic class would also return token_type_ids, which `generate` refuses.
    return {"model_input_names": ["input_ids", "attention_mask"]} | defaults | kept | {"tokenizer_class": GENERIC_CLASS}


def _content(token: str | Json) -> str:
    return token if isinstance(token, str) else token["content"]


def _contents(value: Any) -> Any:
    if isinstance(value, list):
        return [_content(token) for token in value]
    return value.get("content", value) if isinstance(value, dict) else value


def prefix_id(files: TokenizerFiles) -> int:
    """The token that a model is given before any text: BOS or, failing that, EOS."""
    named = (files.special_id("bos_token"), files.special_id("eos_token"))
    for token_id in (*named, files.facts.bos_token_id, files.facts.eos_token_id):
        if isinstance(token_id, int) and token_id < files.size:
            return token_id
    raise UserError(f"{files.name} names no BOS or EOS token to start a text with. Set one in tokenizer_config.json.")
