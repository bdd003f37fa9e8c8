"""`Module`: an object whose parameters are found by walking its attributes."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from textwrap import indent
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..core import Tensor
from ..core.modes import current_modes
from ..state import fitted_state
from ..transforms.wrapping import unwrapped


class Parameter(Tensor):
    """A tensor that a module trains and saves. Set `requires_grad = False` to freeze it."""

    def __init__(
        self, data: Any, requires_grad: bool = True, dtype: DTypeLike | None = None, name: str | None = None
    ) -> None:
        super().__init__(data, requires_grad, dtype, name)


class Buffer(Tensor):
    """A tensor that a module saves but does not train."""


class Module:
    """The base of layers and models. Set attributes in `__init__`, and define `forward`.

    Parameters and modules are found in attributes, and in lists, tuples and dicts at any depth.
    """

    training = True

    def forward(self, *args: Any, **options: Any) -> Any:
        """What calling the module computes."""
        raise NotImplementedError(f"{type(self).__name__} must define forward()")

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self.forward(*args, **options)

    def __setattr__(self, name: str, value: Any) -> None:
        # Plain data in the place of a parameter or a buffer would silently drop out of training and saving.
        old = vars(self).get(name)
        if isinstance(old, Buffer) and not isinstance(value, Buffer | Parameter | None):
            value = Buffer(value)
        elif isinstance(old, Parameter) and _is_plain_data(value) and not current_modes().in_transform:
            raise TypeError(
                f"`{name}` is a parameter, and a plain or computed value in its place would not be trained "
                f"or saved; set its value with `.{name}.data = ...`, or assign an nn.Parameter"
            )
        elif isinstance(value, Tensor) and _hides_its_leaf(value):
            raise TypeError(
                f"`{name}` is computed from a parameter that nothing keeps, so it would not be trained; "
                "scale the array first, as in nn.Parameter(0.01 * array)"
            )
        super().__setattr__(name, value)

    def register_buffer(self, name: str, value: Any) -> None:
        """Set an attribute that `state_dict` includes and optimisers leave alone."""
        setattr(self, name, Buffer(value))

    def _members(self) -> Iterator[tuple[str, Module | Tensor]]:
        """This module's own tensors and direct submodules."""
        return _found_in(vars(self).items())

    def _descendants(self, ancestors: tuple[Module, ...] = ()) -> Iterator[tuple[str, Module | Tensor]]:
        for name, member in self._members():
            if isinstance(member, Tensor):
                yield name, member
            elif member not in (self, *ancestors):
                yield name, member
                for inner_name, inner in member._descendants((self, *ancestors)):
                    yield f"{name}.{inner_name}", inner

    def named_parameters(self) -> list[tuple[str, Tensor]]:
        """Each parameter with its dotted name. A shared one is listed once, and frozen ones are included."""
        names: dict[Tensor, str] = {}
        for name, member in self._descendants():
            if isinstance(member, Tensor) and _is_parameter(member):
                names.setdefault(member, name)
        return [(name, parameter) for parameter, name in names.items()]

    def parameters(self) -> list[Tensor]:
        """The parameters, for an optimiser."""
        return [parameter for _, parameter in self.named_parameters()]

    def modules(self) -> list[Module]:
        """This module and every module inside it."""
        inner = [member for _, member in self._descendants() if isinstance(member, Module)]
        return list({id(module): module for module in [self, *inner]}.values())

    def train(self, mode: bool = True) -> Self:
        """Switch dropout and batch normalisation to training, which is how modules start."""
        for module in self.modules():
            module.training = mode
        return self

    def eval(self) -> Self:
        """Switch dropout and batch normalisation to evaluation."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze or thaw every parameter."""
        for parameter in self.parameters():
            if type(parameter) is Tensor:  # once frozen, it would pass for a constant and go unsaved
                parameter.__class__ = Parameter
            parameter.requires_grad = requires_grad
        return self

    def zero_grad(self) -> None:
        """Set every parameter's gradient to `None`."""
        for parameter in self.parameters():
            parameter.grad = None

    def _stored(self) -> dict[str, Tensor]:
        return {
            name: member
            for name, member in self._descendants()
            if isinstance(member, Buffer) or (isinstance(member, Tensor) and _is_parameter(member))
        }

    def state_dict(self) -> dict[str, NDArray[Any]]:
        """Copies of the parameters and buffers, by dotted name."""
        return {name: tensor.numpy() for name, tensor in self._stored().items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take all values from `state`. If any key is missing, unexpected or misshapen, take none."""
        stored = self._stored()
        for name, value in fitted_state(state, stored, type(self).__name__).items():
            stored[name]._replace(value)

    def extra_repr(self) -> str:
        """The settings to show in `repr`: by default, the attributes that are numbers, text or sizes."""
        return ", ".join(
            f"{name}={value!r}" for name, value in vars(self).items() if _is_setting(name, value)
        )

    def _children(self, ancestors: tuple[Module, ...]) -> dict[str, str]:
        return {
            name: member._describe((self, *ancestors))
            for name, member in self._members()
            if isinstance(member, Module) and member not in (self, *ancestors)
        }

    def _describe(self, ancestors: tuple[Module, ...]) -> str:
        children = "".join(
            indent(f"({name}): {text}\n", "  ") for name, text in self._children(ancestors).items()
        )
        inside = self.extra_repr() + (children and f"\n{children}")
        total = sum(parameter.size for parameter in self.parameters())
        frozen = sum(parameter.size for parameter in self.parameters() if not parameter.requires_grad)
        counts = f"  # {total:,} parameters" * bool(total) + f", {frozen:,} frozen" * bool(frozen)
        return f"{type(self).__name__}({inside}){counts}"

    def __repr__(self) -> str:
        return self._describe(())


def _found_in(items: Iterable[tuple[Any, Any]]) -> Iterator[tuple[str, Module | Tensor]]:
    for key, item in items:
        if isinstance(item := unwrapped(item), Module | Tensor):
            yield str(key), item
        elif isinstance(item, dict | list | tuple | deque):
            inner = item.items() if isinstance(item, dict) else enumerate(item)
            yield from ((f"{key}.{name}", member) for name, member in _found_in(inner))
        elif isinstance(item, set | frozenset) and any(isinstance(part, Module | Parameter) for part in item):
            raise TypeError(f"`{key}` keeps layers in a set, whose order can change; use a list or a dict")


def _is_parameter(tensor: Tensor) -> bool:
    return isinstance(tensor, Parameter) or (tensor.requires_grad and tensor._node.op is None)


def _is_plain_data(value: Any) -> bool:
    if isinstance(value, Tensor):
        return not (_is_parameter(value) or isinstance(value, Buffer))
    return isinstance(value, np.ndarray | list | float | int)


def _hides_its_leaf(tensor: Tensor) -> bool:
    sources = [node for node in tensor._node.parents if node is not None and node.requires_grad]
    return bool(sources) and all(node.op is None and node.holder() is None for node in sources)


def _is_setting(name: str, value: Any) -> bool:
    is_size = isinstance(value, tuple) and all(isinstance(n, int) for n in value)
    is_short = isinstance(value, int | float) or (isinstance(value, str) and len(value) < 40)
    return name != "training" and not name.startswith("_") and (is_size or is_short)


class Sequential(Module):
    """Layers, or any functions, applied one after another."""

    def __init__(self, *layers: Callable[..., Any]) -> None:
        if not all(callable(layer) and not isinstance(layer, type) for layer in layers):
            raise TypeError("Sequential takes layers one by one, as in Sequential(Linear(3, 4), ReLU())")
        self.layers = list(layers)

    def _members(self) -> Iterator[tuple[str, Module | Tensor]]:
        return ((name.removeprefix("layers."), member) for name, member in super()._members())

    def _children(self, ancestors: tuple[Module, ...]) -> dict[str, str]:
        names = {
            str(i): getattr(layer, "__name__", type(layer).__name__) for i, layer in enumerate(self.layers)
        }
        return names | super()._children(ancestors)

    def forward(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x

    def __len__(self) -> int:
        return len(self.layers)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.layers)

    def __getitem__(self, index: int | slice) -> Any:
        return Sequential(*self.layers[index]) if isinstance(index, slice) else self.layers[index]

    def __setitem__(self, index: int, layer: Callable[..., Any]) -> None:
        self.layers[index] = layer
