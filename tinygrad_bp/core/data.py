"""`tensor.data`: an ndarray that can be written to without changing a recorded graph."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .arrays import Array, read_only
from .dispatch import METHODS
from .spellings import Advising
from .views import sharing_of


class Data(np.ndarray[Any, Any], Advising):
    """What `tensor.data` returns. A write gives the tensor a new array, so graphs keep the old one."""

    tensor: Any = None
    source: Array = None  # the tensor's value, of which this is the whole; slices have none

    def __array_finalize__(self, parent: Any) -> None:
        if not self.flags.owndata:
            self.tensor = getattr(parent, "tensor", None)

    @classmethod
    def of(cls, tensor: Any, value: Array) -> "Data":
        data: Data = read_only(np.asarray(value)).view(cls)
        data.tensor, data.source = tensor, value
        return data

    def _write(self, change: Callable[[Array], object], in_place: bool = False) -> Array:
        if self.flags.writeable:  # a copy, which is the user's own
            change(self.view(np.ndarray))
            return self
        array = np.array(self)
        change(array)
        if self.source is None and in_place:  # a slice: stale until `t.data[i] -= x` assigns it back
            sharing_of(self.tensor).unmerged |= {id(array)}
            return array
        if self.tensor._value is not self.source:
            raise ValueError("this is a read-only slice or old copy of `.data`; write `t.data[i, j] = x`")
        self.tensor._replace(array)
        return Data.of(self.tensor, array)

    def __setitem__(self, index: Any, value: Any) -> None:
        self._write(lambda array: array.__setitem__(index, value))

    # PyTorch's ways to give a parameter its first values, as in `layer.bias.data.zero_()`.

    def copy_(self, source: Any) -> Array:
        """Take these values."""
        return self._write(lambda array: array.__setitem__(..., source))

    fill_ = copy_

    def zero_(self) -> Array:
        """Fill with 0."""
        return self.copy_(0)

    def uniform_(self, a: float = 0.0, b: float = 1.0) -> Array:
        """Fill with draws from U(a, b)."""
        return self.copy_(METHODS["generator"]().uniform(a, b, self.shape))

    def normal_(self, mean: float = 0.0, std: float = 1.0) -> Array:
        """Fill with draws from N(mean, std²)."""
        return self.copy_(METHODS["generator"]().normal(mean, std, self.shape))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        target = inputs[0] if method == "at" else options.get("out", [None])[0]

        def run(array: Array) -> Any:
            named = {key: _plain(option, target, array) for key, option in options.items()}
            return getattr(ufunc, method)(*_plain(inputs, target, array), **named)

        return target._write(run, in_place=method != "at") if isinstance(target, Data) else run(target)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array.view(np.ndarray)

    def __repr__(self) -> str:
        return repr(self.view(np.ndarray))


def _plain(item: Any, target: Any, array: Array) -> Any:
    """A ufunc's argument without `Data` in it, and with `array` in the place of `target`."""
    if type(item) is tuple:
        return tuple(_plain(part, target, array) for part in item)
    if item is target:
        return array
    return item.view(np.ndarray) if isinstance(item, Data) else item
