"""`Module`: the base of layers and models."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from textwrap import indent
from typing import Any, NamedTuple, ParamSpec, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..core import Tensor
from ..core.access import assign, gradient_of, own_value, set_gradient, value_of, zero_gradients
from ..core.interpreter import at_work
from ..core.modes import current_modes
from ..transforms.checkpoint import Replay
from .holdings import Holder, is_among, unpacked
from .hooks import Handle, Hook, Hooks
from .parameters import Buffer, Parameter, Trainable, adopt, is_parameter, refuse_if_lost
from .stored import fitted_to, stored_tensors

# Pickles look for the kinds of tensor here.
__all__ = ["Buffer", "Module", "Parameter", "Trainable", "evaluating", "stored_tensors"]

# The modules whose `train()` is under way. A layer may refer to its parent, which must not start again.
_SWITCHING: ContextVar[tuple[Module, ...]] = ContextVar("switching", default=())

P = ParamSpec("P")
R = TypeVar("R", covariant=True)


class _HasForward(Protocol[P, R]):
    """Lets a type checker give a module's call the signature of its `forward`."""

    _call_hooks: Hooks | None

    def forward(self, *args: P.args, **options: P.kwargs) -> R: ...


class IncompatibleKeys(NamedTuple):
    """What `load_state_dict` passed over."""

    missing_keys: list[str]
    unexpected_keys: list[str]


class Module(Holder):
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
        old = vars(self).get(name)
        if isinstance(old, Buffer) and value is not old and not isinstance(value, Parameter | None):
            if at_work(Replay):  # `checkpoint` has run this assignment before
                return
            value = value if isinstance(value, Buffer) else Buffer(value)  # or it would no longer be saved
            if interpreter := current_modes().interpreter:
                interpreter.before_writing(old, own_value(value))
        else:
            refuse_if_lost(name, old, value)
        if value is not old:
            for _, item in unpacked(name, value):
                adopt(item)
        super().__setattr__(name, value)

    def register_buffer(self, name: str, value: Any) -> None:
        """Set an attribute that `state_dict` includes and optimisers leave alone."""
        setattr(self, name, Buffer(value))

    def add_module(self, name: str, module: Callable[..., Any] | None) -> None:
        """Set an attribute whose name is computed."""
        if not name or "." in name or hasattr(type(self), name):
            raise KeyError(f"a layer of {type(self).__name__} cannot have the name {name!r}")
        setattr(self, name, module)

    def named_parameters(self) -> list[tuple[str, Tensor]]:
        """Each parameter with its dotted name. A shared one is listed once, and frozen ones are included."""
        names: dict[Tensor, str] = {}
        for name, member in self._descendants():
            if isinstance(member, Tensor) and is_parameter(member):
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
                if not is_among(child, _SWITCHING.get()):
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
            if is_parameter(tensor) or (is_plain and requires_grad):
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
                _convert(self, _float_dtype(given))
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
            if isinstance(member, Module) and not is_among(member, (self, *ancestors))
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


def _convert(module: Module, dtype: np.dtype[Any]) -> None:
    for tensor in stored_tensors(module).values():
        if tensor.dtype.kind == "f" and tensor.dtype != dtype:
            assign(tensor, value_of(tensor).astype(dtype))
            if (grad := gradient_of(tensor)) is not None:
                set_gradient(tensor, grad.astype(dtype))


def _float_dtype(given: DTypeLike) -> np.dtype[Any]:
    with suppress(TypeError):
        if np.dtype(given).char in "efd":
            return np.dtype(given)
    raise ValueError(f'a module can go to "cpu", np.float16, np.float32 or np.float64, not to {given!r}')


def _modules_among(members: list[tuple[str, Holder | Tensor]]) -> list[tuple[str, Module]]:
    first: dict[int, tuple[str, Module]] = {}
    for name, member in members:
        if isinstance(member, Module):
            first.setdefault(id(member), (name, member))
    return list(first.values())


def _is_setting(name: str, value: Any) -> bool:
    is_size = isinstance(value, tuple) and all(isinstance(n, int) for n in value)
    is_short = isinstance(value, int | float) or (isinstance(value, str) and len(value) < 40)
    return name != "training" and not name.startswith("_") and (is_size or is_short)
