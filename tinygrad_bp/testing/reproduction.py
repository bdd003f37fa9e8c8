"""A failing call as source code, in the names of the user's own program."""

import ast
import inspect
import linecache
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from types import FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from ..core import Array, Tensor
from ..expressions import listed
from .layers import Layer
from .problem import Call

LONGEST = 1000  # characters; nobody pastes more


def reproduction(call: Call, point: Sequence[Array], order: int, seed: int) -> list[str]:
    """The line that fails in the same way, if it is short enough to write out."""
    arguments = call.arguments(point)
    if call.stored or sum(x.size for x in point) > LONGEST:
        return []
    writer = _Writer()
    keywords: dict[str, Any] = {}
    if isinstance(call, Layer):
        check, functions = "check_layer", {"forward": call.f, "backward": call.gradient}
        keywords |= call.options
        if call.skip:
            keywords["skip"] = call.skip
        keywords["max_examples"] = 0
    else:
        check, functions = "gradcheck", {"f": call.f}
        if call.gradient:
            keywords["gradient"] = call.gradient
        if order > 1:
            keywords["order"] = order
    if seed:
        keywords["seed"] = seed
    parts = [writer.named(function, role) for role, function in functions.items()]
    parts += [writer.source(arg, name) for name, arg in zip(call.signature, arguments)]
    parts += [f"{key}={writer.source(value, key)}" for key, value in keywords.items()]
    check = writer.imported("tinygrad_bp.testing", check)
    line = "; ".join([*writer.imports, f"{check}({', '.join(parts)})"])
    unnamed = f", once you define {' and '.join(writer.unnamed)}" if writer.unnamed else ""
    return [f"reproduce{unnamed}: {line}"] if len(line) <= LONGEST else []


def literal(array: Array, digits: int = 17) -> str:
    """An array's numbers as nested lists, on one line."""

    def written(number: Any) -> str:
        text = repr(float(f"{number:.{digits}g}"))
        return text.removesuffix("0") if text.endswith(".0") else text

    text = np.array2string(
        array, sys.maxsize, separator=", ", formatter={"float_kind": written}, threshold=sys.maxsize
    )
    return " ".join(text.split())


class _Writer:
    """Writes values as code, and notes what that code needs but the caller lacks."""

    def __init__(self) -> None:
        self.scope = _callers_names()
        self.imports: dict[str, None] = {}
        self.unnamed: list[str] = []

    def source(self, value: Any, role: str) -> str:
        if isinstance(value, Tensor):
            return f"{self.imported('tinygrad_bp', 'Tensor')}({self.source(value.numpy(), role)})"
        if isinstance(value, np.ndarray) and value.size <= LONGEST:
            if not value.size or (value.size > 4 and value.dtype == float and not value.any()):
                dtype = "" if value.dtype == float else f", '{value.dtype}'"
                return f"{self.imported('numpy', 'zeros')}({value.shape}{dtype})"
            return f"{self.imported('numpy', 'array')}({_with_specials(literal(value))})"
        if isinstance(value, np.generic):
            return self.source(value.item(), role)
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key!r}: {self.source(x, role)}" for key, x in value.items()) + "}"
        if type(value) in (list, tuple):
            return listed(value, lambda item: self.source(item, role))
        if type(value) is float:
            return _with_specials(repr(value))
        is_plain = value is None or type(value) in (bool, int, str, slice)
        return repr(value) if is_plain else self.named(value, role)

    def named(self, value: Any, role: str) -> str:
        """An expression for `value`, or else `role`, which the user must then define."""
        if expression := next(self._expressions(value), None) or _lambda_source(value, self.scope):
            return expression
        self.unnamed.append(role)
        return role

    def imported(self, module: str, name: str) -> str:
        if expression := next(self._expressions(getattr(sys.modules[module], name)), None):
            return expression
        self.imports[f"from {module} import {name}"] = None
        return name

    def _expressions(self, value: Any) -> Iterator[str]:
        yield from (name for name, known in self.scope.items() if known is value)
        if inspect.ismethod(value):
            yield from (f"{owner}.{value.__name__}" for owner in self._expressions(value.__self__))
        elif isinstance(attribute := getattr(value, "__name__", None), str):
            for name, owner in self.scope.items():
                if isinstance(owner, ModuleType | type):
                    with suppress(AttributeError):
                        if attribute in dir(owner) and getattr(owner, attribute) is value:
                            yield f"{name}.{attribute}"


def _with_specials(numbers: str) -> str:
    return numbers.replace("inf", "float('inf')").replace("nan", "float('nan')")


def _callers_names() -> Mapping[str, Any]:
    """What the user's line can see. That may lie outside a helper in its file, whose own names come last."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    module, names = frame.f_globals if frame else {}, dict[str, Any]()
    while frame and frame.f_globals is module:
        names = {**frame.f_locals, **{name: x for name, x in names.items() if name not in frame.f_locals}}
        frame = frame.f_back
    names = {**module, **names}
    return {name: value for name, value in names.items() if name.isidentifier() and name[0] != "_"}


def _lambda_source(function: Any, scope: Mapping[str, Any]) -> str | None:
    """The text of a lambda, if that can be found and means the same in `scope`."""
    if not isinstance(function, FunctionType) or function.__name__ != "<lambda>" or function.__defaults__:
        return None
    code, used = function.__code__, inspect.getclosurevars(function)
    if any(scope.get(name) is not value for name, value in {**used.globals, **used.nonlocals}.items()):
        return None
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse("".join(linecache.getlines(code.co_filename)))):
            if isinstance(node, ast.Lambda) and node.lineno == code.co_firstlineno:
                body = node.body
                span = body.lineno, body.end_lineno, body.col_offset, body.end_col_offset
                if span in code.co_positions() and not isinstance(body, ast.Lambda):
                    return ast.unparse(node)
    return None
