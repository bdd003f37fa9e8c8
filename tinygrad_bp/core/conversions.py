"""Leaving the graph: a tensor as an array, a number, text or a copy. None of it loses a gradient unasked."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from .arrays import Array, FromReleasedGraph, StandIn, Value, read_only
from .dispatch import NumPyInterface
from .errors import TO_BUFFER, would_cut
from .graph import Node
from .modes import current_modes

if TYPE_CHECKING:
    from .tensor import Tensor


class Convertible(NumPyInterface):
    _value: Value
    _node: Node
    _grad: Value | None

    if TYPE_CHECKING:

        def _resolved(self) -> Tensor: ...

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return self._value.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self._value.ndim

    @property
    def size(self) -> int:
        """The number of entries."""
        return self._value.size

    @property
    def dtype(self) -> np.dtype[Any]:
        """NumPy's type of the entries."""
        return self._value.dtype

    @property
    def name(self) -> str | None:
        """The label in drawings and generated code."""
        return self._node.name

    @name.setter
    def name(self, name: str | None) -> None:
        self._node.name = name if name is None else str(name)

    def __len__(self) -> int:
        if self.ndim == 0:
            raise TypeError("a 0-d tensor has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    def _as_constant(self, use: str, rewrite: str = "") -> Value:
        """The value, for a `use` that cannot pass a gradient on."""
        value, node = self._read(), self._resolved()._node
        if node.requires_grad and current_modes().recording:
            if not node.released:
                raise would_cut(self.shape, use, rewrite)
            if type(value) is np.ndarray:
                return read_only(value).view(FromReleasedGraph)  # type: ignore[no-any-return]
        return value

    def _is_finished(self) -> bool:
        """Whether it only waits to be logged, as a loss does after its `backward()`."""
        return self._node.released and current_modes().interpreter is None

    def numpy(self) -> Value:
        """A copy of the value, outside the graph."""
        return np.copy(self._read())

    def item(self) -> Any:
        """The only entry as a Python number, outside the graph."""
        value: Array = self._read()
        # On a NumPy scalar, float() is many times as fast.
        return float(value) if type(value) is np.float64 else value.item()

    def tolist(self) -> Any:
        """The value as nested lists, outside the graph."""
        return self._read().tolist()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Value:
        value = self._as_constant("converting it to an ndarray")
        return np.array(read_only(value), dtype, copy=copy, subok=True)

    def __float__(self) -> float:
        rewrite = f"write np.exp(t) for math.exp(t); {TO_BUFFER}; or leave the graph on purpose with .item()"
        return float(self._as_constant("converting it to a float", rewrite).item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        return self._read().__index__()

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.item(), digits)

    def __bool__(self) -> bool:
        return bool(self._read())

    def __format__(self, spec: str) -> str:
        return format(self._read(), spec) if spec else str(self)

    def __repr__(self) -> str:
        kind, node, text = type(self).__name__, self._node, repr(self._value)
        if not isinstance(self._value, StandIn):
            text = np.array2string(np.asarray(self._value), separator=", ", prefix=f"{kind}(")
        dtype = "" if self.dtype == np.float64 else f", dtype={self.dtype}"
        name = "" if node.name is None else f", name={node.name!r}"
        required = ", requires_grad=True" if node.requires_grad else ""
        return f"{kind}({text}{dtype}{required}{name})"

    def _is_being_transformed(self) -> bool:
        return current_modes().in_transform and self._node.requires_grad and self._node.op is not None

    def __copy__(self) -> Tensor:
        return self.copy()

    def __deepcopy__(self, memo: dict[int, object]) -> Tensor:
        if self._is_being_transformed():  # on plain arrays, the function's value would depend on the copy
            return self.copy()
        kind, arguments, state = self.__reduce__()
        duplicate: Tensor = kind(*arguments)
        vars(duplicate).update(state)
        return duplicate

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles and deep copies are leaves, with no tie to the original."""
        if self._is_being_transformed():
            self._as_constant("pickling it", "use t.copy(), or pickle t.detach()")
        arguments = (self.numpy(), self._node.requires_grad, None, self._node.name)
        return type(self), arguments, {"_grad": None if self._grad is None else np.copy(self._grad)}
