"""Encodes users' text so that it stays text: `</s>` in a web page is four characters, and ends no document.

Only a chat template's own control tokens become control ids. They are told from those in a turn's content by a
stand-in for their first character, which leaves every offset as it was.
"""

import re
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

from tokenizers import AddedToken

from tokext_assets.tokenizer.chat_template import ROLES, rendered
from tokext_assets.tokenizer.conversation import Conversation, strings_in
from tokext_assets.tokenizer.files import TokenizerFiles
from tokext_assets.tokenizer.long_text import ids_by_window
from tokext_assets.tokenizer.thoughts import MARKS
from tokext_assets.utils.errors import UserError

_OURS, _THEIRS = 0xF0000, 0x100000
"""Unicode's two planes for private use."""


class Escaped(str):
    """Text in which whatever spells a control token is plain text."""


class Encoded(NamedTuple):
    ids: list[int]
    offsets: list[tuple[int, int]]


class TextEncoder:
    def __init__(self, files: TokenizerFiles, own_ids: Container[int] = ()) -> None:
        """`own_ids`: the user's own special tokens, which their text is meant to hold."""
        self.files = files
        self._control = {t["content"]: t for t in files.spec["added_tokens"] if t["special"] and t["id"] not in own_ids}
        self._pattern, self._firsts = _any_of(self._control), {token[0] for token in self._control}

    def as_text(self, text: str) -> str:
        return Escaped(text) if self._holds_control(text) else text

    def without_control(self, text: str) -> str:
        return self._pattern.sub("", text)

    def hidden(self, conversation: Conversation) -> Conversation:
        """To be rendered, and then `revealed`. The same object, if it spells no control token.

        A model writes some control tokens, as in a tool call. Its turns keep all but those that frame a turn.
        """
        if not any(map(self._holds_control, strings_in(conversation.as_row()))):
            return conversation

        def hide(pattern: re.Pattern[str], text: str) -> str:
            return pattern.sub(lambda found: _moved(found[0], _THEIRS), text)

        return conversation.map_text(partial(hide, self._pattern), partial(hide, self._framing))

    def revealed(self, *parts: str) -> list[str]:
        """Of one rendered text. If anything in it was hidden, all its parts are `Escaped`."""
        firsts = {_THEIRS + ord(first) % 0xFFFE: first for first in self._firsts}
        if not any(chr(hidden) in part for hidden in firsts for part in parts):
            return list(parts)
        moved = (self._pattern.sub(lambda found: _moved(found[0], _OURS), part) for part in parts)
        return [Escaped(part.translate(firsts)) for part in moved]

    def without_last(self, text: str, token: str) -> str:
        """Of what `revealed` returns, if it ends with that control token."""
        if isinstance(text, Escaped) and token in self._control:
            return Escaped(text.removesuffix(_moved(token, _OURS)))
        return type(text)(text.removesuffix(token))

    def encode_text(self, texts: Iterable[str]) -> list[list[int]]:
        return self.encode(list(map(self.as_text, texts)))

    def encode(self, texts: list[str]) -> list[list[int]]:
        """Of what `as_text` and `revealed` return."""
        usual = self.files.encode(["" if isinstance(text, Escaped) else text for text in texts])
        return [
            self._real(self._escaping[0].encode([text])[0]) if isinstance(text, Escaped) else ids
            for text, ids in zip(texts, usual, strict=True)
        ]

    def by_window(self, text: str) -> Iterator[list[int]]:
        """Likewise for one text, of any length, in parts."""
        if isinstance(text, Escaped):
            return map(self._real, ids_by_window(self._escaping[0].backend, text))
        return ids_by_window(self.files.backend, text)

    def with_offsets(self, texts: list[str]) -> list[Encoded]:
        """Likewise."""
        usual = ["" if isinstance(text, Escaped) else text for text in texts]
        found = []
        for text, encoding in zip(texts, self.files.backend.encode_batch(usual, add_special_tokens=False), strict=True):
            if isinstance(text, Escaped):
                encoding = self._escaping[0].backend.encode(text, add_special_tokens=False)
                found.append(Encoded(self._real(encoding.ids), encoding.offsets))
            else:
                found.append(Encoded(encoding.ids, encoding.offsets))
        return found

    def _holds_control(self, text: str) -> bool:
        return any(first in text for first in self._firsts) and bool(self._pattern.search(text))

    def _real(self, ids: list[int]) -> list[int]:
        real_ids = self._escaping[1]
        return [real_ids.get(i, i) for i in ids]

    @cached_property
    def _framing(self) -> re.Pattern[str]:
        frame = [self.files.token(i) for role in ROLES if (i := self.files.special_id(role)) is not None]
        with suppress(UserError):
            frame.append(rendered(self.files, Conversation.alternating("?", ".", "?")))
        return _any_of(set(self._pattern.findall(" ".join(frame))).difference(*MARKS))

    @cached_property
    def _escaping(self) -> tuple[TokenizerFiles, dict[int, int]]:
        """A second tokenizer that matches only the stand-ins, and their real ids. Most corpora never need it."""
        added = [token | {"special": token["content"] in self._control} for token in self.files.spec["added_tokens"]]
        files = replace(self.files, spec=self.files.spec | {"added_tokens": added})
        files.backend.encode_special_tokens = True
        flags = ("single_word", "lstrip", "rstrip", "normalized")
        stand_ins = {_moved(content, _OURS): token for content, token in self._control.items()}
        files.backend.add_tokens(
            [AddedToken(name, **{k: token[k] for k in flags}) for name, token in stand_ins.items()]
        )
        ids = files.backend.get_vocab()
        return files, {ids[name]: token["id"] for name, token in stand_ins.items()}


def _any_of(tokens: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(tokens, key=len, reverse=True))) or "(?!)")


def _moved(token: str, plane: int) -> str:
    return chr(plane + ord(token[0]) % 0xFFFE) + token[1:]
