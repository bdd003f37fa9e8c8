"""Hypothesis strategies for tensors, operands that fit together, and small networks."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..core import Tensor
from ..nn import MLP
from ..random import get_rng_state, repeating

try:
    from hypothesis import strategies as st
    from hypothesis.extra import numpy as hnp
except ImportError as error:
    raise ImportError(
        'check_gradients, check_layer and strategies need Hypothesis: pip install "tinygrad_bp[testing]"'
    ) from error

Shape = int | tuple[int, ...] | st.SearchStrategy[tuple[int, ...]]
Elements = st.SearchStrategy[float]


def tensors(
    shape: Shape | None = None,
    *,
    elements: Elements | None = None,
    dtype: DTypeLike = np.float64,
    requires_grad: bool = True,
) -> st.SearchStrategy[Tensor]:
    """Leaf tensors. By default they have up to three axes of up to four entries, between -10 and 10."""
    shape = hnp.array_shapes(min_dims=0, max_dims=3, max_side=4) if shape is None else shape
    elements = st.floats(-10, 10, allow_subnormal=False, width=32) if elements is None else elements
    arrays = hnp.arrays(np.float64, shape, elements=elements, fill=st.nothing())
    return arrays.map(lambda array: Tensor(array, requires_grad, dtype))


def broadcastable(
    count: int = 2, *, max_dims: int = 3, max_side: int = 4, **options: Any
) -> st.SearchStrategy[tuple[Tensor, ...]]:
    """Tuples of `count` tensors that broadcast together. `options` are those of `tensors`."""
    shapes = hnp.mutually_broadcastable_shapes(num_shapes=count, max_dims=max_dims, max_side=max_side)
    return _operands(shapes, options)


def matmul_operands(
    *, max_batch_dims: int = 2, max_side: int = 4, **options: Any
) -> st.SearchStrategy[tuple[Tensor, ...]]:
    """Pairs for `a @ b`: vectors, matrices, and stacks that broadcast. `options` are those of `tensors`."""
    shapes = hnp.mutually_broadcastable_shapes(
        signature=np.matmul.signature, max_dims=max_batch_dims, max_side=max_side
    )
    return _operands(shapes, options)


def _operands(
    shapes: st.SearchStrategy[hnp.BroadcastableShapes], options: dict[str, Any]
) -> st.SearchStrategy[tuple[Tensor, ...]]:
    return shapes.flatmap(lambda drawn: st.tuples(*(tensors(s, **options) for s in drawn.input_shapes)))


class Network(NamedTuple):
    """A float64 `MLP`, a batch with a sample in each row, and targets between 0 and 1."""

    model: MLP
    x: NDArray[np.float64]
    target: NDArray[np.float64]
    activation: str  # follows every layer, the last one too


@st.composite
def networks(
    draw: st.DrawFn,
    *,
    max_layers: int = 3,
    max_width: int = 4,
    max_batch: int = 4,
    activations: Sequence[str] = ("sigmoid", "tanh", "relu"),
) -> Network:
    """Small fully connected networks, each with a batch. Hypothesis draws the weights, so they shrink."""

    def array(shape: tuple[int, ...], low: float, high: float) -> NDArray[np.float64]:
        return draw(tensors(shape, elements=st.floats(low, high, allow_subnormal=False, width=32))).numpy()

    sizes = draw(st.lists(st.integers(1, max_width), min_size=2, max_size=max_layers + 1))
    activation, batch = draw(st.sampled_from(activations)), draw(st.integers(1, max_batch))
    with repeating(get_rng_state()):  # its first weights are not to use up the caller's random numbers
        model = MLP(sizes, activation, activation, dtype=np.float64)
    model.load_state_dict({name: array(p.shape, -2, 2) for name, p in model.named_parameters()})
    return Network(model, array((batch, sizes[0]), -2, 2), array((batch, sizes[-1]), 0, 1), activation)
