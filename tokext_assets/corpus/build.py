"""The corpus stage: a source in, a folder of distinct training and held-out documents out."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokext_assets.config.languages import Language
from tokext_assets.config.sources import CorpusSettings
from tokext_assets.corpus import shards as sharding
from tokext_assets.corpus.chat import dialogue_text
from tokext_assets.corpus.cleaning import Cleaning
from tokext_assets.corpus.diagnosis import script_share
from tokext_assets.corpus.documents import batches
from tokext_assets.corpus.parts import MESSAGES, RAW, TEXT, SourcePart, StoredPart, write_tables
from tokext_assets.corpus.sampling import draw_sample, notice_of
from tokext_assets.corpus.scanning import Scan, Scanner
from tokext_assets.corpus.selection import Selection
from tokext_assets.corpus.stored import CHOSEN, FORMAT_VERSION, HELDOUT, REPORT, SOURCES, Corpus, part_name
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.files import link_or_copy, write_json
from tokext_assets.utils.notices import collected_warnings, log, warn
from tokext_assets.utils.workers import Workers

COPIED_BYTES = 200_000_000
"""A source with more text than this is read in place, unless only a small share of it is kept."""
SMALL_SHARE = 0.1
STORED_SAMPLE_CHARS, STORED_SAMPLE_SHARDS = 12_000_000, 24
"""Of a source that is read in place. It serves all that needs only a sample, short of a long training."""


@dataclass(frozen=True)
class _Extract:
    """What to take from one shard. The masks have one entry for each of its documents."""

    scan: Scan
    shard: sharding.Shard
    stored: np.ndarray
    heldout: np.ndarray


def build_corpus(
    settings: CorpusSettings,
    folder: Path,
    cleaning: Cleaning = Cleaning(),  # noqa: B008 (it is frozen)
    language: Language | None = None,
    workers: Workers = Workers(),  # noqa: B008
    name: str = "corpus",
    *,
    hold_out: bool = True,
    batch_size: int = 1000,
    enough_chars: int | None = None,
    copied_bytes: int | None = None,
) -> Corpus:
    """`name` is that of the job: a build with the same one resumes this one."""
    folder.mkdir(parents=True, exist_ok=True)
    if settings.sources:
        options: Any = {"hold_out": hold_out, "enough_chars": enough_chars, "copied_bytes": copied_bytes}
        reports = [
            build_corpus(own, folder / SOURCES / key, cleaning, language, workers, f"{name}-{key}", **options).report
            for key, (own, _) in settings.by_source().items()
        ]
        write_json(folder / REPORT, _of_all_sources(settings, reports))
        return Corpus(folder, settings, workers)
    with collected_warnings() as warnings, workers.job(f"{name}-{sharding.signature_of([settings])}") as job:
        shards = sharding.even_shards(settings, sharding.SHARD_BYTES)
        size = sum(shard.size for shard in shards)
        copies = keeps_copy(settings, size, limit=copied_bytes)
        columns = [TEXT, MESSAGES, *([RAW] if hold_out else [])]
        scanner = Scanner(job, shards, Path(settings.label).name, cleaning, columns if copies else [], batch_size)
        sample = draw_sample(scanner, settings, enough_chars)
        selection, kept = sample.selection, len(sample.selection)
        heldout = selection.highest(
            min(settings.heldout_docs, max(1, int(kept * settings.heldout_fraction))) if hold_out else 0
        )
        selection.kept &= ~heldout
        _require_text(settings, selection, kept)
        if notice := notice_of(settings, sample.report, kept):
            log.info("%s", notice) if enough_chars else warn(notice)
        chars = selection.chars()
        copies = keeps_copy(settings, size, chars, copied_bytes)
        stored = selection.kept if copies else _stored_sample(selection, chars)
        report = {
            "format_version": FORMAT_VERSION,
            "source": settings.label,
            "normalizer": cleaning.normalizer,
            "rows_read": selection.tally.rows,
            "dropped": dict(+selection.tally.dropped),
            "retyped_rows": selection.tally.retyped,
            "reached_samples": kept == settings.samples,
            **sample.report,
            "train_docs": len(selection),
            "train_chars": chars,
            "has_chats": any(scan.has_chats for scan in selection.scans),
            **_extract(scanner, selection, stored, heldout, columns, folder),
            "in_place": None if copies else {"shard_bytes": sharding.SHARD_BYTES, "cleaning": asdict(cleaning)},
        }
        if not copies:
            chosen: dict[str, Any] = {str(number): bits for number, bits in selection.chosen().items()}
            np.savez(folder / CHOSEN, **chosen)
        write_json(folder / REPORT, report)
        share = None
        if language:
            corpus = Corpus(folder, settings)
            texts, chats = corpus.train_sample(100_000), list(map(dialogue_text, corpus.chats(100_000, 2000)))
            share = script_share(chats if 2 * len(chats) > len(texts) else texts, language, settings)
    write_json(folder / REPORT, report | {"script_share": share, "warnings": warnings})
    return Corpus(folder, settings, workers)


def _of_all_sources(settings: CorpusSettings, reports: list[dict[str, Any]]) -> dict[str, Any]:
    counted = ("rows_read", "train_docs", "train_chars", "heldout_docs", "heldout_chars")
    return {
        "format_version": FORMAT_VERSION,
        "source": settings.label,
        "sources": {name: share for name, (_, share) in settings.by_source().items()},
        **{key: sum(report[key] for report in reports) for key in counted},
        "dropped": dict(sum((Counter(report["dropped"]) for report in reports), Counter[str]())),
        "warnings": [warning for report in reports for warning in report["warnings"]],
    }


def _require_text(settings: CorpusSettings, selection: Selection, kept: int) -> None:
    if not len(selection):
        problem, tally = "holds one document, and one must be held out" if kept else "holds no text", selection.tally
        raise UserError(
            f"{settings.label} {problem} ({tally.rows:,} rows read, dropped: {dict(+tally.dropped) or 'none'}). "
            "Check the source and text_field. A field inside a record is named with a dot, as in translation.hi."
        )


def _stored_sample(selection: Selection, chars: int) -> np.ndarray:
    """Evenly spaced documents, of evenly spaced shards."""
    sample = np.zeros_like(selection.kept)
    masks = [
        pair for pair in zip(selection.by_scan(selection.kept), selection.by_scan(sample), strict=True) if pair[0].any()
    ]
    masks = masks[:: max(1, len(masks) // STORED_SAMPLE_SHARDS)]
    available = chars * sum(np.count_nonzero(kept) for kept, _ in masks) // len(selection)
    for kept, own in masks:
        own[np.flatnonzero(kept)[:: max(1, available // STORED_SAMPLE_CHARS)]] = True
    return sample


def _extract(
    scanner: Scanner, selection: Selection, stored: np.ndarray, heldout: np.ndarray, columns: list[str], folder: Path
) -> dict[str, int]:
    """Writes the training parts and the held-out text, and returns their counts."""
    masks = zip(selection.scans, selection.by_scan(stored), selection.by_scan(heldout), strict=True)
    wanted = [_Extract(scan, scanner.shards[scan.number], a, b) for scan, a, b in masks if a.any() or b.any()]
    size = sum(each.shard.size for each in wanted if not each.scan.copy)
    tasks = {f"part-{each.scan.number}": each for each in wanted}
    parts, raw = 0, list[tuple[int, str, int]]()
    for path, own in scanner.job.map("splitting", partial(_split, scanner.cleaning, columns), tasks, size):
        if path:
            link_or_copy(path, folder / part_name(parts))
            parts += 1
        raw += own
    texts = (text for _, text, _ in sorted(raw, reverse=True))
    write_tables(folder / HELDOUT, [TEXT], (pa.table({TEXT: batch}) for batch in batches(texts)))
    return {"stored_parts": parts, "heldout_docs": len(raw), "heldout_chars": sum(chars for _, _, chars in raw)}


def _split(
    cleaning: Cleaning, columns: list[str], task: _Extract, stem: Path
) -> Iterator[tuple[Path | None, list[tuple[int, str, int]]]]:
    """The file of the documents to store, and each held-out one with its hash and its length."""
    scan, present, raw, lengths = task.scan, task.stored | task.heldout, list[str](), list[int]()
    if scan.copy and RAW not in columns and task.stored.all():
        yield scan.copy, []
        return
    part: Any = SourcePart(task.shard, cleaning, np.packbits(present))
    if scan.copy:
        part, present = StoredPart(scan.copy, scan.docs), np.ones_like(present)

    def tables() -> Iterator[pa.Table]:
        stored, heldout, start = task.stored[present], task.heldout[present], 0
        for table in part.tables(columns):
            span = slice(start, start := start + len(table))
            if len(aside := table.filter(heldout[span])):
                # A chat is held out as its JSON, which is read back as a chat.
                raw.extend(pc.coalesce(aside[MESSAGES], aside[RAW], aside[TEXT]).to_pylist())
                lengths.extend(pc.utf8_length(pc.coalesce(aside[RAW], aside[TEXT])).to_pylist())
            yield table.filter(stored[span])

    write_tables(path := stem.with_suffix(".parquet"), [TEXT, MESSAGES], tables())
    yield (
        path if task.stored.any() else None,
        list(zip(scan.hashes()[task.heldout].tolist(), raw, lengths, strict=True)),
    )


def keeps_copy(settings: CorpusSettings, size: int, kept_size: float = math.inf, limit: int | None = None) -> bool:
    """`size` is that of the source's text, and `kept_size` that of the documents that are kept of it."""
    if not settings.path:
        return True
    if settings.keep_copy is not None:
        return settings.keep_copy
    return size <= (limit or COPIED_BYTES) or kept_size <= SMALL_SHARE * size
