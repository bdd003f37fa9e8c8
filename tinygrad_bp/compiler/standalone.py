"""Write constants and ops' forward functions into source that needs nothing but NumPy."""

import ast
import inspect
import math
import textwrap
from collections.abc import Iterable
from types import FunctionType
from typing import Any

import numpy as np

from ..core.arrays import possibly, rarely
from ..core.user_ops import Shielded
from ..expressions import ATOM
from .instructions import TraceError
from .source import Writer, numpy_name

LONGEST_LITERAL = 200  # entries


class StandaloneWriter(Writer):
    def __init__(self, reserved: Iterable[str], op_names: dict[Any, str]) -> None:
        super().__init__(reserved)
        self.imports = {"import numpy as np"}
        self.constants: list[str] = []
        self.helpers: list[str] = []
        self._op_names = op_names
        self._defined: dict[int, tuple[str, Any]] = {}

    def refer_to(self, item: Any) -> str:
        if isinstance(item, np.dtype) or (isinstance(item, type) and issubclass(item, np.generic)):
            return f"np.{np.dtype(item).name}"
        if isinstance(item, type) and item.__module__ == "builtins":
            return item.__name__
        if isinstance(item, np.generic):
            return f"{self.refer_to(item.dtype)}({self.code(item.item())})"
        if id(item) not in self._defined:
            if isinstance(item, np.ndarray):
                self._defined[id(item)] = self.define_array("constant", item), item
            else:
                self._define_function(item, self._op_names.get(item) if callable(item) else None)
        return self._defined[id(item)][0]

    def define_array(self, wish: str, array: Any) -> str:
        name, dtype = self.fresh(wish), self.refer_to(array.dtype)
        if array.size == 0 or (array.size > 1 and np.all(array == array.flat[0])):
            fill = self.code(array.flat[0].item() if array.size else 0)
            self.constants.append(f"{name} = np.full({array.shape}, {fill}, {dtype})")
        elif array.size <= LONGEST_LITERAL:
            self.constants.append(f"{name} = np.array({self.code(array.tolist())}, {dtype})")
        else:
            self.constants.append(
                f"# {name} is too large to print: define it as {dtype} of shape {array.shape}."
            )
            self.namespace[name] = np.array(array)
        return name

    def _define_function(self, function: Any, op_name: str | None) -> None:
        """Copy a function's definition, with those of the functions that it calls."""
        label = op_name or getattr(function, "__name__", type(function).__name__)
        known_as, function = function, _on_arrays(function)
        if name := numpy_name(function):
            self._defined[id(known_as)] = name, known_as
            return
        refusal = f"cannot write out `{label}`: it is not a lambda or `def` that uses NumPy alone"
        if not isinstance(function, FunctionType) or function.__name__ == "<lambda>":
            raise TraceError(refusal)
        try:
            definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
        except (OSError, SyntaxError) as error:
            raise TraceError(f"cannot write out `{label}`: its source is not available") from error
        if not isinstance(definition, ast.FunctionDef):
            raise TraceError(refusal)
        quieting = [d for d in definition.decorator_list if ast.unparse(d).startswith("np.errstate(")]
        function = getattr(function, "__wrapped__", function) if quieting else function
        if hasattr(function, "__wrapped__"):
            raise TraceError(refusal)
        definition.name, definition.returns, definition.decorator_list = self.fresh(label), None, quieting
        self._defined[id(known_as)] = definition.name, known_as
        for node in ast.walk(definition):
            if isinstance(node, ast.arg):
                node.annotation = None
            elif isinstance(node, ast.AnnAssign):
                node.annotation = ast.Name("object", ast.Load())
            elif isinstance(node, ast.Import | ast.ImportFrom | ast.Global | ast.Nonlocal):
                raise TraceError(refusal)

        nodes = list(ast.walk(definition))
        names = [node for node in nodes if isinstance(node, ast.Name)]
        local = {node.arg for node in nodes if isinstance(node, ast.arg)}
        local |= {node.id for node in names if isinstance(node.ctx, ast.Store)}
        outside = function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)
        self._taken |= local  # so that nothing that it calls gets the name of one of its variables
        try:
            for node in names:
                if node.id not in local and node.id in outside:
                    node.id = self._global(outside[node.id])
        except TraceError as error:
            raise TraceError(refusal) from error
        self.helpers.append(ast.unparse(definition))

    def _global(self, item: Any) -> str:
        if item is math:
            self.imports.add("import math")
        if item is math or item is np:
            return "np" if item is np else "math"
        if item is possibly or item is rarely:
            return "np.any"
        if getattr(item, "__module__", "") == "tinygrad_bp.core.record":
            raise TraceError("it calls the engine")
        return self.term(item).within(ATOM)


def _on_arrays(function: Any) -> Any:
    """A function without the wrapper that shields it, or that leads stand-ins another way."""
    return (
        function.__wrapped__ if isinstance(function, Shielded) else getattr(function, "on_arrays", function)
    )
