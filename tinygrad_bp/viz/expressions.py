"""Steps written as NumPy expressions, such as `W1 @ x + b1`."""

import re
import unicodedata
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..core.graph import Forgotten, Node
from .style import shortened

FORMULA, SUM, PRODUCT, SIGN, POWER, ATOM = range(6)  # how tightly Python binds each
MAX_OPERANDS = 6

_INFIX = {
    "add": ("+", SUM), "subtract": ("-", SUM), "multiply": ("*", PRODUCT), "divide": ("/", PRODUCT),
    "matmul": ("@", PRODUCT), "remainder": ("%", PRODUCT), "power": ("**", POWER),
}  # fmt: skip


class Term(NamedTuple):
    text: str
    binding: int = ATOM

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


def constant(value: Any) -> Term:
    return Term(f"{float(value):g}", SIGN if value < 0 else ATOM)


def variable(name: str) -> Term:
    """A tensor's name. One that reads as a formula, such as `a+b`, needs brackets beside any operator."""
    outside, groups = name, 1
    while groups:  # what is in brackets is safe, as in `h[t-1]`
        outside, groups = re.subn(r"\([^()]*\)|\[[^\[\]]*\]", "", outside)
    is_formula = any(c in " -–*/%@^&·," or unicodedata.category(c) == "Sm" for c in outside)  # as + and × are
    return Term(name, FORMULA if is_formula else ATOM)


def expression(node: Node, operand: Callable[[Node, int], Term]) -> Term:
    """`node`'s op applied to its operands, which `operand(node, position)` writes."""
    assert node.op is not None
    name, options = node.op.name, node.options
    terms = [operand(node, position) for position in range(min(len(node.args), MAX_OPERANDS))]
    match name, terms:
        case _, [left, right] if name in _INFIX:
            return _infix(name, left, right)
        case "linear", [x, weight, *bias] if len(bias) < 2:
            is_vector = len(getattr(node.args[0], "shape", ())) == 1
            product = _infix("matmul", *((weight, x) if is_vector else (x, _transposed(weight))))
            return _infix("add", product, *bias) if bias else product
        case "negative", [x]:
            return Term(f"-{x.within(POWER)}", SIGN)
        case "transpose", [x] if len(node.value.shape) == 2 and options.get("axes") in (None, (1, 0)):
            return _transposed(x)
        case "getitem", [x] if "index" in options:
            return Term(f"{x.within(ATOM)}[{_index(options['index'])}]")
    parts = [term.text for term in terms]
    if len(node.args) > len(terms):
        parts.append(f"… {len(node.args) - len(terms):,} more")
    for key, value in options.items():
        if value is not None and value is not False and not callable(value):
            parts.append(f"{key}={_option(value)}")
    return Term(f"{shortened(name, 40)}({', '.join(parts)})")


def _infix(name: str, left: Term, right: Term) -> Term:
    symbol, binding = _INFIX[name]
    left_binding, right_binding = (ATOM, SIGN) if binding == POWER else (binding, binding + 1)
    return Term(f"{left.within(left_binding)} {symbol} {right.within(right_binding)}", binding)


def _transposed(x: Term) -> Term:
    return Term(f"{x.within(ATOM)}.T")


def _index(index: Any) -> str:
    return ", ".join(map(_option, index)) if type(index) is tuple and index else _option(index)


def _option(value: Any) -> str:
    """Never `repr` an unknown object: its address would make the DOT differ from run to run."""
    if isinstance(value, np.ndarray | np.generic) and value.size <= MAX_OPERANDS:
        value = value.tolist()
    if isinstance(value, slice):
        bounds = ("" if part is None else _option(part) for part in (value.start, value.stop, value.step))
        return ":".join(bounds).removesuffix(":")
    if isinstance(value, tuple | list) and len(value) <= MAX_OPERANDS:
        items = ", ".join(map(_option, value))
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    if value is None or isinstance(value, int | float | str):
        return shortened(repr(value), 30)
    return "..." if value is ... else "array" if isinstance(value, np.ndarray | Forgotten) else "…"
