"""`Tensor`: a handle on a value, and on the node that made it.

Values and nodes never change. In-place syntax only points the handle at new ones.
Its operators, such as `+` and `*`, are in dispatch.py.
"""

from __future__ import annotations

from threading import Lock
from typing import TYPE_CHECKING, Any, Self
from weakref import ref

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .arrays import Value, as_array
from .discards import gradients
from .dispatch import stacked
from .errors import no_gradient
from .graph import Node, topological_order
from .memory import SMALL, release
from .modes import current_modes, this_thread
from .shares import in_dtype, seed_for
from .walk import NodeView
from .writes import Writable

if TYPE_CHECKING:
    from .views import Sharing

_ACCUMULATING = Lock()  # NumPy's addition lets other threads run, and one of two sums would be lost


class Tensor(Writable):
    """An array that records what is computed from it, so that `backward()` can find gradients.

    It copies `data`. Integers become float64 if `requires_grad` is set. `name` shows in drawings.
    Made of a list of tensors, it passes its gradient on to them.
    """

    _value: Value
    _node: Node
    _grad: Value | None = None
    _grad_is_private = False  # until someone asks for `.grad`, it may share memory with other gradients
    _sharing: Sharing | None = None

    def __init__(
        self,
        data: ArrayLike | Tensor,
        requires_grad: bool = False,
        dtype: DTypeLike | None = None,
        name: str | None = None,
    ) -> None:
        whole = stacked(data)  # `data` itself, unless that is a list with tensors in it
        if whole is not data and isinstance(whole, Tensor) and not requires_grad:  # stay in their graph
            Tensor.__init__(self, whole.detach(), dtype=dtype, name=name)
            self._become(whole.astype(self.dtype, copy=False))
            return
        value = as_array(whole, copy=True, dtype=dtype)
        if requires_grad and value.dtype.kind != "f" and dtype is None:
            value = value.astype(np.float64)
        self._value, self._node = value, Node(False)
        self.name, self.requires_grad = name, requires_grad

    def backward(self, grad: ArrayLike | Tensor | None = None, retain_graph: bool = False) -> None:
        """Add this tensor's gradient with respect to each leaf to that leaf's `.grad`.

        `grad` is the gradient of this tensor itself, which only a scalar can leave out.
        The graph's memory is released unless `retain_graph` is set.
        """
        if current_modes().in_transform:
            raise RuntimeError("call backward() outside the transforms; inside them, use tb.grad")
        root = self._resolved()._node
        if not root.requires_grad:
            raise no_gradient()
        seed, order = seed_for(self._read(), grad), topological_order(root)
        grads = gradients(order, seed, keep=retain_graph)  # `propagate`, and once more after a NaN
        with _ACCUMULATING:
            for node, went_through in order.items():
                g = grads.get(node)
                node.grad = g if g is not None and (retain_graph or g.size <= SMALL) else None
                if g is not None and (tensor := node.holder()) is not None:
                    if node.op is None and tensor._grad is not None:  # a leaf adds up all passes
                        g = tensor._grad + g
                    tensor._grad, tensor._grad_is_private = in_dtype(g, tensor._value.dtype), False
                if went_through and not retain_graph:
                    release(node)

    @property
    def grad(self) -> Any:
        """`None`, or an ndarray of this tensor's shape and dtype that shares memory with nothing."""
        self = self._resolved()
        if self._grad is not None and not self._grad_is_private:
            self._grad, self._grad_is_private = np.copy(self._grad, order="C"), True
        return self._grad

    @grad.setter
    def grad(self, grad: ArrayLike | Tensor | None) -> None:
        self = self._resolved()
        if grad is None:
            self._grad = None
        elif grad is not self._grad:
            self._grad, self._grad_is_private = self._fitting(grad, "grad"), True

    @property
    def requires_grad(self) -> bool:
        """Whether ops on this tensor are recorded. Set it on a leaf to freeze or thaw it."""
        return self._resolved()._node.requires_grad

    @requires_grad.setter
    def requires_grad(self, required: bool) -> None:
        self = self._resolved()
        if required and self.dtype.kind != "f":
            raise TypeError(f"only floats have gradients, not {self.dtype}; leave out `dtype`, or use astype")
        if self._node.op is None:
            self._point_at(Node(bool(required)))
        elif not required:
            raise RuntimeError("only a leaf can stop requiring a gradient; use .detach()")

    @property
    def node(self) -> NodeView:
        """The step of the graph that made this tensor, to look at."""
        return NodeView(self._resolved()._node, self._read())

    def named(self, name: str) -> Self:
        """Set the name and return this same tensor."""
        self.name = name
        return self

    def detach(self) -> Tensor:
        """An independent tensor of the same value, through which no gradient flows."""
        return wrap(self._read(), Node(False))

    def _resolved(self) -> Tensor:
        """This tensor, unless jit or checkpoint has put another in its place."""
        interpreter = this_thread.modes.get().interpreter
        return self if interpreter is None else interpreter.resolve(self)

    def _read(self) -> Value:
        """The value, after a check that no write through a view has made it stale."""
        if interpreter := this_thread.modes.get().interpreter:
            self = interpreter.resolve(self)
        if self._sharing is not None:
            self._sharing.before_reading()
        return self._value


def wrap(value: Value, node: Node, held: bool = True) -> Tensor:
    """A tensor around a value that the engine owns. Only a `held` one receives the node's gradient."""
    tensor = object.__new__(Tensor)
    tensor._value, tensor._node = value, node
    if held:
        node.holder = ref(tensor)
    return tensor
