"""Colours, numbers and text, in the markup of Graphviz's HTML-like labels."""

import html
import math
from typing import Any

import graphviz
import numpy as np

MAX_DIGITS = 12

Index = tuple[int | np.intp, ...]

# Blue against orange, and fills that differ in lightness too, survive colour blindness.
FILLS = {"data": "#e2e2e2", "parameter": "#a9d3f5", "intermediate": "#fff2c2", "loss": "#5cc4a0"}
VALUE, GRADIENT, ALARM = "#0b5394", "#b84e00", "#8f0a50"
INK, MUTED, FAINT = "#000000", "#5f5f5f", "#d4d4d4"


def new_graph(**attributes: str) -> graphviz.Digraph:
    # These fonts have the same widths, so an SVG that was laid out with one reads well in another.
    font = {"fontname": "Liberation Sans,Arial,Helvetica,sans-serif", "fontsize": "14"}
    graph_attr = {**font, "pad": "0.2", **attributes}
    return graphviz.Digraph("tinygrad_bp", graph_attr=graph_attr, node_attr=font, edge_attr=font)


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def literal(text: str) -> str:
    """Markup that shows exactly this text. Graphviz reads backslashes even in HTML-like labels."""
    return html.escape(printable(text)).replace("\\", "\\\\").replace("]", "&#93;")


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[1 - limit // 2 :]}"


def coloured(markup: str, colour: str) -> str:
    return f'<font color="{colour}">{markup}</font>'


def cell(markup: str = "", **attributes: Any) -> str:
    return "<td" + "".join(f' {key}="{value}"' for key, value in attributes.items()) + f">{markup}</td>"


def row(*cells: str) -> str:
    return f"<tr>{''.join(cells)}</tr>"


def table(*rows: str, padding: int = 2, spacing: int = 0) -> str:
    return f'<table border="0" cellspacing="{spacing}" cellpadding="{padding}">{"".join(rows)}</table>'


def number(value: float, spec: str = ".3g") -> str:
    if math.isnan(value):
        return "NaN"
    if math.isinf(value):
        return "∞" if value > 0 else "−∞"
    text = format(value + 0, spec)  # adding 0 drops the sign of −0.0
    return text.replace("e-0", "e-").replace("e+0", "e").replace("e+", "e").replace("-", "−")


def significant(value: float, digits: int) -> str:
    return number(float(value), f".{digits}g")


def factor(value: float, digits: int) -> str:
    """A number that may follow an operator."""
    text = significant(value, digits)
    return f"({text})" if text.startswith("−") else text


def check_digits(digits: int) -> None:
    if not isinstance(digits, int | np.integer) or not 1 <= digits <= MAX_DIGITS:
        raise ValueError(f"`digits` must be a whole number from 1 to {MAX_DIGITS}, not {digits!r}")


def aligned_numbers(values: list[float], digits: int = 3) -> list[str]:
    """The same decimals for all, enough for `digits` digits of the largest. Only 0 reads as 0."""
    if not values or not isinstance(values[0], float):
        return [number(value, "d") for value in values]
    largest = max((abs(value) for value in values if math.isfinite(value)), default=0) or 1
    if not 1e-3 <= largest < 1e5:
        return [number(value, f".{digits - 1}e" if value else ".0f") for value in values]
    decimals = max(digits - 1, digits - 1 - math.floor(math.log10(largest)))
    return [number(v, ".0e" if v and not round(v, decimals) else f".{decimals}f") for v in values]
