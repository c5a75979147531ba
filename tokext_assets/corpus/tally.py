"""An account of every row that was read, so that nothing is dropped unseen."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from tokext_assets.corpus.chat import UNREAD_PARTS
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.notices import warn

UNPARSABLE_SHARE = 0.01
UNPARSABLE_ALWAYS_ALLOWED = 3
PLACES_NAMED = 5


@dataclass
class Tally:
    rows: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    unparsable_at: list[object] = field(default_factory=list)
    """Each is put into words only when it is shown."""
    partial_chats: int = 0
    retyped: int = 0
    """Documents that were turned into the form that people type."""

    @classmethod
    def total(cls, tallies: Iterable["Tally"]) -> "Tally":
        total = cls()
        for tally in tallies:
            total.rows += tally.rows
            total.dropped += tally.dropped
            total.partial_chats += tally.partial_chats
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
        if self.partial_chats:
            warn(
                f"{self.partial_chats:,} of {self.rows:,} rows are chats with {UNREAD_PARTS}, which tokext does not "
                "read. The rest of each is used as plain text, without the chat template."
            )
