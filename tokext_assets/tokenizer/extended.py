"""The folder that `extend` wrote, opened once and passed on."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from tokext_assets.tokenizer.files import TokenizerFiles
from tokext_assets.tokenizer.opening import open_tokenizer
from tokext_assets.tokenizer.token_ids import ID_REMAP, RENUMBERING
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.files import read_json, read_optional_json
from tokext_assets.utils.model_files import SUMMARY

_APPENDING = ("add", "expand")


@dataclass(frozen=True)
class ExtendedTokenizer:
    folder: Path
    trust_remote_code: bool = False

    @cached_property
    def files(self) -> TokenizerFiles:
        return open_tokenizer(self.folder, self.trust_remote_code)

    @cached_property
    def summary(self) -> dict[str, Any]:
        """Empty for a tokenizer that another tool extended."""
        return read_optional_json(self.folder / SUMMARY)

    @property
    def descriptions(self) -> dict[str, str]:
        """Of the user's special tokens."""
        own = self.summary.get("own_tokens") or {}
        return {special["token"]: special["description"] for special in own.get("special_tokens", ())}

    @property
    def vocab_method(self) -> str:
        """As resizing sees it, for which `expand` is `add`."""
        made_by = self.summary.get("method") or ("replace" if (self.folder / ID_REMAP).is_file() else "add")
        return "add" if made_by in _APPENDING else made_by

    def remap(self, vocab_method: str) -> dict[int, int] | None:
        """Under `add`, only a tokenizer whose special tokens took reserved ids has one."""
        path, appends = self.folder / ID_REMAP, vocab_method in _APPENDING
        if not path.is_file():
            if appends:
                return None
            raise UserError(
                f"arm={vocab_method} needs {path}, which is missing. For a tokenizer of add or expand, set arm=add."
            )
        made_by = self.summary.get("method") or ("replace" if appends else vocab_method)
        if made_by != vocab_method and not (made_by in _APPENDING and appends):
            moved = " and its ids have moved (replace_tokenizer_rejected)" if made_by in RENUMBERING else ""
            raise UserError(f"{self.folder} holds {ID_REMAP}, as {made_by} made it{moved}. Set arm={made_by}.")
        try:
            return {int(old): int(new) for old, new in read_json(path).items()}
        except (AttributeError, TypeError, ValueError) as error:
            raise UserError(f"{path} must map old ids to new ids. Run `tokext extend` again.") from error
