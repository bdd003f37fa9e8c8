"""A frame's panel of text, as HTML for the page and as a caption for a saved picture."""

import re
import textwrap
from dataclasses import dataclass
from html import escape
from typing import Any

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
        parts += [f'<p class="warning">{_text(self.warning)}</p>'] * bool(self.warning)
        parts += [f"<p>{_text(self.summary)}</p>"] * bool(self.summary)
        for working in self.workings:
            options = "".join(f"<option>{_text(name)}</option>" for name in working.entries)
            choice = f'<select aria-label="Entry">{options}</select>' * (len(working.entries) > 1)
            lists = "".join(_list(rows, hidden=i > 0) for i, rows in enumerate(working.entries.values()))
            parts.append(f"<section>{choice}<h2>{_text(working.formula)}</h2>{lists}</section>")
        return "".join(parts)

    def lines(self) -> list[tuple[str, str]]:
        """Each line's text and colour, with the first entry of each working."""
        texts = [(self.title, "black"), (self.warning, ALARM), (self.summary, MUTED)]
        for working in self.workings:
            texts.append((working.formula, GRADIENT))
            for name, rows in [*working.entries.items()][:1]:
                texts += [(f"    for {name}:", MUTED)] * (len(working.entries) > 1)
                texts += [(f"    {label}: {text}", "black") for label, text in rows]
        return [
            (line, colour)
            for text, colour in texts
            for line in textwrap.wrap(printable(text), _COLUMNS, subsequent_indent=" " * 8)
        ]


def captions(panels: list[Panel]) -> list[str]:
    """Each panel as a table's rows. All take the same room, so that Graphviz gives the frames one layout."""
    pages = [panel.lines() for panel in panels]
    widths = (sum(8 if c.isascii() and not c.isupper() else 15 for c in t) for page in pages for t, _ in page)
    layout: dict[str, Any] = {"align": "left", "width": max(widths) + 20, "height": _LINE_HEIGHT}
    return [
        "".join(row(cell(coloured(literal(text), colour), **layout)) for text, colour in page)
        + row(cell(**layout)) * (max(map(len, pages)) - len(page))
        for page in pages
    ]


def _text(text: str) -> str:
    return escape(printable(text))


def _list(rows: Rows, hidden: bool) -> str:
    def unbroken(text: str) -> str:  # a line may break between two terms, but not within one
        return " ".join(f"<span>{_text(part)}</span>" for part in re.split(r"(?<=,)  | (?=\+ )", text))

    items = "".join(f"<dt>{label}</dt><dd>{unbroken(text)}</dd>" for label, text in rows)
    return f"<dl{' hidden' * hidden}>{items}</dl>"
