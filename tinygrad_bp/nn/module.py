"""`Module`: an object whose parameters are found by walking its attributes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from textwrap import indent
from typing import Any, ParamSpec, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ..core import Tensor
from ..core.access import assign, own_node, own_value
from ..core.interpreter import at_work
from ..core.modes import current_modes
from ..state import fitted_state, misfit
from ..transforms.checkpoint import Replay
from .holdings import held_by, unpacked

# The modules whose `train()` is under way. A layer may refer to its parent, which must not start again.
_SWITCHING: ContextVar[tuple[Module, ...]] = ContextVar("switching", default=())
_SETTINGS = (int, float, str)  # most attributes; passing over them early keeps `parameters()` quick


P = ParamSpec("P")
R = TypeVar("R", covariant=True)


class _HasForward(Protocol[P, R]):
    """Lets a type checker give a module's call the signature of its `forward`."""

    def forward(self, *args: P.args, **options: P.kwargs) -> R: ...


class Parameter(Tensor):
    """A tensor that a module trains and saves. Set `requires_grad = False` to freeze it."""

    def __init__(
        self, data: Any, requires_grad: bool = True, dtype: DTypeLike | None = None, name: str | None = None
    ) -> None:
        super().__init__(data, requires_grad, dtype, name)


class Buffer(Tensor):
    """A tensor that a module saves but does not train."""


class Trainable(Tensor):
    """What a plain tensor that requires a gradient becomes in a module, so that frozen it is still saved."""


class Module:
    """The base of layers and models. Set attributes in `__init__`, and define `forward`.

    Parameters and modules are found in attributes, in lists, tuples and dicts at any depth, and in what
    bound methods, partials and closures hold.
    """

    training = True

    def forward(self, *args: Any, **options: Any) -> Any:
        """What calling the module computes."""
        raise NotImplementedError(f"{type(self).__name__} must define forward()")

    def __call__(self: _HasForward[P, R], *args: P.args, **options: P.kwargs) -> R:
        return self.forward(*args, **options)

    def __setattr__(self, name: str, value: Any) -> None:
        # Plain data in the place of a parameter or a buffer would silently drop out of training and saving.
        old = vars(self).get(name)
        if isinstance(old, Buffer) and value is not old and not isinstance(value, Parameter | None):
            if at_work(Replay):  # `checkpoint` has run this assignment before
                return
            value = value if isinstance(value, Buffer) else Buffer(value)
            if interpreter := current_modes().interpreter:
                interpreter.before_writing(old, own_value(value))
        elif _would_drop_out(old, value) and not current_modes().in_transform:
            raise TypeError(
                f"`{name}` is a parameter, and a plain or computed value in its place would not be trained "
                f"or saved; set its value with `.{name}.data = ...`, or assign an nn.Parameter"
            )
        elif isinstance(value, Tensor) and _hides_its_leaf(value):
            raise TypeError(
                f"`{name}` is computed from a parameter that nothing keeps, so it would not be trained; "
                "scale the array first, as in nn.Parameter(0.01 * array)"
            )
        if value is not old:
            for _, item in unpacked(name, value):
                _adopt(item)
        super().__setattr__(name, value)

    def register_buffer(self, name: str, value: Any) -> None:
        """Set an attribute that `state_dict` includes and optimisers leave alone."""
        setattr(self, name, Buffer(value))

    def _attributes(self) -> Iterator[tuple[str, object]]:
        for name, value in vars(self).items():
            if not isinstance(value, _SETTINGS):
                yield from unpacked(name, value)

    def _members(self, in_functions: bool = False) -> Iterator[tuple[str, Module | Tensor]]:
        """This module's own tensors and direct submodules, perhaps with those that its functions hold."""
        for name, item in self._attributes():
            if isinstance(item, Module | Tensor):
                _adopt(item)  # it may have been put into a list since that was assigned
                yield name, item
            elif isinstance(item, set | frozenset) and any(isinstance(p, Module | Parameter) for p in item):
                raise TypeError(
                    f"`{name}` keeps layers in a set, whose order can change; use a list or a dict"
                )
            elif in_functions and callable(item):
                for inner_name, inner in held_by(name, item):
                    if isinstance(inner, Tensor) or (isinstance(inner, Module) and not inner._owns(item)):
                        _adopt(inner)
                        yield inner_name, inner

    def _owns(self, function: object) -> bool:
        """A function that refers back to the model around it does not make that model a part of a layer."""
        modules = [self, *(member for _, member in self._walk(False) if isinstance(member, Module))]
        return any(item is function for module in modules for _, item in module._attributes())

    def _walk(
        self, in_functions: bool, ancestors: tuple[Module, ...] = ()
    ) -> Iterator[tuple[str, Module | Tensor]]:
        for name, member in self._members(in_functions):
            if isinstance(member, Tensor):
                yield name, member
            elif not _is_among(member, (self, *ancestors)):
                yield name, member
                for inner_name, inner in member._walk(in_functions, (self, *ancestors)):
                    yield f"{name}.{inner_name}", inner

    def _descendants(self) -> list[tuple[str, Module | Tensor]]:
        """Everything inside. What only a function holds comes last, so it moves no other's name or index."""
        direct = list(self._walk(in_functions=False))
        seen = {id(member) for _, member in direct}
        return direct + [pair for pair in self._walk(in_functions=True) if id(pair[1]) not in seen]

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
        self.training = mode
        token = _SWITCHING.set((*_SWITCHING.get(), self))
        try:
            for _, child in self._members(in_functions=True):
                if isinstance(child, Module) and not _is_among(child, _SWITCHING.get()):
                    child.train(mode)  # which a subclass may override
        finally:
            _SWITCHING.reset(token)
        return self

    def eval(self) -> Self:
        """Switch dropout and batch normalisation to evaluation."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze or thaw every parameter."""
        for tensor in stored_tensors(self).values():
            is_plain = isinstance(tensor, Trainable)
            if _is_parameter(tensor) or (is_plain and requires_grad):
                if is_plain:  # so that it stays in `parameters()` when frozen
                    tensor.__class__ = Parameter
                tensor.requires_grad = requires_grad
        return self

    def zero_grad(self) -> None:
        """Set every parameter's gradient to `None`."""
        for parameter in self.parameters():
            parameter.grad = None

    def state_dict(self) -> dict[str, NDArray[Any]]:
        """Copies of the parameters and buffers, by dotted name."""
        return {name: tensor.numpy() for name, tensor in stored_tensors(self).items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take all values from `state`. If any key is missing, unexpected or does not fit, take none."""
        stored = stored_tensors(self)
        for name, value in fitted_to(self, state).items():
            assign(stored[name], value)

    def extra_repr(self) -> str:
        """The settings to show in `repr`: by default, the attributes that are numbers, text or sizes."""
        return ", ".join(
            f"{name}={value!r}" for name, value in vars(self).items() if _is_setting(name, value)
        )

    def _children(self, ancestors: tuple[Module, ...]) -> dict[str, str]:
        return {
            name: member._describe((self, *ancestors))
            for name, member in self._members()
            if isinstance(member, Module) and not _is_among(member, (self, *ancestors))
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


@contextmanager
def evaluating(model: Module) -> Iterator[None]:
    """Put `model` in evaluation mode, and afterwards put each of its modules back as it was."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for module, mode in modes:  # parents first, and by `train`, so that an override can undo its work
            if module.training != mode:
                module.train(mode)
        for module, mode in modes:  # a layer that two parents share has followed the later one
            module.training = mode


def stored_tensors(module: Module) -> dict[str, Tensor]:
    """The parameters and buffers that `state_dict` copies, by dotted name."""
    return {
        name: member
        for name, member in module._descendants()
        if isinstance(member, Buffer | Trainable) or (isinstance(member, Tensor) and _is_parameter(member))
    }


def held_only_by_functions(module: Module) -> set[Tensor]:
    """The tensors that no attribute leads to directly. Release 0.1 neither listed nor saved them."""
    direct = {member for _, member in module._walk(in_functions=False) if isinstance(member, Tensor)}
    return set(stored_tensors(module).values()) - direct


def optional_keys(module: Module) -> set[str]:
    """The keys that a file from release 0.1 lacks."""
    indirect = held_only_by_functions(module)
    return {
        name
        for name, tensor in stored_tensors(module).items()
        if tensor in indirect or (isinstance(tensor, Trainable) and not tensor.requires_grad)
    }


def fitted_to(module: Module, state: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
    """The arrays that `module` would take from `state`, or an error that says why it cannot."""
    stored, owner = stored_tensors(module), type(module).__name__
    # Assigning to a buffer can change its dtype, as when an average that starts at 0 becomes 0.7.
    buffers = {name for name, tensor in stored.items() if isinstance(tensor, Buffer)}
    arrays = fitted_state(state, stored, owner, optional_keys(module), promotable=buffers)
    first_names: dict[Tensor, str] = {}
    problems = []
    for name, array in arrays.items():
        first = first_names.setdefault(stored[name], name)
        if first != name and not np.array_equal(arrays[first], array, equal_nan=True):
            problems.append(
                f"tied: {first} and {name} are one tensor; give both the same value, or untie them"
            )
    if problems:
        raise misfit(owner, problems)
    return arrays


def _is_among(module: Module, others: tuple[Module, ...]) -> bool:
    return any(module is other for other in others)  # `in` would compare a dataclass's fields


def _adopt(item: object) -> None:
    if type(item) is Tensor and _is_parameter(item):
        item.__class__ = Trainable


def _is_parameter(tensor: Tensor) -> bool:
    return isinstance(tensor, Parameter) or (own_node(tensor).requires_grad and own_node(tensor).op is None)


def _would_drop_out(old: object, new: object) -> bool:
    """Whether plain or computed data is about to take a parameter's place."""
    if not isinstance(old, Parameter | Trainable):
        return False
    if isinstance(new, Tensor):
        return not (_is_parameter(new) or isinstance(new, Buffer | Trainable))
    return isinstance(new, np.ndarray | np.generic | list | float | int)


def _hides_its_leaf(tensor: Tensor) -> bool:
    sources = [node for node in own_node(tensor).parents if node is not None and node.requires_grad]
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

    def _attributes(self) -> Iterator[tuple[str, object]]:
        return ((name.removeprefix("layers."), item) for name, item in super()._attributes())

    def _children(self, ancestors: tuple[Module, ...]) -> dict[str, str]:
        names = {
            str(i): getattr(layer, "__name__", type(layer).__name__) for i, layer in enumerate(self.layers)
        }
        return names | super()._children(ancestors)

    def forward(self, x: ArrayLike | Tensor) -> Tensor:
        result: Any = x
        for layer in self.layers:
            result = layer(result)
        return result  # type: ignore[no-any-return]

    def __len__(self) -> int:
        return len(self.layers)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.layers)

    def __getitem__(self, index: int | slice) -> Any:
        return Sequential(*self.layers[index]) if isinstance(index, slice) else self.layers[index]

    def __setitem__(self, index: int, layer: Callable[..., Any]) -> None:
        self.layers[index] = layer
