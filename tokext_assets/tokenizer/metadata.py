"""`tokenizer_metadata.json`, Megatron's description of a tokenizer, in the forms of megatron-core 0.16 and 0.21."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokext_assets.utils.errors import UserError, unknown
from tokext_assets.utils.files import read_optional_json, write_json
from tokext_assets.utils.model_files import METADATA

NULL_LIBRARIES = ("null", "null-text")
LIBRARIES = ("huggingface", "sentencepiece", "tiktoken", "megatron", *NULL_LIBRARIES)


@dataclass(frozen=True)
class Metadata:
    library: str
    chat_template: str | None = None
    own_class: tuple[str, str] | None = None
    """A user's subclass: its module, and its name."""

    @classmethod
    def of(cls, fields: Mapping[str, Any], origin: object) -> "Metadata":
        if "library" not in fields:
            raise UserError(f'{origin} names no library. Add one, such as "library": "huggingface".')
        texts = [fields.get(key) for key in ("chat_template", "class_path", "class_name")]
        if not all(isinstance(text, str | None) for text in texts) or (texts[2] and not texts[1]):
            raise UserError(f"{origin}: chat_template must be text, and class_name needs a class_path.")
        template, module, name = texts
        # Megatron 0.21 always names a class, its own if the user gave none. Ours is no subclass either.
        is_own = module and not module.startswith(("megatron.core.", "tokext_assets."))
        own_class = (module, name) if module and name and is_own else None
        return cls(_library(fields["library"], origin), template, own_class)

    @classmethod
    def read(cls, path: Path) -> "Metadata":
        if not path.is_file():
            raise UserError(f"the metadata file {path} does not exist. Check the path, or leave it out.")
        return cls.of(read_optional_json(path), path)


def _library(name: Any, origin: object) -> str:
    name = "null" if name is None else str(name).strip().lower()  # In YAML, a bare `null` is no string.
    if name not in LIBRARIES:
        raise UserError(f"{origin}: {unknown('tokenizer library', name, LIBRARIES)}.")
    return name


def metadata_beside(tokenizer: Path) -> Path:
    return (tokenizer.parent if tokenizer.is_file() else tokenizer) / METADATA


def write_metadata(
    tokenizer_path: str | Path | None,
    tokenizer_library: str,
    chat_template: str | None = None,
    tokenizer_class: type | None = None,
    metadata_path: str | Path | None = None,
    *,
    overwrite: bool = True,
) -> Path:
    """Writes `tokenizer_metadata.json` in the tokenizer's folder, or at `metadata_path`. Returns the file."""
    fields = {
        "library": _library(tokenizer_library, "tokenizer_library"),
        **(
            {"class_name": tokenizer_class.__name__, "class_path": tokenizer_class.__module__}
            if tokenizer_class
            else {}
        ),
        **({"chat_template": chat_template} if chat_template else {}),
    }
    place = Path(metadata_path or tokenizer_path or "").expanduser()
    if not (metadata_path or (tokenizer_path and place.exists())):
        raise UserError(f"the tokenizer {tokenizer_path} is no file or folder. Check it, or give a metadata_path.")
    target = place if metadata_path and not place.is_dir() else metadata_beside(place)
    if target.exists() and not overwrite:
        raise UserError(f"{target} exists. Pass overwrite=True to replace it.")
    write_json(target, fields)
    return target
