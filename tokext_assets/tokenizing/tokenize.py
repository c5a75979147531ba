"""Tokenizes a corpus shard by shard.

The text is read from the source again, since a model must train on what it will meet: cleaning, which removes links and
indentation, only decides which documents are equal.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from tokext_assets.config.sources import CorpusSettings
from tokext_assets.config.tokenizing import TokenizeSettings
from tokext_assets.corpus import shards as sharding
from tokext_assets.corpus.chat import Chat
from tokext_assets.corpus.cleaning import Cleaning, content_hash, make_normalizer
from tokext_assets.corpus.documents import batches
from tokext_assets.corpus.parts import SourcePart
from tokext_assets.corpus.sampling import draw_sample
from tokext_assets.corpus.scanning import Scanner
from tokext_assets.corpus.selection import Selection
from tokext_assets.corpus.stored import Corpus
from tokext_assets.errors import UserError
from tokext_assets.files import replacing, write_json
from tokext_assets.formats.bpe import Bpe
from tokext_assets.formats.chat import is_chat_model, rendered_if_allowed
from tokext_assets.formats.huggingface import TokenizerFiles, read_folder
from tokext_assets.formats.models import TOKENIZED_REPORT
from tokext_assets.notices import collected_warnings, log, progress, warn
from tokext_assets.tokenizing.encoders import PlainEncoder, WordEncoder, WordsDependOnContextError, encodes_words_alone
from tokext_assets.tokenizing.indexed import id_type, write_indexed
from tokext_assets.workers import Job, Workers

FORMAT_VERSION = 1
TOKEN_COUNTS = "new_token_counts.json"
TRAIN, HELDOUT, REFERENCE = "train", "heldout", "reference"
RARE_BELOW = 100
"""Occurrences. A rule of thumb: a row that is seen less often stays close to how it was initialised."""
_BATCH_DOCS, _BATCH_CHARS = 4000, 500_000
_COST_TO_READING = 10
"""About how much slower tokenizing is than reading, so that it takes more processes sooner."""


@dataclass(frozen=True)
class Text:
    corpus: Corpus
    source: CorpusSettings
    cleaning: Cleaning


@dataclass(frozen=True)
class Written:
    """One shard's ids."""

    ids: Path
    lengths: Path
    counts: Counter[str]
    new_token_counts: np.ndarray


@dataclass(frozen=True)
class Writer:
    tokenizer: Path
    new_ids: np.ndarray
    add_bos: bool
    by_words: bool
    normalizer: str = "none"

    def __call__(self, part: SourcePart | list[str], stem: Path) -> Iterator[Written]:
        files, counts = (bpe := _opened(self.tokenizer)).files, Counter[str]()
        encoder, uses = (WordEncoder if self.by_words else PlainEncoder)(bpe), np.zeros(files.size, np.int64)
        documents = progress(
            "tokenizing", " docs", items=part.raw_documents() if isinstance(part, SourcePart) else part
        )
        paths = stem.with_suffix(".ids"), stem.with_suffix(".lengths")
        with replacing(paths[0]) as a, replacing(paths[1]) as b, a.open("wb") as of_ids, b.open("wb") as of_lengths:
            for batch in batches(self._texts(files, documents, counts), _BATCH_DOCS, _BATCH_CHARS):
                ids, lengths = self._marked(files, *encoder.encode(batch))
                ids.astype(id_type(files.size)).tofile(of_ids)
                lengths.astype("<i4").tofile(of_lengths)
                uses += np.bincount(ids, minlength=files.size)
                counts.update(docs=len(batch), tokens=len(ids))
        yield Written(*paths, counts, uses[self.new_ids])

    def _marked(self, files: TokenizerFiles, ids: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """With an end after each document and, if asked, a BOS before each that its template gave none."""
        bos, eos = (files.special_id(role) or 0 for role in ("bos_token", "eos_token"))
        ids, lengths = np.insert(ids, lengths.cumsum(), eos), lengths + 1
        starts = lengths.cumsum() - lengths
        lacks = (ids[starts] != bos) & self.add_bos
        return np.insert(ids, starts[lacks], bos), lengths + lacks

    def _texts(self, files: TokenizerFiles, documents: Iterable[str], counts: Counter[str]) -> Iterator[str]:
        normalize, has_template = make_normalizer(self.normalizer), is_chat_model(files)
        for document in documents:
            if isinstance(document, Chat):
                kind = "chats_as_plain_text"
                if text := has_template and rendered_if_allowed(files, document.turns):
                    document, kind = text, "chats_in_template"
                counts[kind] += 1
            yield normalize(document)


def tokenize_corpus(
    tokenizer: Path,
    new_ids: Sequence[int],
    own: Sequence[Text],
    reference: Text,
    settings: TokenizeSettings,
    workers: Workers,
    name: str,
    folder: Path,
) -> None:
    """`name` is that of the job: a call with the same one resumes this one."""
    files = (bpe := _opened(tokenizer)).files
    require_special_tokens(files, settings)
    by_words = encodes_words_alone(bpe, [text for each in own for text in each.corpus.train_sample(100_000)])
    writer = Writer(tokenizer.resolve(), np.array(new_ids, np.int64), settings.add_bos, by_words)
    with collected_warnings() as warnings, workers.job(name) as job:
        texts = {TRAIN: own, REFERENCE: [reference]}
        try:
            splits = _splits(job, writer, texts, settings)
        except WordsDependOnContextError:
            log.info("this tokenizer's ids depend on more than the word, so every document is encoded whole")
            splits = _splits(job, replace(writer, by_words=False), texts, settings)
        for split, found in splits.items():
            write_indexed(folder / split, found.parts, id_type(files.size))
        tokens = zip(new_ids, splits[TRAIN].new_token_counts.tolist(), strict=True)
        counts = [{"id": i, "token": bpe.bytes_of(i).decode(errors="backslashreplace"), "count": n} for i, n in tokens]
        write_json(folder / TOKEN_COUNTS, counts)
        report = {
            "format_version": FORMAT_VERSION,
            "vocab_size": files.size,
            "id_type": id_type(files.size).name,
            "end_of_document_id": files.special_id("eos_token"),
            "splits": {
                split: dict(found.counts) | {"dropped": dict(+found.dropped)} for split, found in splits.items()
            },
            "new_tokens": _of_new_tokens(counts),
        }
        if plain := splits[TRAIN].counts["chats_as_plain_text"]:
            warn(f"{plain:,} chat rows were tokenized without roles: the chat template is missing, or refuses them.")
    write_json(folder / TOKENIZED_REPORT, report | {"warnings": warnings})


def require_special_tokens(files: TokenizerFiles, settings: TokenizeSettings) -> None:
    for role in ("eos_token", *["bos_token"] * settings.add_bos):
        if files.special_id(role) is None:
            raise UserError(f"the base has no {role} to mark documents with. Set one in its tokenizer_config.json.")


@dataclass
class _Split:
    new_token_counts: np.ndarray
    parts: list[tuple[Path, Path]] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    dropped: Counter[str] = field(default_factory=Counter)

    def add(self, shards: Iterable[Written]) -> None:
        for written in shards:
            self.parts.append((written.ids, written.lengths))
            self.counts += written.counts
            self.new_token_counts += written.new_token_counts


def _splits(
    job: Job, writer: Writer, texts: dict[str, Sequence[Text]], settings: TokenizeSettings
) -> dict[str, _Split]:
    splits = {name: _Split(np.zeros(len(writer.new_ids), np.int64)) for name in (TRAIN, HELDOUT, REFERENCE)}
    for split, number, text in ((split, *each) for split, own in texts.items() for each in enumerate(own)):
        (folder := job.folder / f"{split}-{number}").mkdir(exist_ok=True)
        own_job, work = Job(text.corpus.workers.settings, folder), replace(writer, normalizer=text.cleaning.normalizer)
        label, prefix = Path(text.source.label).name, "words" if writer.by_words else "whole"
        scanner = Scanner(own_job, sharding.even_shards(text.source, sharding.SHARD_BYTES), label, text.cleaning, [])
        selection, heldout = _select(scanner, text.source, settings), list(text.corpus.heldout())
        clean = text.cleaning.cleaner()
        selection.drop(selection.among([content_hash(clean(document)[1]) for document in heldout]), "held_out")
        tasks: dict[str, Any] = {
            f"{prefix}-{shard}": SourcePart(scanner.shards[shard], text.cleaning, bits)
            for shard, bits in selection.chosen().items()
        }
        splits[split].add(own_job.map(f"tokenizing {label}", work, tasks, _COST_TO_READING * selection.chars()))
        splits[split].dropped += selection.tally.dropped
        if split == TRAIN:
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
