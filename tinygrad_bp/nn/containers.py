"""Modules that only hold other modules."""

from __future__ import annotations

from collections.abc import Callable, ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, NoReturn, Self

from numpy.typing import ArrayLike

from ..core import Tensor
from .module import Module

Layer = Callable[..., Any]


class _Container(Module):
    """Its layers' names are their positions or keys alone, as in "0.weight"."""

    layers: Any

    def _attributes(self) -> list[tuple[str, object]]:
        return [(name.removeprefix("layers."), item) for name, item in super()._attributes()]

    def __len__(self) -> int:
        return len(self.layers)

    def __iter__(self) -> Iterator[Any]:
        yield from self.layers

    def __getitem__(self, key: Any) -> Any:
        return self.layers[key]

    def __setitem__(self, key: Any, layer: Layer) -> None:
        self.layers[key] = self._checked(layer)

    def __delitem__(self, key: Any) -> None:
        del self.layers[key]

    def _checked(self, layer: Layer) -> Layer:
        if isinstance(layer, type) or not callable(layer):
            raise TypeError(
                f"{type(self).__name__} takes layers one by one, such as Linear(3, 4) and ReLU(), "
                f"not {layer if isinstance(layer, type) else 'a ' + type(layer).__name__}"
            )
        return layer


class _Series(_Container):
    def append(self, module: Layer) -> Self:
        """Add a layer at the end."""
        return self.extend([module])

    def extend(self, modules: Iterable[Layer]) -> Self:
        """Add layers at the end."""
        self.layers.extend([*map(self._checked, modules)])
        return self

    __iadd__ = extend

    def insert(self, index: int, module: Layer) -> None:
        """Add a layer before the one at `index`."""
        self.layers.insert(index, self._checked(module))

    def add_module(self, name: str, module: Layer | None) -> NoReturn:
        """Refused, as a layer with a name would have no place in the order."""
        raise TypeError(f"{type(self).__name__} numbers its layers; for `add_module`, write `append(layer)`")

    def _child_descriptions(self, ancestors: tuple[Module, ...]) -> dict[str, str]:
        names = {str(i): getattr(layer, "__name__", type(layer).__name__) for i, layer in enumerate(self)}
        return names | super()._child_descriptions(ancestors)


class Sequential(_Series):
    """Layers, or any functions, applied one after another."""

    def __init__(self, *layers: Layer) -> None:
        self.layers = [*map(self._checked, layers)]

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Module) and type(self).forward is Sequential.forward:
            raise TypeError(
                f"a Sequential would not run its attribute `{name}`; use append, or define forward"
            )
        super().__setattr__(name, value)

    def forward(self, x: ArrayLike | Tensor) -> Tensor:
        result: Any = x
        for layer in self.layers:
            result = layer(result)
        return result  # type: ignore[no-any-return]

    def __getitem__(self, index: int | slice) -> Any:
        return Sequential(*self.layers[index]) if isinstance(index, slice) else self.layers[index]


class ModuleList(_Series):
    """A list of layers. A plain list in a module does as well."""

    def __init__(self, modules: Iterable[Layer] | None = None) -> None:
        self.layers = [] if modules is None else [*map(self._checked, modules)]

    def __getitem__(self, index: int | slice) -> Any:
        return ModuleList(self.layers[index]) if isinstance(index, slice) else self.layers[index]


class ModuleDict(_Container):
    """A dict of layers, which are its attributes too. A plain dict in a module does as well."""

    def __init__(self, modules: Mapping[str, Layer] | Iterable[tuple[str, Layer]] | None = None) -> None:
        self.update(modules or {})

    @property
    def layers(self) -> dict[str, Any]:
        """The layers by name, in a new dict."""
        return {name: item for name, item in vars(self).items() if callable(item)}

    def update(self, modules: Mapping[str, Layer] | Iterable[tuple[str, Layer]]) -> None:
        """Add or replace layers."""
        for name, layer in dict(modules).items():
            self[name] = layer

    def __setitem__(self, name: str, layer: Layer) -> None:
        self.add_module(name, self._checked(layer))

    def __delitem__(self, name: str) -> None:
        del vars(self)[name]

    def keys(self) -> KeysView[str]:
        """The layers' names."""
        return self.layers.keys()

    def values(self) -> ValuesView[Any]:
        """The layers."""
        return self.layers.values()

    def items(self) -> ItemsView[str, Any]:
        """Each name with its layer."""
        return self.layers.items()
