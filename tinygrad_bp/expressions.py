"""Steps as Python expressions, for drawings and for code, with brackets only where they are needed."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

LOOSE, COMPARE, OR, AND, SUM, PRODUCT, SIGN, POWER, ATOM = range(9)  # how tightly Python binds each

# By the name of the ufunc.
_INFIX = {
    "add": ("+", SUM), "subtract": ("-", SUM), "multiply": ("*", PRODUCT), "divide": ("/", PRODUCT),
    "matmul": ("@", PRODUCT), "remainder": ("%", PRODUCT), "power": ("**", POWER),
    "bitwise_and": ("&", AND), "bitwise_or": ("|", OR), "less": ("<", COMPARE), "less_equal": ("<=", COMPARE),
    "greater": (">", COMPARE), "greater_equal": (">=", COMPARE), "equal": ("==", COMPARE),
    "not_equal": ("!=", COMPARE),
}  # fmt: skip
_PREFIX = {"negative": "-", "invert": "~"}
# How tightly the two operands must bind, for the operators that do not group from the left.
_SIDES = {POWER: (ATOM, SIGN), COMPARE: (OR, OR)}


class Term(NamedTuple):
    text: str
    binding: int = ATOM

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


def number(text: str) -> Term:
    return Term(text, SIGN if text.startswith("-") else ATOM)


def applied(name: str, operands: Sequence[Term], callee: str = "", options: Sequence[str] = ()) -> Term:
    """With Python's operator for the ufunc of this name if there is one, and otherwise as a call."""
    if name in _INFIX and len(operands) == 2 and not options:
        (sign, binding), (left, right) = _INFIX[name], operands
        on_left, on_right = _SIDES.get(binding, (binding, binding + 1))
        return Term(f"{left.within(on_left)} {sign} {right.within(on_right)}", binding)
    if name in _PREFIX and len(operands) == 1 and not options:
        return Term(_PREFIX[name] + operands[0].within(POWER), SIGN)
    return Term(f"{callee or name}({', '.join([*(term.text for term in operands), *options])})")


def attribute(term: Term, name: str) -> Term:
    return Term(f"{term.within(ATOM)}.{name}")


def indexed(term: Term, index: Any, write: Callable[[Any], str]) -> Term:
    def part(item: Any) -> str:
        if type(item) is not slice:
            return write(item)
        bounds = ("" if bound is None else write(bound) for bound in (item.start, item.stop, item.step))
        return ":".join(bounds).removesuffix(":")

    if type(index) is not tuple or not index:
        inside = part(index)
    elif len(index) == 1 and type(index[0]) is tuple:  # x[(0, 1),] is not x[(0, 1)]
        inside = f"{part(index[0])},"
    else:
        inside = ", ".join(map(part, index))
    return Term(f"{term.within(ATOM)}[{inside}]")


def listed(items: Sequence[Any], write: Callable[[Any], str]) -> str:
    inside = ", ".join(map(write, items))
    if isinstance(items, list):
        return f"[{inside}]"
    return f"({inside},)" if len(items) == 1 else f"({inside})"
