"""Draws a document: as text for a terminal, as Markdown for the UI and a card, and as one page of HTML."""

import json
import re
from collections.abc import Iterator

from jinja2 import Environment, PackageLoader, StrictUndefined

from tokext_assets.report.document import Block, Bullets, Charts, Dialogues, Document, Paragraph, Segmentation, Table
from tokext_assets.report.steps import segmentation
from tokext_assets.report.tables import fenced, table

_MARKUP = re.compile(r"[\\`*\[\]<>|#~&$!@]|(?<!\w)_|_(?!\w)|:(?=//)|(?<=www)\.")
_WORD_JOINER = "\u2060"


def as_text(document: Document) -> str:
    return "\n\n".join(text for section in document for block in section.blocks if (text := _text(block)))


def as_markdown(document: Document, with_charts: bool = True) -> str:
    parts = []
    for section in (section for section in document if not section.is_empty):
        blocks = [text for block in section.blocks for text in _markdown(block, with_charts) if text]
        parts += [f"### {_escaped(section.title)}"] if section.title and blocks else []
        parts += blocks
    return "\n\n".join(parts)


def as_html(document: Document, language: str) -> str:
    """It needs no network and runs no script."""
    environment = Environment(
        loader=PackageLoader("tokext_assets.report", "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    sections = [section for section in document if not section.is_empty]
    template = environment.get_template("report.html.jinja")
    return template.render(sections=sections, language=language, kind_of=lambda block: type(block).__name__)


def _text(block: Block) -> str:
    match block:
        case Paragraph(text, kind):
            return "" if kind == "legend" else text
        case Bullets(lines):
            return "\n".join(f"- {line}" for line in lines)
        case Table((headers, rows), _, title):
            return "\n\n".join(filter(None, (title, table(rows, headers))))
        case Dialogues(_, title):
            return "\n\n".join(filter(None, (title, _dialogues(block))))
    return ""


def _markdown(block: Block, with_charts: bool) -> Iterator[str]:
    match block:
        case Paragraph(text, kind):
            yield f"**{_escaped(text)}**" if kind == "lead" else _escaped(text)
        case Bullets(lines):
            yield "\n".join(f"- {_escaped(line)}" for line in lines)
        case Table((headers, rows), _, title):
            yield _escaped(title)
            yield table((list(map(_escaped, row)) for row in rows), list(map(_escaped, headers)), "github")
        case Dialogues(_, title):
            yield from (_escaped(title), fenced(_dialogues(block)))
        case Charts(draw) if with_charts:
            yield " ".join(f"![{_escaped(name)}]({uri})" for name, uri in draw().items())
        case Segmentation(pieces):
            yield fenced("\n".join(f"{name}: {segmentation(own)}" for name, own in pieces.items()))


def _dialogues(block: Dialogues) -> str:
    """Quoted as JSON, so that what a model wrote cannot steer a terminal."""
    said = (
        [("prompt", prompt), *((f"{reply.who} ({reply.grade})", reply.text) for reply in replies)]
        for prompt, replies in block.rows
    )
    return "\n\n".join(
        "\n".join(f"  {label}: {json.dumps(text, ensure_ascii=False)}" for label, text in each) for each in said
    )


def _escaped(text: str) -> str:
    """A backslash does not keep an address from becoming a link, so one is broken invisibly."""
    return _MARKUP.sub(lambda found: (_WORD_JOINER if found[0] in ":.@" else "\\") + found[0], " ".join(text.split()))
