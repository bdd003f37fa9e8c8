"""Arithmetic as a textbook prints it: in symbols, with the numbers put in, and what those numbers give."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .style import factor, significant


@dataclass(frozen=True)
class Written:
    symbols: str
    numbers: str
    value: float  # what a calculator makes of `numbers`
    is_sum: bool = False

    def bracketed(self) -> "Written":
        return Written(f"({self.symbols})", f"({self.numbers})", self.value)

    def as_factor(self) -> "Written":
        return self.bracketed() if self.is_sum else self

    def __mul__(self, other: "Written") -> "Written":
        a, b = self.as_factor(), other.as_factor()
        gap = " " if re.match("[a-z]{2}", b.symbols) else ""  # before a word, such as ln
        return Written(f"{a.symbols}{gap}{b.symbols}", f"{a.numbers} × {b.numbers}", a.value * b.value)

    def __truediv__(self, other: "Written") -> "Written":
        a, b = self.as_factor(), other.as_factor()
        return Written(
            f"{a.symbols} / {b.symbols}", f"{a.numbers} / {b.numbers}", np.divide(a.value, b.value)
        )

    def __sub__(self, other: "Written") -> "Written":
        b = other.as_factor()
        return Written(
            f"{self.symbols} − {b.symbols}", f"{self.numbers} − {b.numbers}", self.value - b.value, True
        )

    def __neg__(self) -> "Written":
        a = self.as_factor()
        return Written(f"−{a.symbols}", f"−{a.numbers}", -a.value)

    def squared(self) -> "Written":
        a = self.as_factor()
        numbers = a.numbers if re.fullmatch(r"[\d.]+|\(.*\)", a.numbers) else f"({a.numbers})"
        return Written(f"{a.symbols}²", f"{numbers}²", a.value * a.value)

    def inside(self, name: str, function: Callable[[float], float]) -> "Written":
        return Written(f"{name}({self.symbols})", f"{name}({_bare(self.numbers)})", function(self.value))


ONE = Written("1", "1", 1)

# Writes a quantity, given its symbol and its value, to a fixed number of digits.
Pen = Callable[[str, float], Written]


def _bare(numbers: str) -> str:
    return numbers[1:-1] if re.fullmatch(r"\([^()]*\)", numbers) else numbers


def times(a: Written, b: Written) -> Written:
    """Two quantities as one term of a sum: (0.7)(−0.1)."""
    return replace(a * b, numbers=f"({_bare(a.numbers)})({_bare(b.numbers)})")


def total(terms: Sequence[Written], limit: int | None = None) -> Written:
    """Of more than `limit` terms, only the first two and the last are printed."""
    if len(terms) == 1:
        return terms[0]
    shown = [*terms[:2], Written("…", "…", 0), terms[-1]] if limit and len(terms) > limit else terms
    symbols, numbers = " + ".join(t.symbols for t in shown), " + ".join(t.numbers for t in shown)
    return Written(symbols, numbers, sum(term.value for term in terms), True)


class Line(NamedTuple):
    name: str
    symbols: str
    numbers: str  # empty if they would only repeat the result
    result: str


@np.errstate(all="ignore")
def worked(name: str, write: Callable[[Pen], Written], value: float, digits: int) -> Line:
    """A line that checks on a calculator. Where rounding would spoil that, its operands get more digits."""
    result = significant(value, digits)
    unit = 10.0 ** (math.floor(math.log10(abs(value))) + 1 - digits) if value and math.isfinite(value) else 0
    for count in range(digits, 18):
        written = write(_pen(count))
        if abs(written.value - _rounded(value, digits)) <= 1.49 * unit:  # off by at most 1 in the last digit
            break
    else:
        written = write(_pen(digits))
    return Line(name, written.symbols, "" if _bare(written.numbers) == result else written.numbers, result)


def _rounded(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")


def _pen(digits: int) -> Pen:
    return lambda symbol, value: Written(symbol, factor(value, digits), _rounded(value, digits))
