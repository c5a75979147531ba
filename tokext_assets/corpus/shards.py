"""A source as shards: stretches of raw, non-blank documents that can be read alone, on any machine."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xxhash

from tokext_assets.config.sources import CorpusSettings, FileFormat, Source
from tokext_assets.corpus import hub
from tokext_assets.corpus.chat import Chat, row_in
from tokext_assets.corpus.chat_rows import ChatRow, conversation_of, text_beside_media
from tokext_assets.corpus.compression import File, is_compressed, size_of
from tokext_assets.corpus.discovery import find_files
from tokext_assets.corpus.formats import MAX_RECORD_CHARS, SPLITTABLE, WHOLE, Span, format_of, read_values, too_long
from tokext_assets.corpus.tally import Tally
from tokext_assets.corpus.turns import BadRowError, NotOnlyTextError
from tokext_assets.corpus.typed import typed_form
from tokext_assets.utils.errors import UserError, listed
from tokext_assets.utils.files import files_under, stat_signature
from tokext_assets.utils.notices import warn

SHARD_BYTES = 64_000_000
_UNPACKING = 4
"""About how much larger text is than its compressed file."""


@dataclass(frozen=True)
class Piece:
    file: File
    format: FileFormat
    span: Span = WHOLE

    @property
    def name(self) -> str:
        return f"{self.file}" + (f" (part {self.span.number + 1} of {self.span.parts})" if self.span.number else "")

    @property
    def size(self) -> int:
        """An estimate of its text, in bytes."""
        packed = is_compressed(self.file) or self.format == "parquet"
        return size_of(self.file) * (_UNPACKING if packed else 1) // self.span.parts


@dataclass(frozen=True)
class FileShard:
    pieces: tuple[Piece, ...]
    text_field: str
    size: int
    as_typed: bool = False

    def documents(self, tally: Tally) -> Iterator[str]:
        for piece in self.pieces:
            values = read_values(piece.file, piece.format, self.text_field, tally, piece.span)
            yield from _documents(values, piece.name, tally, self.as_typed)


@dataclass(frozen=True)
class HubShard:
    dataset: Any
    source: Source
    size: int = 0
    """It is not known."""

    def documents(self, tally: Tally) -> Iterator[str]:
        return _documents(hub.read_shard(self.dataset, self.source), self.source.label, tally, _is_retyped(self.source))


Shard = FileShard | HubShard


def files_as_shards(source: Source) -> list[Shard]:
    if not source.path:
        return [HubShard(dataset, source) for dataset in hub.open_shards(source)]
    return [FileShard((piece,), source.text_field, piece.size, _is_retyped(source)) for piece in _whole_files(source)]


def even_shards(source: Source, shard_bytes: int) -> list[Shard]:
    """Large files are split where their format allows, and small ones are grouped. Only the files decide where."""
    if not source.path:
        return files_as_shards(source)
    groups: list[list[Piece]] = []
    sizes: list[int] = []
    for whole in _whole_files(source):
        splittable = whole.format in SPLITTABLE and not is_compressed(whole.file)
        count = max(1, -(-whole.size // shard_bytes)) if splittable else 1
        for piece in (Piece(whole.file, whole.format, Span(index, count)) for index in range(count)):
            # Only quite small files share a shard, since a shard is also the unit of progress and of resuming.
            if not groups or sizes[-1] + piece.size > shard_bytes // 8:
                groups.append([])
                sizes.append(0)
            groups[-1].append(piece)
            sizes[-1] += piece.size
    return [
        FileShard(tuple(group), source.text_field, size, _is_retyped(source))
        for group, size in zip(groups, sizes, strict=True)
    ]


def _whole_files(source: Source) -> list[Piece]:
    """With absolute paths, since a worker starts in another folder."""
    files = [file.absolute() if isinstance(file, Path) else file for file in find_files(source)]
    empty = [file for file in files if not size_of(file) and isinstance(file, Path)]
    if packed := list(filter(is_compressed, empty)):
        raise UserError(f"{listed(packed, 5)} has 0 bytes, which no compressed file has. Copy it again, or remove it.")
    if empty and len(empty) < len(files):
        warn(f"{len(empty):,} of {len(files):,} files of {source.path} have 0 bytes: {listed(empty, 5)}.")
    return [Piece(file, format_of(file, source)) for file in files]


def signature_of(sources: Iterable[Source], folders: Iterable[Path] = ()) -> str:
    """Changes when their files are written to, even with the same content in the end. It reads none of them.

    It is part of the name of any job that reads them, since a shard that was read during a copy lacks documents.
    """
    found: list[Any] = [list(map(stat_signature, files_under(folder))) for folder in folders]
    for source in (single for each in sources for single in each.singles):
        files: Sequence[File] = ()
        with suppress(UserError):  # Reading it says why.
            if source.path:
                files = find_files(source)
            elif folder := hub.local_folder(source):
                files = files_under(folder)
        found.append([stat_signature(file) if isinstance(file, Path) else file for file in files])
    return xxhash.xxh3_64_hexdigest(repr(found).encode())


def _is_retyped(source: Source) -> bool:
    """Text that is only scored stays as it is."""
    return isinstance(source, CorpusSettings) and source.as_typed


def _documents(values: Iterable[Any], origin: object, tally: Tally, as_typed: bool) -> Iterator[str]:
    before = tally.rows
    for value in values:
        if isinstance(value, list) or (isinstance(value, str) and value.startswith(("[", "{"))):
            value = row_in(value) or value
        if isinstance(value, ChatRow):
            try:
                value = Chat.of(conversation_of(value))
            except BadRowError as error:
                place = f"row {tally.rows - before + 1:,} of {origin}"
                if not (value := text_beside_media(value) if isinstance(error, NotOnlyTextError) else ""):
                    tally.drop_row("bad_conversation")
                    tally.chats.add(f"{error}, and were skipped", place)
                    continue
                tally.chats.add(f"{error}, so their text is used without the chat template", place)
        if not isinstance(value, str):
            tally.drop_row("not_text")
        elif not value or value.isspace():
            tally.drop_row("blank")
        elif len(value) > MAX_RECORD_CHARS:
            raise too_long(origin)
        else:
            tally.rows += 1
            if as_typed and (typed := typed_form(value)) is not value:
                tally.retyped += 1
                value = typed
            yield value
