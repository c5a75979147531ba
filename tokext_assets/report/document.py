"""The parts of a report. What it says is decided once, in these, and each renderer only draws them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tokext_assets.report.tables import Cells


@dataclass(frozen=True)
class Paragraph:
    text: str
    kind: Literal["lead", "text", "legend"] = "text"
    """A legend explains terms to a reader who has no manual at hand, so the terminal leaves it out."""


@dataclass(frozen=True)
class Bullets:
    lines: Sequence[str]
    name: str


@dataclass(frozen=True)
class Table:
    cells: Cells
    name: str
    title: str = ""


@dataclass(frozen=True)
class Reply:
    who: str
    grade: str
    is_good: bool
    text: str


@dataclass(frozen=True)
class Dialogues:
    """Prompts, each with the replies of several models."""

    rows: Sequence[tuple[str, Sequence[Reply]]]
    title: str


@dataclass(frozen=True)
class Charts:
    draw: Callable[[], dict[str, str]]
    """Their data URIs, by name. Drawing takes a second, and text has no use for them."""


@dataclass(frozen=True)
class Segmentation:
    pieces: dict[str, list[Any]]
    """By tokenizer: the pieces of one sentence, each with its number of tokens."""


Block = Paragraph | Bullets | Table | Dialogues | Charts | Segmentation


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
    is_private: bool = False
    """Whether it may hold a user's text or paths. A model card leaves it out."""

    @property
    def is_empty(self) -> bool:
        return all(isinstance(block, Paragraph) and block.kind == "legend" for block in self.blocks)


Document = Sequence[Section]
