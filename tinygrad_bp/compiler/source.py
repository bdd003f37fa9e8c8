"""Write instructions down as Python: plain assignments, with short steps folded into one line."""

import builtins
import keyword
import linecache
import math
import operator
import re
import unicodedata
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import count
from types import BuiltinFunctionType, FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from ..core.dispatch import name_of
from ..expressions import Term, applied, attribute, indexed, listed, number
from ..primitives.kinds import Call, Member
from .instructions import CONSTANT, Instruction, needed

_LONGEST_FOLD = 50  # characters

_file_numbers = count(1)


class Writer:
    """Holds the names of one generated module. Constants and forward functions go into `namespace`."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self.namespace: dict[str, Any] = {"np": np}
        self.names: dict[Instruction, str] = {}
        self._taken = {"np", "math", *keyword.kwlist, *vars(builtins), *reserved}
        self._counts: Counter[str] = Counter()
        self._objects: dict[int, str] = {}
        self._folded: dict[Instruction, Term] = {}

    def fresh(self, wish: str) -> str:
        """An unused identifier that resembles `wish`. Users' text never reaches the code any other way."""
        name = stem = _identifier(wish)
        while name in self._taken or name == "v":
            self._counts[stem] += 1
            name = f"{stem}{'_' * stem[-1].isdigit()}{self._counts[stem]}"
        self._taken.add(name)
        return name

    def name(self, instruction: Instruction) -> str:
        if instruction not in self.names:
            self.names[instruction] = self.fresh("v")
        return self.names[instruction]

    def refer_to(self, item: Any) -> str:
        """Code for a constant or function that has no literal."""
        if id(item) not in self._objects:
            self._objects[id(item)] = self.fresh(
                item.__name__ if isinstance(item, FunctionType | BuiltinFunctionType | type) else "constant"
            )
            self.namespace[self._objects[id(item)]] = item
        return self._objects[id(item)]

    def assignments(
        self, results: Sequence[Instruction], given: Collection[Instruction]
    ) -> Iterator[tuple[Instruction, str, list[Instruction]]]:
        """Each variable that `results` need: its instruction, its expression, and the variables it reads."""
        steps = [step for step in needed(results, given) if step.primitive is not CONSTANT]
        uses = Counter([*results, *results, *(operand for step in steps for operand in step.operands)])
        reads: dict[Instruction, list[Instruction]] = {}
        for step in steps:
            reads[step] = [v for o in step.operands for v in (reads[o] if o in self._folded else [o])]
            term = self.expression(self.call_for(step))
            foldable = uses[step] == 1 and step not in self.names and step.operands
            if foldable and len(term.text) <= _LONGEST_FOLD and self.may_fold(step):
                self._folded[step] = term
            else:
                self.name(step)
                yield step, term.text, reads[step]
        self._folded.clear()

    def may_fold(self, step: Instruction) -> bool:
        return True

    def call_for(self, step: Instruction) -> Call:
        return step.call

    def expression(self, call: Call) -> Term:
        function, args = call.function, call.args
        if function is operator.getitem:
            return indexed(self.term(args[0]), args[1], self.code)
        options = [
            f"{key}={self.code(item)}" if is_name(key) else f"**{self.code({key: item})}"
            for key, item in call.options.items()
        ]
        if isinstance(function, Member):
            member = attribute(self.term(args[0]), function.__name__)
            return (
                applied("", [*map(self.term, args[1:])], member.text, options) if function.called else member
            )
        name = function.__name__ if isinstance(function, np.ufunc) and numpy_name(function) else ""
        return applied(
            name, [*map(self.term, args)], numpy_name(function) or self.refer_to(function), options
        )

    def code(self, item: Any) -> str:
        return self.term(item).text

    def term(self, item: Any) -> Term:
        """Code for an instruction's value or for a constant."""
        kind = type(item)
        if kind is Term:
            return item  # type: ignore[no-any-return]
        if kind is Instruction:
            if item.primitive is CONSTANT:
                return Term(self.refer_to(item.options["value"]))
            return self._folded.get(item) or Term(self.name(item))
        if item is None or kind in (bool, int, str, range) or (kind is float and math.isfinite(item)):
            return number(repr(item))
        if kind is float:
            return number("np.nan" if math.isnan(item) else "np.inf" if item > 0 else "-np.inf")
        if kind is slice:
            return Term(f"slice{self.code((item.start, item.stop, item.step))}")
        if kind in (list, tuple):
            return Term(listed(item, self.code))
        if kind is dict:
            return Term(
                "{" + ", ".join(f"{self.code(key)}: {self.code(value)}" for key, value in item.items()) + "}"
            )
        return Term("..." if item is ... else numpy_name(item) or self.refer_to(item))


@lru_cache(256)
def _identifier(wish: str) -> str:
    stem = "".join(c if f"_{c}".isidentifier() else "_" for c in unicodedata.normalize("NFKC", wish))
    stem = re.sub("_+", "_", stem).strip("_")
    return stem if stem.isidentifier() else f"v{stem}"


def is_name(text: str) -> bool:
    return text.isascii() and text.isidentifier() and not keyword.iskeyword(text)


def numpy_name(function: Any) -> str | None:
    """How to spell one of NumPy's own functions, or `None` for any other."""
    if isinstance(owner := getattr(function, "__self__", None), np.ufunc):
        return numpy_name(owner) and f"{name_of(owner)}.{function.__name__}"
    if not callable(function) or not hasattr(function, "__name__"):
        return None
    found: Any = SimpleNamespace(np=np)
    for name in name_of(function).split("."):
        found = getattr(found, name, None)
    return name_of(function) if found is function else None


def define(
    name: str, parameters: Iterable[str], lines: Iterable[str], namespace: dict[str, Any]
) -> Callable[..., Any]:
    return run_source(
        "\n    ".join([f"def {name}({', '.join(parameters)}):", *lines]) + "\n", name, namespace
    )


def run_source(source: str, name: str, namespace: dict[str, Any]) -> Callable[..., Any]:
    """Run generated source, and return its function. Tracebacks and debuggers can show its lines."""
    filename = f"<tinygrad_bp generated {next(_file_numbers)}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    exec(compile(source, filename, "exec"), namespace)
    function: Callable[..., Any] = namespace.pop(name)  # or it would be a cycle, and outlive its last use
    weakref.finalize(function, linecache.cache.pop, filename, None)
    return function
