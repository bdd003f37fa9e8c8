"""Writing to a tensor. A write points the handle at a new value, so recorded graphs keep the old one."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import ref

import numpy as np
from numpy.typing import ArrayLike

from .arrays import StandIn, Value, as_array
from .conversions import Convertible
from .data import Data
from .dispatch import DIFFERENTIABLE, METHODS
from .graph import Node, nobody
from .modes import current_modes, this_thread

if TYPE_CHECKING:
    from .tensor import Tensor

T = TypeVar("T", bound="Writable")


def _is_like_a_scalar(tensor: Tensor) -> bool:
    """Whether `+=` makes a new 0-d tensor. In a transform, the view `h[0, ...]` acts as NumPy's does."""
    if current_modes().in_transform and tensor._sharing is not None and tensor._sharing.base is not None:
        return False
    node = tensor._node
    return node.op is not None or (isinstance(tensor._value, np.generic) and not node.requires_grad)


def _in_place(ufunc: np.ufunc) -> Callable[[T, Any], T]:
    def update(self: T, other: Any) -> T:
        result: Any = DIFFERENTIABLE.get(ufunc, ufunc)(self, other)
        if self.ndim == 0 and _is_like_a_scalar(self._resolved()):
            return result  # type: ignore[no-any-return]
        if result.shape != self.shape or not np.can_cast(result.dtype, self.dtype, "same_kind"):
            raise ValueError(
                f"in-place `{ufunc.__name__}` gives {result.dtype} {result.shape}, which does not fit "
                f"into {self.dtype} {self.shape}; write `t = t + u` for `t += u`"
            )
        self._become(result.astype(self.dtype, copy=False))
        return self

    return update


class Writable(Convertible):
    __iadd__, __isub__, __imul__ = _in_place(np.add), _in_place(np.subtract), _in_place(np.multiply)
    __itruediv__, __ipow__, __imatmul__ = _in_place(np.divide), _in_place(np.power), _in_place(np.matmul)
    __imod__, __ifloordiv__ = _in_place(np.remainder), _in_place(np.floor_divide)
    __iand__, __ior__, __ixor__ = map(_in_place, (np.bitwise_and, np.bitwise_or, np.bitwise_xor))

    def __setitem__(self, index: Any, value: ArrayLike | Tensor) -> None:
        METHODS["setitem"](self, index, value)

    @property
    def data(self) -> Value:
        """The value, outside the graph. `t.data -= step` and `t.data[i] = x` update the tensor."""
        value: Any = self._read()
        if isinstance(value, StandIn):
            return value.reporting_writes_to(self._replace)  # type: ignore[attr-defined,no-any-return]
        return Data.of(self._resolved(), value)

    @data.setter
    def data(self, data: ArrayLike | Tensor) -> None:
        if not (type(data) is Data and data.source is self._resolved()._value):
            self._replace(self._fitting(data, "data"))

    def _fitting(self: Any, data: object, attribute: str) -> Value:
        array: Value = as_array(data, copy=True, dtype=self.dtype)
        if array.shape != self.shape:
            raise ValueError(f"`.{attribute}` must keep the tensor's shape {self.shape}, not {array.shape}")
        if interpreter := current_modes().interpreter:
            interpreter.before_writing(self, array)
        return array

    def _refuse_if_leaf(self) -> None:
        node = self._resolved()._node
        if node.requires_grad and node.op is None and current_modes().recording:
            raise RuntimeError(
                "a leaf that requires a gradient cannot be changed in place while recording; "
                "update it under `with tb.no_grad():`, or work on `t.copy()`"
            )

    def _become(self, result: Any, index: Any = ...) -> None:
        """Finish an in-place operation, which changed the entries at `index`."""
        self._refuse_if_leaf()
        if not isinstance(result, Writable):
            self._replace(result, None, index)
        else:
            self._replace(result._value, result._node if result._node.requires_grad else None, index)

    def _replace(self, value: Value, node: Node | None = None, index: Any = ...) -> None:
        """Take a new value. A leaf stays a leaf."""
        tensor: Any = self
        if interpreter := this_thread.modes.get().interpreter:
            interpreter.before_writing(tensor, value)
            tensor = interpreter.resolve(tensor)
        if node is None and tensor._node.op is None and tensor._node.requires_grad:
            node = Node(True)  # so that a drawing of an earlier graph keeps its own gradient
        if node is not None:
            tensor._point_at(node)
        tensor._value = value if value.shape else np.copy(value)  # an array, which `+=` updates in place
        if tensor._sharing is not None:
            tensor._sharing.after_writing(index)

    def _point_at(self: Any, node: Node) -> None:
        old, self._node = self._node, node
        node.name, node.holder = old.name, ref(self)
        if old.op is not None and old.holder() is self:  # only a leaf takes its earlier versions' gradients
            old.holder = nobody
