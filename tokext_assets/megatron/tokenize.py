"""Tokenizes a corpus shard by shard.

The text is read from the source again, since a model must train on what it will meet: cleaning, which removes links and
indentation, only decides which documents are equal.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import numpy as np

from tokext_assets.config.sources import CorpusSettings
from tokext_assets.config.tokenizing import TokenizeSettings
from tokext_assets.corpus import shards as sharding
from tokext_assets.corpus.chat import Chat, document_hash, place_of
from tokext_assets.corpus.cleaning import Cleaning, make_normalizer
from tokext_assets.corpus.documents import batches
from tokext_assets.corpus.parts import SourcePart
from tokext_assets.corpus.sampling import draw_sample
from tokext_assets.corpus.scanning import Scanner
from tokext_assets.corpus.selection import Selection
from tokext_assets.corpus.stored import Corpus
from tokext_assets.corpus.tally import Findings
from tokext_assets.megatron.encoders import (
    Encoded,
    PlainEncoder,
    WordEncoder,
    WordsDependOnContextError,
    encodes_words_alone,
)
from tokext_assets.megatron.indexed import id_type, write_indexed
from tokext_assets.tokenizer.bpe import Bpe
from tokext_assets.tokenizer.exchanges import ChatTemplate
from tokext_assets.tokenizer.files import TokenizerFiles
from tokext_assets.tokenizer.fitting import UnfitError
from tokext_assets.tokenizer.formats.huggingface import read_folder
from tokext_assets.tokenizer.long_text import LONG_CHARS
from tokext_assets.tokenizer.plain_text import Escaped, TextEncoder
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.files import replacing, write_json
from tokext_assets.utils.model_files import TOKENIZED_REPORT
from tokext_assets.utils.notices import collected_warnings, log, progress, warn
from tokext_assets.utils.workers import ShardJob, Workers

FORMAT_VERSION = 1
TOKEN_COUNTS = "new_token_counts.json"
HELDOUT, REFERENCE = "heldout", "reference"
RARE_BELOW = 100
"""Occurrences. A rule of thumb: an embedding that is seen less often stays close to how it was initialised."""
_BATCH_DOCS, _BATCH_CHARS = 4000, 500_000
_COST_TO_READING = 10
"""About how much slower tokenizing is than reading, so that it takes more processes sooner."""


_Document = tuple[str, bool]
"""With whether it is plain. A chat template starts a conversation in its own way."""


@dataclass(frozen=True)
class Text:
    corpus: Corpus
    cleaning: Cleaning

    @property
    def source(self) -> CorpusSettings:
        assert self.corpus.source
        return self.corpus.source


@dataclass(frozen=True)
class Written:
    """One shard's ids."""

    ids: Path
    lengths: Path
    counts: Counter[str]
    new_token_counts: np.ndarray
    chats: Findings


@dataclass(frozen=True)
class Writer:
    tokenizer: Path
    new_ids: np.ndarray
    start: list[int]
    """The ids before each plain document."""
    by_words: bool
    normalizer: str = "none"

    def __call__(self, part: SourcePart | list[str], stem: Path) -> Iterator[Written]:
        files, counts, findings = (bpe := _opened(self.tokenizer)).files, Counter[str](), Findings()
        encoder, uses = (WordEncoder if self.by_words else PlainEncoder)(bpe), np.zeros(files.size, np.int64)
        documents = progress(
            "tokenizing", " docs", items=part.raw_documents() if isinstance(part, SourcePart) else part
        )
        paths = stem.with_suffix(".ids"), stem.with_suffix(".lengths")
        with replacing(paths[0]) as a, replacing(paths[1]) as b, a.open("wb") as of_ids, b.open("wb") as of_lengths:
            text, end = TextEncoder(files, set(self.new_ids.tolist())), files.special_id("eos_token")
            for batch in batches(
                self._texts(text, documents, counts, findings), _BATCH_DOCS, _BATCH_CHARS, lambda each: len(each[0])
            ):
                for is_usual, group in groupby(batch, lambda each: _is_usual(each[0])):
                    for ids, lengths in (
                        self._usual(encoder, list(group), end) if is_usual else self._unusual(text, group, end)
                    ):
                        ids.astype(id_type(files.size)).tofile(of_ids)
                        lengths.astype("<i4").tofile(of_lengths)
                        uses += np.bincount(ids, minlength=files.size)
                        counts.update(docs=len(lengths), tokens=len(ids))
        yield Written(*paths, counts, uses[self.new_ids], findings)

    def _usual(self, encoder: PlainEncoder | WordEncoder, documents: list[_Document], end: Any) -> Iterator[Encoded]:
        """With an end after each document, and the start before each plain one."""
        texts, are_plain = zip(*documents, strict=True)
        ids, lengths = encoder.encode(list(texts))
        ids, lengths = np.insert(ids, lengths.cumsum(), end), lengths + 1
        starts = (lengths.cumsum() - lengths)[np.array(are_plain)]
        ids = np.insert(ids, starts.repeat(len(self.start)), np.tile(self.start, len(starts)).astype(ids.dtype))
        yield Encoded(ids, lengths + len(self.start) * np.array(are_plain))

    def _unusual(self, encoder: TextEncoder, documents: Iterable[_Document], end: Any) -> Iterator[Encoded]:
        """Likewise, a window at a time. A document's length comes with its end."""
        for text, is_plain in documents:
            length = 1
            for ids in chain([self.start] if is_plain else [], encoder.by_window(text)):
                length += len(ids)
                yield Encoded(np.array(ids, np.int32), np.empty(0, np.int64))
            yield Encoded(np.array([end], np.int32), np.array([length]))

    def _texts(
        self, encoder: TextEncoder, documents: Iterable[str], counts: Counter[str], findings: Findings
    ) -> Iterator[_Document]:
        normalize, template = make_normalizer(self.normalizer), ChatTemplate(encoder)
        end = encoder.files.token(_required_id(encoder.files, "eos_token"))
        for document in documents:
            if isinstance(document, Chat):
                place = place_of(document)
                if (conversation := document.conversation.without_untaught()) is not document.conversation:
                    findings.add("end before a reply that is not to be taught, since there is no loss mask", place)
                    if not conversation.turns:
                        counts["chats_not_taught"] += 1
                        continue
                try:
                    served = template.serve(conversation.map_text(normalize))
                    text = served.whole()
                except UnfitError as error:
                    counts["chats_as_plain_text"] += 1
                    findings.add(f"were tokenized without roles, since {error}", place)
                else:
                    counts["chats_in_template"] += 1
                    for note in sorted(served.notes):
                        findings.add(f"were changed: {note}", place)
                    # Every document is given an end.
                    yield encoder.without_last(text, end), False
                    continue
            yield encoder.as_text(normalize(document)), True


def _is_usual(text: str) -> bool:
    return len(text) <= LONG_CHARS and not isinstance(text, Escaped)


def tokenize_corpus(
    tokenizer: Path,
    new_ids: Sequence[int],
    own: Mapping[str, Text],
    reference: Mapping[str, Text],
    settings: TokenizeSettings,
    workers: Workers,
    name: str,
    folder: Path,
) -> None:
    """`own` and `reference` are by the prefix of their files. A call with the same job `name` resumes this one."""
    files = (bpe := _opened(tokenizer)).files
    end, start = _required_id(files, "eos_token"), _start_of_documents(files, settings)
    by_words = encodes_words_alone(bpe, [text for each in own.values() for text in each.corpus.train_sample(100_000)])
    writer = Writer(tokenizer.resolve(), np.array(new_ids, np.int64), start, by_words)
    texts = {**own, **reference}
    as_filed = sharding.signature_of(text.source for text in texts.values())
    with collected_warnings() as warnings, workers.job(f"{name}-{as_filed}") as job:
        try:
            splits = _splits(job, writer, texts, settings)
        except WordsDependOnContextError:
            log.info("this tokenizer's ids depend on more than the word, so every document is encoded whole")
            splits = _splits(job, replace(writer, by_words=False), texts, settings)
        for split, found in splits.items():
            write_indexed(folder / split, found.parts, id_type(files.size))
        tokens = zip(new_ids, np.sum([splits[split].new_token_counts for split in own], axis=0).tolist(), strict=True)
        counts = [{"id": i, "token": bpe.bytes_of(i).decode(errors="backslashreplace"), "count": n} for i, n in tokens]
        write_json(folder / TOKEN_COUNTS, counts)
        report = {
            "format_version": FORMAT_VERSION,
            "vocab_size": files.size,
            "id_type": id_type(files.size).name,
            "start_of_document_ids": start,
            "end_of_document_id": end,
            "splits": {
                split: dict(found.counts) | {"dropped": dict(+found.dropped)} for split, found in splits.items()
            },
            "new_tokens": _of_new_tokens(counts),
        }
        for split, found in splits.items():
            for sentence in found.chats.sentences(found.counts["docs"] + found.counts["chats_not_taught"]):
                warn(f"{split}: {sentence}")
    write_json(folder / TOKENIZED_REPORT, report | {"warnings": warnings})


def _start_of_documents(files: TokenizerFiles, settings: TokenizeSettings) -> list[int]:
    if settings.add_bos:
        return files.added_before_text or [_required_id(files, "bos_token")]
    return files.added_before_text if settings.add_bos is None else []


def _required_id(files: TokenizerFiles, role: str) -> int:
    if (token_id := files.special_id(role)) is None:
        raise UserError(f"the base has no {role} to mark documents with. Set one in its tokenizer_config.json.")
    return token_id


@dataclass
class _Split:
    new_token_counts: np.ndarray
    parts: list[tuple[Path, Path]] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    dropped: Counter[str] = field(default_factory=Counter)
    chats: Findings = field(default_factory=Findings)

    def add(self, shards: Iterable[Written]) -> None:
        for written in shards:
            self.parts.append((written.ids, written.lengths))
            self.counts += written.counts
            self.chats.update(written.chats)
            self.new_token_counts += written.new_token_counts


def _splits(job: ShardJob, writer: Writer, texts: dict[str, Text], settings: TokenizeSettings) -> dict[str, _Split]:
    names = sorted([*texts, HELDOUT], key=lambda name: (name.startswith(REFERENCE), name == HELDOUT))
    splits = {name: _Split(np.zeros(len(writer.new_ids), np.int64)) for name in names}
    for split, text in texts.items():
        (folder := job.folder / split).mkdir(exist_ok=True)
        own_job, work = ShardJob(text.corpus.workers, folder), replace(writer, normalizer=text.cleaning.normalizer)
        label, prefix = Path(text.source.label).name, "words" if writer.by_words else "whole"
        scanner = Scanner(own_job, sharding.even_shards(text.source, sharding.SHARD_BYTES), label, text.cleaning, [])
        selection, heldout = _select(scanner, text.source, settings), list(text.corpus.heldout())
        clean = text.cleaning.cleaner()
        unseen = (document for each in texts.values() for document in each.corpus.heldout())  # Of any source.
        selection.drop(selection.among([document_hash(each, clean(each)[1]) for each in unseen]), "held_out")
        tasks: dict[str, Any] = {
            f"{prefix}-{shard}": SourcePart(scanner.shards[shard], text.cleaning, bits)
            for shard, bits in selection.chosen().items()
        }
        splits[split].add(own_job.map(f"tokenizing {label}", work, tasks, _COST_TO_READING * selection.chars()))
        splits[split].dropped += selection.tally.dropped
        if not split.startswith(REFERENCE):
            splits[HELDOUT].add(work(heldout, folder / HELDOUT))
    return splits


def _select(scanner: Scanner, source: CorpusSettings, settings: TokenizeSettings) -> Selection:
    if not settings.whole_corpus:
        return draw_sample(scanner, source).selection
    selection = Selection(scanner.job, scanner.scan(range(len(scanner.shards))))
    selection.tally.settle()
    return selection


def _of_new_tokens(counts: list[dict[str, Any]]) -> dict[str, Any]:
    rare = [each for each in counts if each["count"] < RARE_BELOW]
    unused = sum(not each["count"] for each in rare)
    if rare:
        warn(
            f"{len(rare):,} of {len(counts):,} new tokens occur fewer than {RARE_BELOW} times in the training text, "
            f"and {unused:,} of those never occur. That is too rare to learn them well. Give more text, or lower "
            f"extension_size. {TOKEN_COUNTS} has each token's count."
        )
    median = float(np.median([each["count"] for each in counts])) if counts else None
    return {
        "count": len(counts),
        "median_occurrences": median,
        "rare_below": RARE_BELOW,
        "rare": len(rare),
        "unused": unused,
    }


@lru_cache(maxsize=1)
def _opened(tokenizer: Path) -> Bpe:
    """Once for all the shards of a worker. A stored tokenizer never changes."""
    return Bpe(read_folder(str(tokenizer), False))
