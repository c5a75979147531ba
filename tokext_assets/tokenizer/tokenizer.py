"""One tokenizer class for every library, with the names that Megatron's has."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from tokext_assets.config.settings import Settings, validate
from tokext_assets.tokenizer.chat_template import ROLES, render_chat
from tokext_assets.tokenizer.files import TokenizerFiles
from tokext_assets.tokenizer.formats.huggingface import read_folder
from tokext_assets.tokenizer.formats.megatron import NamedOptions, NullEncoder, NullOptions, read_named
from tokext_assets.tokenizer.formats.tiktoken import TiktokenOptions, read_tiktoken
from tokext_assets.tokenizer.metadata import Metadata
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.system import paused_collector


class Encoder(Protocol):
    """What measuring a text needs."""

    @property
    def size(self) -> int: ...
    def encode(self, texts: list[str]) -> list[list[int]]: ...


class _Library(Encoder, Protocol):
    def decode(self, ids: list[int]) -> str: ...
    def token(self, token_id: int) -> str: ...
    def special_id(self, role: str) -> int | None: ...
    def to_files(self) -> TokenizerFiles: ...


class _CommonOptions(Settings):
    include_special_tokens: bool


class Tokenizer:
    """Made by `from_pretrained`. A subclass is constructed as Megatron constructs one, with a path and the metadata."""

    def __init__(self, path: str | None, config: Mapping[str, Any], **options: Any) -> None:
        metadata = Metadata.of(config, "the metadata")
        options = {key: value for key, value in options.items() if value is not None and key != "use_fast"}
        self.path, self.library = path, metadata.library
        common = {"include_special_tokens": options.pop("include_special_tokens", False)}
        self._with_specials = validate(_CommonOptions, common).include_special_tokens
        self._given_template = metadata.chat_template or options.get("chat_template")
        options.pop("chat_template", None)
        with paused_collector():
            self._library = _load(self.library, path or "", options)
        self._templates = self._library.named_templates() if isinstance(self._library, TokenizerFiles) else {}
        self.chat_template: str | None = self._given_template or self._templates.get("default")
        special_ids = list(map(self._library.special_id, ROLES))
        self.bos_id, self.eos_id, self.unk_id, self.pad_id, self.mask_id, self.cls_id, self.sep_id = special_ids
        self.eod = self.eos_id

    @property
    def vocab_size(self) -> int:
        return self._library.size

    def tokenize(self, text: str) -> list[int]:
        """With no BOS or EOS, unless it was opened with `include_special_tokens=True`."""
        if self._with_specials and isinstance(self._library, TokenizerFiles):
            return self._library.backend.encode(text).ids
        return self._library.encode([text])[0]

    def detokenize(self, ids: Iterable[int]) -> str:
        ids = list(map(int, ids))
        if outside := [token_id for token_id in ids if not 0 <= token_id < self.vocab_size]:
            raise UserError(f"the id {outside[0]} is outside this vocabulary of {self.vocab_size:,}.")
        return self._library.decode(ids)

    def apply_chat_template(
        self,
        conversation: Sequence[Mapping[str, Any]],
        chat_template: str | None = None,
        tokenize: bool = True,
        add_generation_prompt: bool = False,
        **variables: Any,
    ) -> list[int] | str:
        """`chat_template` is a template, or the name of one of the tokenizer's. It runs in Jinja's sandbox."""
        if not (template := self._templates.get(chat_template or "") or chat_template or self.chat_template):
            raise UserError(f"{self.path} has no chat template. Give one as chat_template, or in its metadata.")
        text = render_chat(self._library, template, conversation, add_generation_prompt, str(self.path), variables)
        return self._library.encode([text])[0] if tokenize else text

    def as_encoder(self) -> Encoder:
        """The library's own, which takes whole batches, unless a subclass tokenizes differently."""
        return self._library if type(self).tokenize is Tokenizer.tokenize else _OneByOne(self)

    def as_files(self) -> TokenizerFiles:
        """In Hugging Face's form, which is what gets extended and saved."""
        if type(self).tokenize is not Tokenizer.tokenize:
            raise UserError(
                f"{type(self).__name__} tokenizes in its own way, which a saved tokenizer could not keep. "
                "Open it with metadata that names only its library."
            )
        files = self._library.to_files()
        if not self._given_template:
            return files
        config = {key: value for key, value in files.config.items() if key != "chat_template"}
        return replace(files, config=config, chat_templates={"chat_template.jinja": self._given_template.encode()})


@dataclass(frozen=True)
class _OneByOne:
    tokenizer: Tokenizer

    @property
    def size(self) -> int:
        return self.tokenizer.vocab_size

    def encode(self, texts: list[str]) -> list[list[int]]:
        return list(map(self.tokenizer.tokenize, texts))


def _load(library: str, path: str, options: dict[str, Any]) -> _Library:
    trust, origin = bool(options.pop("trust_remote_code", False)), f"the options of a {library} tokenizer"
    if library.startswith("null"):
        # Megatron 0.16 puts the end-of-document id after `vocab_size` others; 0.21 counts it among them.
        return NullEncoder(validate(NullOptions, options, origin).vocab_size + (library == "null"))
    if not path:
        raise UserError(f"a {library} tokenizer needs a tokenizer_path.")
    if library == "megatron":
        return read_named(path, validate(NamedOptions, options, origin))
    if library == "tiktoken":
        return read_tiktoken(_file(path), validate(TiktokenOptions, options, origin))
    if options:
        raise UserError(
            f"{path} is a {library} tokenizer, which takes no option '{next(iter(options))}'. Leave it out."
        )
    if library == "huggingface":
        return read_folder(path, trust)

    from tokext_assets.tokenizer.formats.sentencepiece import SentencePiece

    return SentencePiece(_file(path))


def _file(path: str) -> Path:
    if not (file := Path(path).expanduser()).is_file():
        raise UserError(f"{path} is not a file. Give the tokenizer's own file.")
    return file
