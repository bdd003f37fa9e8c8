"""`Tensor`: a handle on a value and on the node that made it.

Values and nodes never change. In-place syntax points the handle at new ones.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from threading import Lock
from typing import Any, Self, TypeVar
from weakref import ref

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .arrays import Array, as_array, example_of, read_only
from .data import Data
from .discards import gradients
from .dispatch import DIFFERENTIABLE, METHODS, NumPyInterface
from .graph import SMALL, Node, topological_order
from .modes import current_modes

T = TypeVar("T", bound="Tensor")
_ACCUMULATING = Lock()  # NumPy's addition lets other threads run, and one of two sums would be lost


def _in_place(ufunc: np.ufunc) -> Callable[[T, Any], T]:
    def update(self: T, other: Any) -> T:
        result: Any = DIFFERENTIABLE.get(ufunc, ufunc)(self, other)
        is_scalar = isinstance(self._value, np.generic) and not self._node.requires_grad
        if self.ndim == 0 and (self._node.op or is_scalar):
            return result  # type: ignore[no-any-return]  # as on a NumPy scalar
        result = result if isinstance(result, Tensor) else Tensor(result)
        if result.shape != self.shape or not np.can_cast(result.dtype, self.dtype, "same_kind"):
            raise ValueError(
                f"in-place `{ufunc.__name__}` gives {result.dtype} {result.shape}, which does not fit "
                f"into {self.dtype} {self.shape}; write `t = t + u` for `t += u`"
            )
        self._become(result.astype(self.dtype, copy=False))
        return self

    return update


class Tensor(NumPyInterface):
    """An array that records what is computed from it, so that `backward()` can find gradients.

    It copies `data`. Integers become float64 if `requires_grad` is set. `name` shows in drawings.
    """

    _value: Array
    _node: Node
    _grad: Array = None
    _grad_is_private = False  # until someone asks for `.grad`, it may share memory with other gradients
    _base: Tensor | None = None  # the tensor that this would be a view of in NumPy
    _index: Any = None  # the index that cut this view from its base
    _unmerged: frozenset[int] = frozenset()  # ids of views that were written to and not assigned back

    def __init__(
        self, data: Any, requires_grad: bool = False, dtype: DTypeLike | None = None, name: str | None = None
    ) -> None:
        value = as_array(data, copy=True, dtype=dtype)
        if requires_grad and value.dtype.kind != "f" and dtype is None:
            value = value.astype(np.float64)
        self._value, self._node = value, Node(False)
        self.name, self.requires_grad = name, requires_grad

    def backward(self, grad: Any = None, retain_graph: bool = False) -> None:
        """Add this tensor's gradient with respect to each leaf to that leaf's `.grad`.

        `grad` is the gradient of this tensor itself, which only a scalar can leave out.
        The graph's memory is released unless `retain_graph` is set.
        """
        seed = self._seed(grad)
        order = topological_order(self._node)
        grads = gradients(order, seed, keep=retain_graph)
        with _ACCUMULATING:
            for node in order:
                g, tensor = grads.get(node), node.holder()
                node.grad = g if g is not None and (retain_graph or g.size <= SMALL) else None
                if tensor is not None and g is not None:
                    accumulates = node.op is None and tensor._grad is not None
                    tensor._grad, tensor._grad_is_private = tensor._grad + g if accumulates else g, False
                if node.op is not None and not retain_graph:
                    node.release()

    def _seed(self, grad: Any) -> Array:
        value = self._read()
        if current_modes().tracer or current_modes().in_transform:
            raise RuntimeError("call backward() outside jit and the transforms; inside them, use tb.grad")
        if not self._node.requires_grad:
            raise RuntimeError(
                "backward() on a tensor that requires no gradient: make its inputs with "
                "requires_grad=True, and compute it outside tb.no_grad()"
            )
        if grad is None:
            if value.size != 1:
                raise ValueError(
                    f"backward() on a tensor of shape {value.shape} needs `grad` of that shape; "
                    "or reduce it to a scalar first, as in t.sum().backward()"
                )
            return np.ones(value.shape, value.dtype) if value.ndim else value.dtype.type(1)
        seed = as_array(grad, copy=True, dtype=value.dtype)
        if seed.shape != value.shape:
            raise ValueError(
                f"backward() got `grad` of shape {seed.shape} for a tensor of shape {value.shape}"
            )
        return seed

    # Attributes

    @property
    def grad(self) -> Any:
        """`None`, or an ndarray of this tensor's shape and dtype that shares memory with nothing."""
        if current_modes().tracer:
            raise TypeError("cannot trace reading `.grad`; pass the gradient as an argument, or use tb.grad")
        if self._grad is not None and not self._grad_is_private:
            self._grad, self._grad_is_private = np.array(self._grad, order="C"), True
        return self._grad

    @grad.setter
    def grad(self, grad: Any) -> None:
        if current_modes().tracer:
            raise TypeError("cannot trace setting `.grad`; call zero_grad() outside the jitted function")
        if grad is not None and grad is not self._grad:
            grad = self._fitting(grad, "grad")
            self._grad_is_private = True
        self._grad = grad

    @property
    def data(self) -> NDArray[Any]:
        """The value, outside the graph. `t.data -= step` and `t.data[i] = x` update the tensor."""
        return Data.of(self, self._read())

    @data.setter
    def data(self, data: Any) -> None:
        if not (isinstance(data, Data) and data.source is self._value):
            self._replace(self._fitting(data, "data"))

    def _fitting(self, data: Any, attribute: str) -> Array:
        array = as_array(data, copy=True, dtype=self.dtype)
        if array.shape != self.shape:
            raise ValueError(f"`.{attribute}` must keep the tensor's shape {self.shape}, not {array.shape}")
        return array

    @property
    def requires_grad(self) -> bool:
        """Whether ops on this tensor are recorded. Set it on a leaf to freeze or thaw it."""
        return self._node.requires_grad

    @requires_grad.setter
    def requires_grad(self, required: bool) -> None:
        if required and self.dtype.kind != "f":
            raise TypeError(f"only floats have gradients, not {self.dtype}; leave out `dtype`, or use astype")
        if tracer := current_modes().tracer:
            self = tracer.stand_in(self)
        if self._node.op is None:
            self._point_at(Node(bool(required)))
        elif not required:
            raise RuntimeError("only a leaf can stop requiring a gradient; use .detach()")

    @property
    def name(self) -> str | None:
        """The label in drawings and generated code."""
        return self._node.name

    @name.setter
    def name(self, name: str | None) -> None:
        self._node.name = name if name is None else str(name)

    def named(self, name: str) -> Self:
        """Set the name and return this same tensor."""
        self.name = name
        return self

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return self._value.shape  # type: ignore[no-any-return]

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._value.shape)

    @property
    def size(self) -> int:
        """The number of entries."""
        return self._value.size  # type: ignore[no-any-return]

    @property
    def dtype(self) -> np.dtype[Any]:
        """NumPy's type of the entries."""
        return self._value.dtype  # type: ignore[no-any-return]

    # Leaving the graph

    def _read(self) -> Array:
        if tracer := current_modes().tracer:
            self = tracer.stand_in(self)
        if self._unmerged:
            raise RuntimeError(
                "this tensor is stale: a view of it was written to, and views do not write through. "
                "Write `t[index] *= 3` or `t[i, j] = x` on the tensor itself, or .copy() the view first"
            )
        return self._value

    def _refuse_to_cut(self, use: str, rewrite: str) -> None:
        if self._node.requires_grad and not self._node.released and current_modes().recording:
            raise TypeError(f"this tensor requires a gradient, which {use} would lose: {rewrite}")

    def detach(self) -> Tensor:
        """An independent tensor of the same value, through which no gradient flows."""
        return wrap(self._read(), Node(False))

    def numpy(self) -> NDArray[Any]:
        """A copy of the value, outside the graph."""
        return as_array(self._read(), copy=True)  # type: ignore[no-any-return]

    def item(self) -> Any:
        """The only entry as a Python number, outside the graph."""
        return self._read().item()

    def tolist(self) -> Any:
        """The value as nested lists, outside the graph."""
        return self._read().tolist()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        self._refuse_to_cut(
            "converting it to an ndarray",
            "write `X @ w` for `X.dot(w)`, np.stack([a, b]) for np.array([a, b]), and make buffers with "
            "np.zeros_like(t); or leave the graph on purpose with .numpy() or .detach()",
        )
        return np.array(read_only(self._read()), dtype, copy=copy)

    def __float__(self) -> float:
        self._refuse_to_cut(
            "converting it to a float",
            "write np.exp(t) for math.exp(t), and make buffers with np.zeros_like(t); "
            "or leave the graph on purpose with .item()",
        )
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        return self._read().__index__()  # type: ignore[no-any-return]

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.item(), digits)

    def __bool__(self) -> bool:
        return bool(self._read())

    def __format__(self, spec: str) -> str:
        return format(self._read(), spec) if spec else str(self)

    def __repr__(self) -> str:
        kind = type(self).__name__
        value = np.array2string(np.asarray(example_of(self._value)), separator=", ", prefix=f"{kind}(")
        dtype = "" if self.dtype == np.float64 else f", dtype={self.dtype}"
        name = "" if self.name is None else f", name={self.name!r}"
        return f"{kind}({value}{dtype}{', requires_grad=True' * self.requires_grad}{name})"

    def __copy__(self) -> Tensor:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles and deep copies are leaves, with no tie to the original."""
        arguments = (self.numpy(), self.requires_grad, None, self.name)
        return type(self), arguments, {"_grad": None if self._grad is None else np.array(self._grad)}

    # Indexing and writing

    def __len__(self) -> int:
        if self.ndim == 0:
            raise TypeError("a 0-d tensor has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index: Any) -> Tensor:
        return METHODS["getitem"](self, index)  # type: ignore[no-any-return]

    def __setitem__(self, index: Any, value: Any) -> None:
        METHODS["setitem"](self, index, value)

    __iadd__, __isub__, __imul__ = _in_place(np.add), _in_place(np.subtract), _in_place(np.multiply)
    __itruediv__, __ipow__, __imatmul__ = _in_place(np.divide), _in_place(np.power), _in_place(np.matmul)
    __imod__, __ifloordiv__ = _in_place(np.remainder), _in_place(np.floor_divide)
    __iand__, __ior__, __ixor__ = map(_in_place, (np.bitwise_and, np.bitwise_or, np.bitwise_xor))

    def _become(self, result: Tensor) -> None:
        """Finish an in-place operation."""
        if not result._node.requires_grad:
            self._replace(result._value)
            return
        if self._node.requires_grad and self._node.op is None:
            raise RuntimeError(
                "a leaf that requires a gradient cannot be changed in place while recording; "
                "update it under `with tb.no_grad():`, or work on `t.copy()`"
            )
        self._replace(result._value, result._node)

    def _replace(self, value: Array, node: Node | None = None) -> None:
        """Take a new value. A leaf stays a leaf, and tensors that this is a view of become stale."""
        if tracer := current_modes().tracer:
            self = tracer.stand_in(self)
        if node is None and self._node.op is None:
            node = Node(self._node.requires_grad)
        if node is not None:
            self._point_at(node)
        # Not isinstance, to which a traced value passes for a NumPy scalar.
        self._value = np.asarray(value) if issubclass(type(value), np.generic) else value
        if self._unmerged:
            self._unmerged = frozenset()
        for base in self._bases() if self._base is not None else ():
            base._unmerged |= {id(self)}

    def _bases(self) -> Iterator[Tensor]:
        base = self._base
        while base is not None:
            yield base
            base = base._base

    def _point_at(self, node: Node) -> None:
        old, self._node = self._node, node
        node.name, node.holder = old.name, ref(self)
        if old.op is not None and old.holder() is self:  # only a leaf takes its earlier versions' gradients
            old.holder = lambda: None


def wrap(value: Array, node: Node, held: bool = True) -> Tensor:
    """A tensor around a value that the engine owns. Only a `held` one receives the node's gradient."""
    tensor = object.__new__(Tensor)
    tensor._value, tensor._node = value, node
    if held:
        node.holder = ref(tensor)
    return tensor
