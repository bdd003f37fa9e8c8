"""Write symbols down as Python: plain assignments, without dead code, and with short steps folded."""

import keyword
import linecache
import math
import operator
import re
import unicodedata
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import count
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..core.dispatch import name_of
from .symbols import Member, Symbol, symbols_in

# How tightly each kind of expression binds, which decides the brackets.
_COMPARE, _OR, _AND, _SUM, _PRODUCT, _PREFIX, _POWER, _ATOM = range(8)
_INFIX: dict[Any, tuple[str, int]] = {
    np.add: ("+", _SUM), np.subtract: ("-", _SUM), np.multiply: ("*", _PRODUCT), np.divide: ("/", _PRODUCT),
    np.matmul: ("@", _PRODUCT), np.power: ("**", _POWER), np.bitwise_and: ("&", _AND),
    np.bitwise_or: ("|", _OR), np.less: ("<", _COMPARE), np.less_equal: ("<=", _COMPARE),
    np.greater: (">", _COMPARE), np.greater_equal: (">=", _COMPARE), np.equal: ("==", _COMPARE),
    np.not_equal: ("!=", _COMPARE),
}  # fmt: skip
_PREFIXES: dict[Any, str] = {np.negative: "-", np.invert: "~"}
_LONGEST_FOLD = 50  # characters

_file_numbers = count(1)


class Writer:
    """Holds the names of one generated module. Constants and forward functions go into `namespace`."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self.namespace: dict[str, Any] = {"np": np}
        self.names: dict[Symbol, str] = {}
        self._taken = {"np", "math", *keyword.kwlist, *reserved}
        self._counts: Counter[str] = Counter()
        self._objects: dict[int, str] = {}
        self._folded: dict[Symbol, tuple[str, int]] = {}

    def fresh(self, wish: str) -> str:
        """An unused identifier that resembles `wish`. Users' text never reaches the code any other way."""
        stem = "".join(c if f"_{c}".isidentifier() else "_" for c in unicodedata.normalize("NFKC", wish))
        stem = re.sub("_+", "_", stem).strip("_")
        name = stem = stem if stem.isidentifier() else f"v{stem}"
        while name in self._taken or name == "v":
            self._counts[stem] += 1
            name = f"{stem}{'_' * stem[-1].isdigit()}{self._counts[stem]}"
        self._taken.add(name)
        return name

    def name(self, symbol: Symbol) -> str:
        if symbol not in self.names:
            self.names[symbol] = self.fresh("v")
        return self.names[symbol]

    def refer_to(self, item: Any) -> str:
        """Code for a constant or function that has no literal."""
        if id(item) not in self._objects:
            self._objects[id(item)] = self.fresh(getattr(item, "__name__", "constant"))
            self.namespace[self._objects[id(item)]] = item
        return self._objects[id(item)]

    def assignments(
        self, results: Any, given: Collection[Symbol]
    ) -> Iterator[tuple[Symbol, str, list[Symbol]]]:
        """Each variable that `results` need: its symbol, its expression, and the variables it reads."""
        steps = needed(results, given)
        uses = Counter(operand for step in steps for operand in step.operands)
        kept = set(symbols_in(results))
        reads: dict[Symbol, list[Symbol]] = {}
        for step in steps:
            reads[step] = [v for o in step.operands for v in (reads[o] if o in self._folded else [o])]
            code, level = self._expression(step)
            foldable = uses[step] == 1 and step not in kept and step not in self.names and step.operands
            if foldable and len(code) <= _LONGEST_FOLD and self.may_fold(step):
                self._folded[step] = code, level
            else:
                self.name(step)
                yield step, code, reads[step]
        self._folded.clear()

    def may_fold(self, step: Symbol) -> bool:
        return True

    def _expression(self, step: Symbol) -> tuple[str, int]:
        function, args = step.function, step.args
        if function in _INFIX and not step.options:
            sign, level = _INFIX[function]
            left = self.code(args[0], level + (level in (_POWER, _COMPARE)))
            return f"{left} {sign} {self.code(args[1], level + 1)}", level
        if function in _PREFIXES and not step.options:
            return _PREFIXES[function] + self.code(args[0], _POWER), _PREFIX
        if function is operator.getitem:
            return f"{self.code(args[0], _ATOM)}[{self._index(args[1])}]", _ATOM
        if isinstance(function, Member):
            callee, args = f"{self.code(args[0], _ATOM)}.{function.__name__}", args[1:]
            if not function.called:
                return callee, _ATOM
        else:
            callee = numpy_name(function) or self.refer_to(function)
        named = [
            f"{key}={self.code(item)}" if _is_name(key) else f"**{self.code({key: item})}"
            for key, item in step.options.items()
        ]
        return f"{callee}({', '.join([*map(self.code, args), *named])})", _ATOM

    def _index(self, index: Any) -> str:
        return (
            ", ".join(map(self._part, index))
            if type(index) is tuple and len(index) > 1
            else self._part(index)
        )

    def _part(self, index: Any) -> str:
        if isinstance(index, slice):
            parts = [
                "" if part is None else self.code(part) for part in (index.start, index.stop, index.step)
            ]
            return ":".join(parts if parts[2] else parts[:2])
        return self.code(index)

    def code(self, item: Any, level: int = _COMPARE) -> str:
        """Code for a symbol or a constant, in brackets if it binds less tightly than `level`."""
        if isinstance(item, Symbol):
            code, own = self._folded.get(item) or (self.name(item), _ATOM)
            return code if own >= level else f"({code})"
        if (
            item is None
            or type(item) in (bool, int, str, range)
            or (type(item) is float and math.isfinite(item))
        ):
            return f"({item!r})" if level > _PREFIX and repr(item).startswith("-") else repr(item)
        if type(item) is float:
            return "np.nan" if math.isnan(item) else "np.inf" if item > 0 else "(-np.inf)"
        if item is ...:
            return "..."
        if isinstance(item, slice):
            return f"np.s_[{self._part(item)}]"
        if type(item) is list:
            return f"[{', '.join(map(self.code, item))}]"
        if type(item) is tuple:
            return f"({', '.join(map(self.code, item))}{',' * (len(item) == 1)})"
        if type(item) is dict:
            return (
                "{" + ", ".join(f"{self.code(key)}: {self.code(value)}" for key, value in item.items()) + "}"
            )
        return self.refer_to(item)


def _is_name(text: str) -> bool:
    return text.isascii() and text.isidentifier() and not keyword.iskeyword(text)


def needed(results: Any, given: Collection[Symbol]) -> list[Symbol]:
    """The steps that lead from `given` to `results`, in their order."""
    found = [*dict.fromkeys(symbol for symbol in symbols_in(results) if symbol not in given)]
    seen = set(found)
    for step in found:
        for operand in step.operands:
            if operand not in seen and operand not in given:
                seen.add(operand)
                found.append(operand)
    return sorted(found, key=lambda step: step.position)


def numpy_name(function: Any) -> str | None:
    """How to spell one of NumPy's own functions, or `None` for any other."""
    if isinstance(owner := getattr(function, "__self__", None), np.ufunc):
        return numpy_name(owner) and f"{name_of(owner)}.{function.__name__}"
    if not hasattr(function, "__name__"):
        return None
    found: Any = SimpleNamespace(np=np)
    for name in name_of(function).split("."):
        found = getattr(found, name, None)
    return name_of(function) if found is function else None


def define(source: str, name: str, namespace: dict[str, Any]) -> Callable[..., Any]:
    """Run generated source, and return its function. Tracebacks and debuggers can show its lines."""
    filename = f"<tinygrad_bp generated {next(_file_numbers)}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    exec(compile(source, filename, "exec"), namespace)
    function: Callable[..., Any] = namespace[name]
    weakref.finalize(function, linecache.cache.pop, filename, None)
    return function
