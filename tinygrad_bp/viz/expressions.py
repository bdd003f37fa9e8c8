"""Steps written as NumPy expressions, such as `W1 @ x + b1`."""

import re
import unicodedata
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import Array, NodeView
from ..core.memory import Forgotten
from ..expressions import ATOM, LOOSE, Term, applied, attribute, indexed, listed, number
from .style import Index, shortened, significant

MAX_OPERANDS = 6


def constant(value: Any) -> Term:
    return number(f"{float(value):g}")


def own_index(array: Array, index: Index) -> Index:
    """Which of the array's entries broadcasting puts at `index`."""
    shape = np.shape(array)
    return tuple(i % n for i, n in zip(index[len(index) - len(shape) :], shape))


def entry_of(array: Array, index: Index, digits: int) -> Term:
    entry = np.asarray(array)[own_index(array, index)]
    text = str(entry) if isinstance(entry, np.bool_) else significant(entry, digits)
    return Term(text, LOOSE if text.startswith("−") else ATOM)


def gradient_name(name: str) -> str:
    return f"d{name}" if name[:1].isalpha() and variable(name).binding == ATOM else f"d({name})"


def variable(name: str) -> Term:
    """A tensor's name. One that reads as a formula, such as `a+b`, needs brackets beside any operator."""
    outside, groups = name, 1
    while groups:  # what is in brackets is safe, as in `h[t-1]`
        outside, groups = re.subn(r"\([^()]*\)|\[[^\[\]]*\]", "", outside)
    is_formula = any(c in " -–*/%@^&·," or unicodedata.category(c) == "Sm" for c in outside)  # as + and × are
    return Term(name, LOOSE if is_formula else ATOM)


def expression(node: NodeView, operand: Callable[[NodeView, int], Term]) -> Term:
    """`node`'s op applied to its operands, which `operand(node, position)` writes."""
    assert node.op is not None
    name, options = node.op.name, node.options
    terms = [operand(node, position) for position in range(min(len(node.args), MAX_OPERANDS))]
    match name, terms:
        case "linear", [x, weight, *bias] if len(bias) < 2:
            is_vector = len(getattr(node.args[0], "shape", ())) == 1
            product = applied("matmul", (weight, x) if is_vector else (x, attribute(weight, "T")))
            return applied("add", [product, *bias]) if bias else product
        case "transpose", [x] if len(node.value.shape) == 2 and options.get("axes") in (None, (1, 0)):
            return attribute(x, "T")
        case "getitem", [x] if "index" in options:
            return indexed(x, options["index"], option)
    more = [f"… {len(node.args) - len(terms):,} more"] if len(node.args) > len(terms) else []
    for key, value in options.items():
        if value is not None and value is not False and not callable(value):
            more.append(f"{key}={option(value)}")
    return applied(name, terms, shortened(name, 40), more)


def option(value: Any) -> str:
    """Never `repr` an unknown object: its address would make the DOT differ from run to run."""
    if isinstance(value, np.ndarray | np.generic) and value.size <= MAX_OPERANDS:
        value = value.tolist()
    if isinstance(value, slice):
        return indexed(Term(""), value, option).text[1:-1]
    if isinstance(value, tuple | list) and len(value) <= MAX_OPERANDS:
        return listed(value, option)
    if value is None or isinstance(value, int | float | str):
        return shortened(repr(value), 30)
    if value is ...:
        return "..."
    return "array" if isinstance(value, np.ndarray | Forgotten) else "…"
