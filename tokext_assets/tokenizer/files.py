"""A tokenizer in Hugging Face's form, which every format is converted to, and saved in.

Transformers 5's named classes rebuild their own pre-tokenizer and ignore the saved one, so what we save names the
generic class, with the defaults of the base's class written out.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import orjson
from tokenizers import Tokenizer

from tokext_assets.tokenizer import load_rules
from tokext_assets.tokenizer.load_rules import Json as Json
from tokext_assets.tokenizer.load_rules import content_of
from tokext_assets.tokenizer.long_text import LONG_CHARS, ids_by_window
from tokext_assets.utils import model_files
from tokext_assets.utils.errors import UserError, first_line
from tokext_assets.utils.files import read_optional_json, write_bytes, write_config, write_json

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
_NAMES_BASE_FILES = ("name_or_path", "is_local", "local_files_only", "fast_tokenizer_files", "vocab_size")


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
        keys = config | model_files.text_config(config)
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
    is_overruled: bool = False
    """Whether Transformers would load it with a model's own class, whatever class its config names."""
    text_start: tuple[str, ...] = ()
    """The tokens that its model is given before plain text, where it adds none itself. See `model/text_start.py`."""

    @cached_property
    def backend(self) -> Tokenizer:
        """Ready to measure with: it neither truncates nor pads, and drops no merge at random."""
        try:
            spec: Json = self.spec | {"truncation": None, "padding": None}
            if spec["model"].get("dropout"):
                spec["model"] = spec["model"] | {"dropout": None}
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

    def use_backend(self, backend: Tokenizer) -> None:
        """One that is loaded already, and is set up as `backend` would be."""
        vars(self)["backend"] = backend

    @cached_property
    def size(self) -> int:
        """The highest id plus one."""
        vocab = self.spec["model"]["vocab"]
        in_model = max(vocab.values(), default=-1) + 1 if isinstance(vocab, dict) else len(vocab)
        return max([in_model, *(token["id"] + 1 for token in self.spec["added_tokens"])])

    def encode(self, texts: list[str]) -> list[list[int]]:
        short = [text if len(text) <= LONG_CHARS else "" for text in texts]
        encodings = self.backend.encode_batch_fast(short, add_special_tokens=False)
        return [
            encoding.ids if len(text) <= LONG_CHARS else list(chain.from_iterable(ids_by_window(self.backend, text)))
            for text, encoding in zip(texts, encodings, strict=True)
        ]

    @property
    def added_before_text(self) -> list[int]:
        """The ids that its post-processor puts before a text, which is a BOS or nothing for most."""
        return load_rules.added_ends(self.spec.get("post_processor"))[0]

    @cached_property
    def start_ids(self) -> list[int]:
        """What its model is given before plain text."""
        ids = self.added_before_text or [i for i in map(self.backend.token_to_id, self.text_start) if i is not None]
        assert ids, "this tokenizer adds no BOS, so `starting_with` must say how its base starts a text"
        return ids

    def starting_with(self, tokens: Sequence[str]) -> "TokenizerFiles":
        files = replace(self, text_start=tuple(tokens))
        if "backend" in vars(self):
            files.use_backend(self.backend)
        return files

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
        content = content_of(token)
        added = next((t["id"] for t in self.spec["added_tokens"] if t["content"] == content), None)
        return self.backend.token_to_id(content) if added is None else added

    def save(self, folder: Path) -> None:
        write_bytes(folder / "tokenizer.json", orjson.dumps(self.spec))
        added = {str(token["id"]): {k: v for k, v in token.items() if k != "id"} for token in self.spec["added_tokens"]}
        write_config(folder / "tokenizer_config.json", self.config | {"added_tokens_decoder": added})
        for name, template in self.chat_templates.items():
            write_bytes(folder / name, template)
        write_json(folder / model_files.METADATA, {"library": "huggingface"})


def converted(spec: Json, roles: dict[str, str], name: str, folder: Path | None = None) -> TokenizerFiles:
    """A tokenizer of another library. `folder` is where its model's config would be."""
    facts = ModelFacts.read(folder) if folder else ModelFacts()
    return TokenizerFiles(spec, for_generic_class(roles, spec, facts), {}, facts, name)


def class_of(config: Json, facts: ModelFacts) -> str:
    return (config.get("tokenizer_class") or _CLASS_BY_MODEL_TYPE.get(facts.model_type or "", "")).removesuffix("Fast")


def for_generic_class(config: Json, spec: Json, facts: ModelFacts) -> Json:
    named = class_of(config, facts)
    added = {token["id"]: token["content"] for token in spec["added_tokens"]}
    defaults: Json = {
        key: value
        for key, value in CLASS_DEFAULTS.get(named, {}).items()
        if not key.endswith("_token") or value in added.values()
    }
    if not named:
        roles = {"bos_token": facts.bos_token_id, "eos_token": facts.eos_token_id}
        defaults |= {role: added[i] for role, i in roles.items() if isinstance(i, int) and i in added}
    kept = {key: value for key, value in config.items() if key not in _NAMES_BASE_FILES and not key.endswith("_file")}
    # The base's own tokenizer class gives way to the generic one. A processor's stays.
    classes = kept.pop("auto_map", None)
    if others := isinstance(classes, dict) and {key: value for key, value in classes.items() if key != "AutoTokenizer"}:
        kept["auto_map"] = others
    # Transformers 4's generic class would also return token_type_ids, which `generate` refuses.
    return {"model_input_names": ["input_ids", "attention_mask"]} | defaults | kept | {"tokenizer_class": GENERIC_CLASS}
