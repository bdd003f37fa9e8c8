"""The basic layers. A layer keeps parameters and settings for a function in `functional`."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..core import Tensor, Value
from ..random import generator
from . import functional as F
from .functional.basic import padding_row
from .module import Module, Parameter

T = TypeVar("T", Tensor, Value)


class Stateless(Module):
    """A layer without parameters, which gives an ndarray for an ndarray."""

    if TYPE_CHECKING:  # mypy cannot read a generic signature off `forward`

        def __call__(self, x: T) -> T: ...


class MaybeInPlace(Stateless):
    """A layer that, given `inplace=True`, writes its result to its input."""

    inplace = False

    def __init__(self, inplace: bool = False) -> None:
        if inplace:  # otherwise it stays out of `repr`
            self.inplace = True


class Affine(Module):
    """A layer with a weight and an optional bias, both uniform within ±1/√(the size of `weight[0]`)."""

    def _initialise(self, shape: tuple[int, ...], outputs: int, bias: bool, dtype: DTypeLike) -> None:
        if min(shape) < 1:
            raise ValueError(
                f"{type(self).__name__} needs sizes of at least 1, but its weight would be {shape}"
            )
        bound = 1 / math.sqrt(math.prod(shape[1:]))
        self.weight = Parameter(generator().uniform(-bound, bound, shape), dtype=dtype)
        self.bias = Parameter(generator().uniform(-bound, bound, outputs), dtype=dtype) if bias else None


class Linear(Affine):
    """`x @ weight.T + bias`, where `weight` is (out_features, in_features)."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, *, dtype: DTypeLike = np.float32
    ) -> None:
        self.in_features, self.out_features = in_features, out_features
        self._initialise((out_features, in_features), out_features, bias, dtype)

    def forward(self, x: ArrayLike | Tensor) -> Tensor:
        return F.linear(x, self.weight, self.bias)


class Embedding(Module):
    """A table of vectors, drawn from N(0, 1) and looked up by integer.

    The row `padding_idx` starts at 0 and gets no gradient.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        dtype: DTypeLike = np.float32,
    ) -> None:
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = None if padding_idx is None else padding_row(padding_idx, num_embeddings)
        table = generator().standard_normal((num_embeddings, embedding_dim))
        if self.padding_idx is not None:
            table[self.padding_idx] = 0
        self.weight = Parameter(table, dtype=dtype)

    def forward(self, x: ArrayLike | Tensor) -> Tensor:
        return F.embedding(x, self.weight, self.padding_idx)


class Dropout(MaybeInPlace):
    """While training, zero each entry with probability `p` and scale the rest by 1 / (1 − p)."""

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        self.p = p
        super().__init__(inplace)

    def forward(self, x: T) -> T:
        return F.dropout(x, self.p, self.training, self.inplace)


class Identity(Stateless):
    """Returns its input. It takes any arguments, so that it can stand in for any layer."""

    def __init__(self, *args: object, **options: object) -> None:
        pass

    def forward(self, x: T) -> T:
        return x


class Flatten(Stateless):
    """Merge the axes from `start_dim` to `end_dim` into one."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, x: T) -> T:
        return F.flatten(x, self.start_dim, self.end_dim)


class Unflatten(Stateless):
    """Split the axis `dim` into axes of the lengths `unflattened_size`, of which one may be −1."""

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        self.dim, self.unflattened_size = dim, tuple(unflattened_size)

    def forward(self, x: T) -> T:
        axis = np.lib.array_utils.normalize_axis_index(self.dim, x.ndim)
        return x.reshape(*x.shape[:axis], *self.unflattened_size, *x.shape[axis + 1 :])
