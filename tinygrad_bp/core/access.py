"""What the layers above the engine may do with a tensor, beyond its public interface."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from weakref import ref

import numpy as np

from .arrays import Array, Value
from .graph import Node, Op, nobody
from .modes import current_modes
from .tensor import Tensor, wrap


def op_of(declared: Callable[..., Array]) -> Op:
    """The op behind a function that `declare` returned."""
    op: Op = vars(declared)["op"]
    return op


def node_of(tensor: Tensor) -> Node:
    return tensor._resolved()._node


def own_node(tensor: Tensor) -> Node:
    """For an interpreter: the node that this very handle points at."""
    return tensor._node


def own_value(tensor: Tensor) -> Value:
    return tensor._value


def value_of(item: Array) -> Array:
    """A tensor's own array, which must not be written to. Anything else is returned as it is."""
    return item._read() if isinstance(item, Tensor) else item


def constant_of(item: Array, use: str, rewrite: str = "") -> Array:
    """The same, but it raises if that would lose a gradient."""
    return item._as_constant(use, rewrite) if isinstance(item, Tensor) else item


def gradient_of(tensor: Tensor) -> Value | None:
    """`.grad` without its copy, so it must not be written to."""
    return tensor._resolved()._grad


def with_gradients(tensors: Iterable[Tensor], start: int) -> list[tuple[int, Value, Value]]:
    """The position, the value and the gradient of each tensor that has a gradient and is not frozen."""
    if interpreter := current_modes().interpreter:
        tensors = map(interpreter.resolve, tensors)
    return [
        (i, tensor._value if tensor._sharing is None else tensor._read(), tensor._grad)
        for i, tensor in enumerate(tensors, start)
        if tensor._node.requires_grad and tensor._grad is not None
    ]


def set_gradient(tensor: Tensor, grad: Value | None) -> None:
    tensor = tensor._resolved()
    tensor._grad, tensor._grad_is_private = grad, False


def zero_gradients(tensors: Iterable[Tensor], set_to_none: bool) -> None:
    if interpreter := current_modes().interpreter:
        tensors = map(interpreter.resolve, tensors)
    for tensor in tensors:
        if set_to_none:
            tensor._grad = None
        elif tensor._grad is not None:
            tensor._grad, tensor._grad_is_private = np.zeros(tensor.shape, tensor.dtype), False


# Gives a tensor an array of its shape and dtype that nobody will write to.
assign: Callable[[Tensor, Value], None] = Tensor._replace
# Gives a tensor a result's value and place in the graph, as `+=` does.
overwrite: Callable[[Tensor, Array], None] = Tensor._become


def alias(tensor: Tensor, with_gradient: bool = False) -> Tensor:
    """A second handle on a tensor's present value and node."""
    handle = wrap(tensor._read(), node_of(tensor), held=False)
    if with_gradient:
        handle._grad = gradient_of(tensor)
    return handle


class Shadow(Tensor):
    """A leaf that works in the place of another tensor, and asks for that one's gradient only if it must."""

    def __init__(self, value: Array, like: Node, first_gradient: Callable[[], Array]) -> None:
        self._value, self._first_gradient = value, first_gradient
        self._node = Node(like.requires_grad)
        self._node.name, self._node.holder = like.name, ref(self)
        self._gradients: list[Array] = []  # the latest, if there has been any
        self._is_new = False

    @property
    def _grad(self) -> Array:
        if not self._gradients:
            self._gradients, self._first_gradient = [self._first_gradient()], nobody
        return self._gradients[0]

    @_grad.setter
    def _grad(self, grad: Array) -> None:
        self._gradients, self._first_gradient, self._is_new = [grad], nobody, True

    def has_new_gradient(self) -> bool:
        return self._is_new

    def new_gradient(self) -> Array:
        return self._grad if self._is_new else None


def become(tensor: Tensor, other: Tensor) -> None:
    """Let a tensor take another's place in the graph, whatever its dtype."""
    tensor._value, tensor._node, tensor._sharing = other._read(), other._node, None
    tensor._node.holder = ref(tensor)


@contextmanager
def restoring(tensors: Iterable[Tensor]) -> Iterator[None]:
    """Afterwards, undo all that has happened to these tensors."""
    saved = {tensor: vars(tensor).copy() for tensor in tensors}
    try:
        yield
    finally:
        for tensor, attributes in saved.items():
            tensor.__dict__ = attributes


# The same as text, for generated code, in which a call would cost more than the work.
READ_VALUE = "({0}._value if {0}._sharing is None else {0}._read())"
READ_GRADIENT = "{0}._grad"
READ_NODE = "{0}._node"
WRITE_VALUE = "if {0}._sharing is None: {0}._value = {1}\nelse: {0}._replace({1})"
WRITE_GRADIENT = "{0}._grad = {1}; {0}._grad_is_private = False"
