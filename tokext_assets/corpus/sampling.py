"""How much of a source is read, and which of its distinct documents make up `samples`."""

from dataclasses import dataclass
from itertools import count
from operator import attrgetter
from typing import Any

import numpy as np

from tokext_assets.config.sources import CorpusSettings
from tokext_assets.corpus.scanning import Amount, Scan, Scanner
from tokext_assets.corpus.selection import Selection

LEAST_CHARS_OF_FILES, LEAST_CHARS_OF_A_STREAM = 1_000_000_000, 50_000_000
"""A smaller source is read whole, however few documents are wanted. A stream must be downloaded, so it gets less."""
LEAST_SHARDS, MOST_STREAMS = 16, 64
CHARS_PER_STREAM = 1_000_000
"""Opening one more stream downloads at least a block of it."""
_ROOM_FOR_DUPLICATES = 1.1


@dataclass(frozen=True)
class Sample:
    selection: Selection
    report: dict[str, Any]


def draw_sample(scanner: Scanner, settings: CorpusSettings, enough_chars: int | None = None) -> Sample:
    """With `enough_chars`, the caller uses only that much, so a stream is read no further."""
    shards, wanted = scanner.shards, settings.samples
    amount = Amount(wanted, 0)
    if settings.diversify:
        least = LEAST_CHARS_OF_FILES if settings.path else LEAST_CHARS_OF_A_STREAM
        amount = Amount(int(wanted * _ROOM_FOR_DUPLICATES), least)
    if enough_chars and not settings.path:
        amount, wanted = Amount(0, enough_chars), 0
    order = np.random.default_rng(0).permutation(len(shards)) if settings.diversify else np.arange(len(shards))
    scans: dict[int, Scan] = {}
    for doublings in count():
        _read(scanner, settings, order.tolist(), amount * 2**doublings, scans)
        selection = Selection(scanner.job, sorted(scans.values(), key=attrgetter("number")))
        whole = [scan.number for scan in scans.values() if scan.is_whole]
        if len(selection) >= wanted or len(whole) == len(shards):
            break
    selection.tally.settle()
    distinct = len(selection)
    taken = selection.highest(settings.samples) if settings.diversify else selection.first(settings.samples)
    selection.drop(~taken, "beyond_samples")
    share = 1.0 if len(whole) == len(shards) else None
    if not share and settings.path and len(whole) == len(scans):
        share = round(sum(shards[number].size for number in whole) / sum(shard.size for shard in shards), 6)
    report = {"shards": len(shards), "shards_read": len(scans), "share_read": share, "distinct_docs": distinct}
    return Sample(selection, report)


def notice_of(settings: CorpusSettings, report: dict[str, Any], kept: int) -> str | None:
    if report["share_read"] == 1 and kept == report["distinct_docs"]:
        return None
    read = f"the beginnings of {report['shards_read']:,} of its {report['shards']:,} shards were read"
    if share := report["share_read"]:
        read = f"{share:.1%} of it was read".replace(".0%", "%")
    how = "a random sample" if settings.diversify else "the first"
    return f"{settings.label}: {read}, and {how} of {kept:,} documents was kept (samples={settings.samples:,})."


def _read(scanner: Scanner, settings: CorpusSettings, order: list[int], amount: Amount, scans: dict[int, Scan]) -> None:
    """Adds to `scans` until they hold `amount`. It goes in rounds that follow from the data, never from the workers."""
    if not settings.diversify:
        width, most = 1, amount
    elif settings.path:
        width, most = LEAST_SHARDS, None
    else:  # A stream cannot be entered in its middle, so each of many gives its beginning.
        width = min(len(order), MOST_STREAMS, max(1, amount.chars // CHARS_PER_STREAM))
        most = amount * (1 / width)
    while True:
        pending = [number for number in order[:width] if not (number in scans and _suffices(scans[number], most))]
        scans |= {scan.number: scan for scan in scanner.scan(pending, most)}
        docs, chars = (max(1, sum(getattr(scan, key) for scan in scans.values())) for key in ("docs", "chars"))
        if (short := max(amount.docs / docs, amount.chars / chars)) <= 1:
            return
        if width < len(order):
            width = int(np.ceil(width * min(short, 4)))
        elif most and not all(scan.is_whole for scan in scans.values()):  # Some shards were short.
            most *= 2
        else:
            return


def _suffices(scan: Scan, most: Amount | None) -> bool:
    return scan.is_whole or bool(most and scan.docs >= most.docs and scan.chars >= most.chars)
