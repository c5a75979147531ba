"""The one way to open a tokenizer: find its metadata, or else work out its library from its files."""

import importlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tokext_assets.tokenizer.files import TokenizerFiles
from tokext_assets.tokenizer.formats.megatron import NAMES
from tokext_assets.tokenizer.metadata import NULL_LIBRARIES, Metadata, metadata_beside
from tokext_assets.tokenizer.tokenizer import Tokenizer
from tokext_assets.utils import model_files
from tokext_assets.utils.errors import UserError, first_line

_HUGGING_FACE_FILES = ("tokenizer.json", "tokenizer_config.json", "config.json")
_RANK_LINE = re.compile(rb"(\xef\xbb\xbf)?\s*[A-Za-z0-9+/]+=* +\d+\s")
MAX_FILE_BYTES = 512 << 20


def from_pretrained(
    tokenizer_path: str | Path | None = None,
    metadata_path: str | Path | Mapping[str, Any] | None = None,
    **options: Any,
) -> Tokenizer:
    """Opens a tokenizer of any library. `metadata_path` is a file or a dict; unset, it is looked for beside it."""
    given = str(tokenizer_path or "")
    place = _place(given) if given else None
    if isinstance(metadata_path, Mapping):
        metadata, from_file = Metadata.of(metadata_path, "the metadata"), False
    elif metadata_path:
        named = Path(metadata_path).expanduser()
        metadata, from_file = Metadata.read(metadata_beside(named) if named.is_dir() else named), True
    else:
        metadata, from_file = _found(given, place), True
    if not place and metadata.library in ("sentencepiece", "tiktoken") and not Path(given).suffix:
        place = model_files.tokenizer_folder(given)
    if place and metadata.library in ("sentencepiece", "tiktoken") and place.is_dir():
        given = str(_lone_file(place, metadata.library))
    kind = Tokenizer
    if metadata.own_class:
        if from_file and not options.get("trust_remote_code"):
            raise UserError(
                f"the metadata of {given or metadata_path} names the class {'.'.join(metadata.own_class)}, and loading "
                "it runs that code. Read it, then set trust_remote_code=true."
            )
        kind = _subclass(*metadata.own_class)
    return kind(given or None, {"library": metadata.library, "chat_template": metadata.chat_template}, **options)


def open_tokenizer(model: str | Path, trust_remote_code: bool = False) -> TokenizerFiles:
    """For the stages that need the vocabulary itself."""
    return from_pretrained(model, trust_remote_code=trust_remote_code).as_files()


def open_configured(model: str, metadata: Any, options: Mapping[str, Any], trust_remote_code: bool) -> Tokenizer:
    """With a step's keys. They may come from a file, so a class that they name needs trust too."""
    if isinstance(metadata, Mapping) and metadata.get("class_name") and not trust_remote_code:
        raise UserError("tokenizer_metadata names a class, and loading it runs that code. Set trust_remote_code=true.")
    return from_pretrained(model, metadata, **{**options, "trust_remote_code": trust_remote_code})


def _place(given: str) -> Path | None:
    """None for a name that only its library knows."""
    path = Path(given).expanduser()
    if path.is_file() and path.stat().st_size > MAX_FILE_BYTES:
        raise UserError(f"{path} is over {MAX_FILE_BYTES >> 20} MiB, too large for a tokenizer. Check the path.")
    if path.is_file() and not path.stat().st_size:
        raise UserError(f"{path} is empty. Copy or download it again.")
    return path if path.exists() else None


def _found(given: str, place: Path | None) -> Metadata:
    if not given:
        raise UserError("no tokenizer is named. Give tokenizer_path or, for a null tokenizer, its metadata.")
    if not place:
        if given in NAMES or given in NULL_LIBRARIES:
            return Metadata("megatron" if given in NAMES else given)
        if Path(given).suffix.lower() in (".model", ".json", ".tiktoken"):
            raise UserError(f"the file {given} does not exist. Check the path.")
        place = model_files.tokenizer_folder(given)
    library = _library_of(place)
    if not (beside := metadata_beside(place)).is_file():
        return Metadata(library)
    described = Metadata.read(beside)
    # A folder may hold one tokenizer in several forms, and its metadata describes only one of them.
    return described if place.is_dir() or described.library == library else Metadata(library)


def _library_of(place: Path) -> str:
    if place.is_dir():
        lone = (
            []
            if model_files.files_in(place, _HUGGING_FACE_FILES)
            else model_files.files_in(place, model_files.LONE_TOKENIZER_FILES)
        )
        if len(lone) > 1:
            raise UserError(f"{place} holds several tokenizers ({', '.join(f.name for f in lone)}). Give one file.")
        return _library_of(lone[0]) if lone else "huggingface"
    with place.open("rb") as file:
        start = file.read(4096)
    if place.suffix.lower() == ".json":
        is_list = start.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"[")
        return "tiktoken" if is_list or re.search(rb'"(token_bytes|default_vocab_size)"', start) else "huggingface"
    return "tiktoken" if _RANK_LINE.match(start) else "sentencepiece"


def _lone_file(folder: Path, library: str) -> Path:
    candidates = [
        file
        for file in model_files.files_in(folder, (*model_files.LONE_TOKENIZER_FILES, "*.json"))
        if _library_of(file) == library
    ]
    if len(candidates) != 1:
        raise UserError(f"{folder} holds {len(candidates)} {library} files. Give the one to open.")
    return candidates[0]


def _subclass(module: str, name: str) -> type[Tokenizer]:
    try:
        found = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError) as error:
        raise UserError(
            f"the tokenizer class {module}.{name} cannot be imported ({first_line(error)}). Put it on PYTHONPATH."
        ) from error
    if not (isinstance(found, type) and issubclass(found, Tokenizer)):
        raise UserError(f"{module}.{name} is not a subclass of tokext_assets.Tokenizer. Derive it from that.")
    return found
