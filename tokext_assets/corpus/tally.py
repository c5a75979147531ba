"""An account of every row that was read, so that nothing is dropped unseen."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from tokext_assets.utils.errors import UserError
from tokext_assets.utils.notices import warn

UNPARSABLE_SHARE = 0.01
UNPARSABLE_ALWAYS_ALLOWED = 3
PLACES_NAMED, CAUSES_NAMED = 5, 8


@dataclass
class Findings:
    """What was found in rows, counted by cause, with a row of each."""

    counts: Counter[str] = field(default_factory=Counter)
    firsts: dict[str, str] = field(default_factory=dict)

    def add(self, cause: str, place: str, count: int = 1) -> None:
        self.counts[cause] += count
        self.firsts.setdefault(cause, place)

    def update(self, other: "Findings") -> None:
        for cause, count in other.counts.items():
            self.add(cause, other.firsts[cause], count)

    def sentences(self, total: int) -> list[str]:
        found = self.counts.most_common()
        named = [f"{n:,} of {total:,} rows {cause}. One is {self.firsts[cause]}." for cause, n in found[:CAUSES_NAMED]]
        others = sum(count for _, count in found[CAUSES_NAMED:])
        return [*named, f"{others:,} more rows have other such faults."] if others else named


@dataclass
class Tally:
    rows: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    unparsable_at: list[object] = field(default_factory=list)
    """Each is put into words only when it is shown."""
    chats: Findings = field(default_factory=Findings)
    retyped: int = 0
    """Documents that were turned into the form that people type."""

    @classmethod
    def total(cls, tallies: Iterable["Tally"]) -> "Tally":
        total = cls()
        for tally in tallies:
            total.rows += tally.rows
            total.dropped += tally.dropped
            total.chats.update(tally.chats)
            total.retyped += tally.retyped
            total.unparsable_at = (total.unparsable_at + tally.unparsable_at)[:PLACES_NAMED]
        return total

    def drop_row(self, reason: str) -> None:
        self.rows += 1
        self.dropped[reason] += 1

    def unparsable(self, place: object) -> None:
        self.drop_row("unparsable")
        if len(self.unparsable_at) < PLACES_NAMED:
            self.unparsable_at.append(place)

    def settle(self) -> None:
        """Warns of rows that should have held text, and refuses input that is mostly or largely broken."""
        count = self.dropped["unparsable"]
        found = f"{count:,} of {self.rows:,} rows could not be parsed, first {'; '.join(map(str, self.unparsable_at))}"
        if count and (count == self.rows or count > max(UNPARSABLE_ALWAYS_ALLOWED, UNPARSABLE_SHARE * self.rows)):
            raise UserError(
                f"{found}. Repair them, save the file as UTF-8, or set `format` if the file is not what its name says."
            )
        if count:
            warn(f"{found}. They were skipped.")
        if self.dropped["not_text"]:
            warn(f"{self.dropped['not_text']:,} of {self.rows:,} rows hold no string in the text column; skipped.")
        if self.retyped:
            warn(
                f"{self.retyped:,} of {self.rows:,} rows are in decomposed Unicode or in presentation forms, and were "
                "read as people type them."
            )
        for sentence in (sentences := self.chats.sentences(self.rows)):
            if self.dropped["bad_conversation"] == self.rows - self.dropped["blank"]:
                raise UserError(f"no row is a conversation. {' '.join(sentences)} Repair them, or set text_field.")
            warn(sentence)
