"""A frame's panel of text, as HTML for the page and as a caption for a saved picture."""

import re
import textwrap
from dataclasses import dataclass
from html import escape

from .style import ALARM, GRADIENT, MUTED, cell, coloured, literal, printable, row
from .working import Rows, Working

_COLUMNS, _LINE_HEIGHT = 84, 22  # of a caption, in characters and in points


@dataclass
class Panel:
    title: str
    summary: str
    workings: list[Working]
    warning: str = ""

    def html(self) -> str:
        parts = [f"<h1>{_text(self.title)}</h1>"]
        if self.warning:
            parts.append(f'<p class="warning">{_text(self.warning)}</p>')
        if self.summary:
            parts.append(f"<p>{_text(self.summary)}</p>")
        for working in self.workings:
            options = "".join(f"<option>{_text(name)}</option>" for name in working.entries)
            choice = f'<select aria-label="Entry">{options}</select>' if len(working.entries) > 1 else ""
            lists = "".join(_list(rows, hidden=i > 0) for i, rows in enumerate(working.entries.values()))
            parts.append(f"<section>{choice}<h2>{_text(working.formula)}</h2>{lists}</section>")
        return "".join(parts)

    def lines(self) -> list[tuple[str, str]]:
        """Each line's text and colour, with the first entry of each working."""
        texts = [(self.title, "black"), (self.warning, ALARM), (self.summary, MUTED)]
        for working in self.workings:
            texts.append((working.formula, GRADIENT))
            for name, rows in [*working.entries.items()][:1]:
                if len(working.entries) > 1:
                    texts.append((f"    for {name}:", MUTED))
                texts += [(f"    {label}: {text}", "black") for label, text in rows]
        return [
            (line, colour)
            for text, colour in texts
            for line in textwrap.wrap(printable(text), _COLUMNS, subsequent_indent=" " * 8)
        ]


def captions(panels: list[Panel]) -> list[str]:
    """Each panel as a table's rows. All take the same room, so that Graphviz gives the frames one layout."""
    pages = [panel.lines() for panel in panels]
    width, length = 20 + max(_width(text) for page in pages for text, _ in page), max(map(len, pages))

    def line(markup: str) -> str:
        return row(cell(markup, align="left", width=width, height=_LINE_HEIGHT))

    return [
        "".join(line(coloured(literal(text), colour)) for text, colour in page)
        + line("") * (length - len(page))
        for page in pages
    ]


def _width(text: str) -> int:
    """In points, and generous."""
    return sum(8 if c.isascii() and not c.isupper() else 15 for c in text)


def _text(text: str) -> str:
    return escape(printable(text))


def _list(rows: Rows, hidden: bool) -> str:
    def unbroken(text: str) -> str:  # a line may break between two terms, but not within one
        return " ".join(f"<span>{_text(part)}</span>" for part in re.split(r"(?<=,)  | (?=\+ )", text))

    items = "".join(f"<dt>{label}</dt><dd>{unbroken(text)}</dd>" for label, text in rows)
    return f"<dl{' hidden' if hidden else ''}>{items}</dl>"
