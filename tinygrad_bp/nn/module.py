"""`Module`: an object whose parameters are found by walking its attributes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from textwrap import indent
from typing import Any, NamedTuple, ParamSpec, Protocol, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..core import Tensor
from ..core.access import assign, gradient_of, own_node, own_value, set_gradient, value_of, zero_gradients
from ..core.interpreter import at_work
from ..core.modes import current_modes
from ..state import fitted_state, misfit
from ..transforms.checkpoint import Replay
from .holdings import held_by, unpacked
from .hooks import Handle, Hook, Hooks

# The modules whose `train()` is under way. A layer may refer to its parent, which must not start again.
_SWITCHING: ContextVar[tuple[Module, ...]] = ContextVar("switching", default=())
_SETTINGS = (int, float, str)  # most attributes; passing over them early keeps `parameters()` quick

# A module or a tensor, with its name, and whether attributes lead to it without passing through a function.
_Member: TypeAlias = "tuple[str, Module | Tensor, bool]"

P = ParamSpec("P")
R = TypeVar("R", covariant=True)


class _HasForward(Protocol[P, R]):
    """Lets a type checker give a module's call the signature of its `forward`."""

    _call_hooks: Hooks | None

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


class IncompatibleKeys(NamedTuple):
    """What `load_state_dict` passed over."""

    missing_keys: list[str]
    unexpected_keys: list[str]


class Module:
    """The base of layers and models. Set attributes in `__init__`, and define `forward`.

    Parameters and modules are found in attributes, in lists, tuples and dicts at any depth, and in what
    bound methods, partials and closures hold.
    """

    training = True
    _call_hooks: Hooks | None = None

    def forward(self, *args: Any, **options: Any) -> Any:
        """What calling the module computes."""
        raise NotImplementedError(f"{type(self).__name__} must define forward()")

    def __call__(self: _HasForward[P, R], *args: P.args, **options: P.kwargs) -> R:
        if self._call_hooks is None:
            return self.forward(*args, **options)
        return self._call_hooks.around(self, args, options)  # type: ignore[no-any-return]

    def register_forward_hook(self, hook: Hook) -> Handle:
        """Call `hook(module, args, output)` after each call. A result other than None replaces the output."""
        self._call_hooks = self._call_hooks or Hooks()
        return Handle(self._call_hooks.after, hook)

    def register_forward_pre_hook(self, hook: Hook) -> Handle:
        """Call `hook(module, args)` before each call. A result other than None replaces the arguments."""
        self._call_hooks = self._call_hooks or Hooks()
        return Handle(self._call_hooks.before, hook)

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

    def add_module(self, name: str, module: Callable[..., Any] | None) -> None:
        """Set an attribute whose name is computed."""
        if not name or "." in name or hasattr(type(self), name):
            raise KeyError(f"a layer of {type(self).__name__} cannot have the name {name!r}")
        setattr(self, name, module)

    def _attributes(self) -> list[tuple[str, object]]:
        found: list[tuple[str, object]] = []
        for name, value in vars(self).items():
            if isinstance(value, Module | Tensor):
                found.append((name, value))
            elif not isinstance(value, _SETTINGS):
                found += unpacked(name, value)
        return found

    def _members(self, in_functions: bool = True) -> list[_Member]:
        """This module's own tensors and direct submodules, perhaps with those that its functions hold."""
        members: list[_Member] = []
        for name, item in self._attributes():
            if isinstance(item, Module | Tensor):
                _adopt(item)  # it may have been put into a list since that was assigned
                members.append((name, item, True))
            elif isinstance(item, set | frozenset) and any(isinstance(p, Module | Parameter) for p in item):
                raise TypeError(
                    f"`{name}` keeps layers in a set, whose order can change; use a list or a dict"
                )
            elif in_functions and callable(item):
                for inner_name, inner in held_by(name, item):
                    if isinstance(inner, Tensor) or (isinstance(inner, Module) and not inner._owns(item)):
                        _adopt(inner)
                        members.append((inner_name, inner, False))
        return members

    def _owns(self, function: object) -> bool:
        """A function that refers back to the model around it does not make that model a part of a layer."""
        modules = [self, *(member for _, member, _ in self._walk(False) if isinstance(member, Module))]
        return any(item is function for module in modules for _, item in module._attributes())

    def _walk(self, in_functions: bool = True, ancestors: tuple[Module, ...] = ()) -> list[_Member]:
        found: list[_Member] = []
        ancestors = (self, *ancestors)
        for name, member, is_direct in self._members(in_functions):
            if isinstance(member, Tensor):
                found.append((name, member, is_direct))
            elif not _is_among(member, ancestors):
                found.append((name, member, is_direct))
                for inner_name, inner, is_direct_inside in member._walk(in_functions, ancestors):
                    found.append((f"{name}.{inner_name}", inner, is_direct and is_direct_inside))
        return found

    def _descendants(self) -> list[tuple[str, Module | Tensor]]:
        """Everything inside. What only a function holds comes last, so it moves no other's name or index."""
        found = self._walk()
        direct = [(name, member) for name, member, is_direct in found if is_direct]
        if len(direct) == len(found):
            return direct
        seen = {id(member) for _, member in direct}
        return direct + [(name, member) for name, member, _ in found if id(member) not in seen]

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

    def named_modules(self) -> list[tuple[str, Module]]:
        """This module, whose name is "", and every module inside it, each once."""
        return _modules_among([("", self), *self._descendants()])

    def modules(self) -> list[Module]:
        """The same without the names."""
        return [module for _, module in self.named_modules()]

    def named_children(self) -> list[tuple[str, Module]]:
        """The modules directly inside this one, each once."""
        return _modules_among([(name, member) for name, member, _ in self._members() if member is not self])

    def children(self) -> list[Module]:
        """The same without the names."""
        return [module for _, module in self.named_children()]

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` once on each module inside this one, children before their parents, and then on this."""
        seen: set[int] = set()

        def visit(module: Module) -> None:
            if id(module) not in seen:
                seen.add(id(module))
                for _, child in module.named_children():
                    visit(child)
                fn(module)

        visit(self)
        return self

    def train(self, mode: bool = True) -> Self:
        """Switch dropout and batch normalisation to training, which is how modules start."""
        self.training = mode
        token = _SWITCHING.set((*_SWITCHING.get(), self))
        try:
            for _, child in self.named_children():
                if not _is_among(child, _SWITCHING.get()):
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

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Set every parameter's gradient to `None`, or those that there are to zeros."""
        zero_gradients(self.parameters(), set_to_none)

    def to(self, device: DTypeLike | None = None, dtype: DTypeLike | None = None) -> Self:
        """Convert the float parameters and buffers to a dtype, in place. The only device is "cpu"."""
        for given in (device, dtype):
            if given is not None and not (isinstance(given, str) and given == "cpu"):
                kind = _float_dtype(given)
                for tensor in stored_tensors(self).values():
                    if tensor.dtype.kind == "f" and tensor.dtype != kind:
                        assign(tensor, value_of(tensor).astype(kind))
                        if (grad := gradient_of(tensor)) is not None:
                            set_gradient(tensor, grad.astype(kind))
        return self

    def cpu(self) -> Self:
        """This same module, which is on the CPU already."""
        return self

    def state_dict(self) -> dict[str, NDArray[Any]]:
        """Copies of the parameters and buffers, by dotted name."""
        return {name: tensor.numpy() for name, tensor in stored_tensors(self).items()}

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> IncompatibleKeys:
        """Take all values from a state. If any key is missing, unexpected or does not fit, take none.

        With `strict=False`, missing and unexpected keys are passed over, and returned.
        """
        stored = stored_tensors(self)
        for name, value in fitted_to(self, state_dict, strict).items():
            assign(stored[name], value)
        return IncompatibleKeys(
            [key for key in stored if key not in state_dict], [key for key in state_dict if key not in stored]
        )

    def extra_repr(self) -> str:
        """The settings to show in `repr`: by default, the attributes that are numbers, text or sizes."""
        return ", ".join(
            f"{name}={value!r}" for name, value in vars(self).items() if _is_setting(name, value)
        )

    def _child_descriptions(self, ancestors: tuple[Module, ...]) -> dict[str, str]:
        return {
            name: member._describe((self, *ancestors))
            for name, member, _ in self._members(in_functions=False)
            if isinstance(member, Module) and not _is_among(member, (self, *ancestors))
        }

    def _describe(self, ancestors: tuple[Module, ...]) -> str:
        children = "".join(
            indent(f"({name}): {text}\n", "  ") for name, text in self._child_descriptions(ancestors).items()
        )
        inside = self.extra_repr() + (children and f"\n{children}")
        total = sum(parameter.size for parameter in self.parameters())
        frozen = sum(parameter.size for parameter in self.parameters() if not parameter.requires_grad)
        counts = f"  # {total:,} parameters" if total else ""
        counts += f", {frozen:,} frozen" if frozen else ""
        return f"{type(self).__name__}({inside}){counts}"

    def __repr__(self) -> str:
        return self._describe(())

    def double(self) -> Self:
        """Convert to float64."""
        return self.to(np.float64)

    def float(self) -> Self:
        """Convert to float32."""
        return self.to(np.float32)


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
    direct = {member for _, member, _ in module._walk(in_functions=False) if isinstance(member, Tensor)}
    return set(stored_tensors(module).values()) - direct


def optional_keys(module: Module) -> set[str]:
    """The keys that a file from release 0.1 lacks."""
    indirect = held_only_by_functions(module)
    return {
        name
        for name, tensor in stored_tensors(module).items()
        if tensor in indirect or (isinstance(tensor, Trainable) and not tensor.requires_grad)
    }


def fitted_to(module: Module, state: Mapping[str, Any], strict: bool = True) -> dict[str, NDArray[Any]]:
    """The arrays that `module` would take from `state`, or an error that says why it cannot."""
    stored, owner = stored_tensors(module), type(module).__name__
    # Assigning to a buffer can change its dtype, as when an average that starts at 0 becomes 0.7.
    buffers = {name for name, tensor in stored.items() if isinstance(tensor, Buffer)}
    if isinstance(state, Mapping) and {"optimizer.steps", "rng"} <= state.keys() - stored.keys():
        keys = 'pass it to `fit` as `resume`, or load its keys that start with "model." without that prefix'
        advice = "tb.load_model(path) gives its model" if "run" in state else keys
        raise misfit(owner, [f"it is the checkpoint of a whole run: {advice}"])
    arrays = fitted_state(state, stored, owner, optional_keys(module), promotable=buffers, strict=strict)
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


def _float_dtype(given: DTypeLike) -> np.dtype[Any]:
    with suppress(TypeError):
        if np.dtype(given).char in "efd":
            return np.dtype(given)
    raise ValueError(f'a module can go to "cpu", np.float16, np.float32 or np.float64, not to {given!r}')


def _modules_among(members: list[tuple[str, Module | Tensor]]) -> list[tuple[str, Module]]:
    first: dict[int, tuple[str, Module]] = {}
    for name, member in members:
        if isinstance(member, Module):
            first.setdefault(id(member), (name, member))
    return list(first.values())


def _is_among(module: Module, others: tuple[Module, ...]) -> bool:
    return id(module) in map(id, others)  # `in` would compare a dataclass's fields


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
