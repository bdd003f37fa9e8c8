"""What all optimisers share: their parameters, their state, and the loop of a step."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..core import Array, Tensor, Value
from ..core.access import assign, node_of, value_of, with_gradients, zero_gradients
from ..core.shares import working_dtype
from ..state import fitted_state
from .groups import ParamGroup

Params = Iterable[Tensor] | Iterable[Mapping[str, Any]]  # tensors, or groups such as {"params": ..., "lr": 1}
State = dict[str, Tensor]  # one parameter's running averages, by name


class Shared:
    """An optimiser's attribute, such as `lr`, that stands for the same setting in all its groups."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, optimizer: "Optimizer", owner: type | None = None) -> Any:
        return self if optimizer is None else self._groups(optimizer)[0][self.name]

    def __set__(self, optimizer: "Optimizer", value: Any) -> None:
        for group in self._groups(optimizer):
            group[self.name] = value

    def _groups(self, optimizer: "Optimizer") -> tuple[ParamGroup, ...]:
        first, *others = optimizer.param_groups
        if any(group[self.name] != first[self.name] for group in others):
            raise ValueError(
                f"the parameter groups differ in `{self.name}`; use opt.param_groups[i][{self.name!r}]"
            )
        return optimizer.param_groups


class Optimizer:
    """The base of the optimisers."""

    lr, weight_decay = Shared(), Shared()

    def __init__(self, params: Params, **defaults: Any) -> None:
        self.defaults = tuple(defaults.items())
        self.param_groups: tuple[ParamGroup, ...] = ()
        self.params: tuple[Tensor, ...] = ()  # of all groups
        # All that changes from step to step is kept in tensors, which `jit` reads and writes on each call.
        self._steps = Tensor(np.zeros(0, np.int64))
        self._averages: tuple[State, ...] = ()
        if isinstance(params, Tensor | Mapping) or hasattr(params, "parameters"):
            raise TypeError("an optimiser takes a list of tensors, such as [w] or model.parameters()")
        listed: list[Any] = list(params)
        for group in listed if listed and isinstance(listed[0], Mapping) else [{"params": listed}]:
            self.add_param_group(group)
        if not self.params:
            raise ValueError("the optimiser got no parameters")

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Train more parameters. Settings that `{"params": ..., "lr": ...}` leaves out are the defaults."""
        if not isinstance(param_group, Mapping) or "params" not in param_group:
            raise TypeError('each parameter group must be a dict such as {"params": model.parameters()}')
        settings = dict(param_group)
        group = ParamGroup(self._new_params(settings.pop("params")), dict(self.defaults))
        group.update(settings)
        names = self._average_names(group)
        self._averages += tuple(
            {name: Tensor(np.zeros(param.shape, working_dtype(param.dtype))) for name in names}
            for param in group.params
        )
        self._steps = Tensor(np.pad(self._steps.numpy(), (0, len(group.params))))
        self.params += group.params
        self.param_groups += (group,)

    def _new_params(self, params: Tensor | Iterable[Tensor]) -> tuple[Tensor, ...]:
        listed, taken = [params] if isinstance(params, Tensor) else list(params), set(self.params)
        for i, param in enumerate(listed, len(self.params)):
            if not isinstance(param, Tensor) or node_of(param).op is not None:
                raise TypeError(
                    f"parameter {i} is not a leaf tensor; make it with Tensor(..., requires_grad=True)"
                )
            if param in taken:
                raise ValueError(f"parameter {i} is in an earlier group too")
        return tuple(dict.fromkeys(listed))

    def _average_names(self, group: ParamGroup) -> Sequence[str]:
        """The running averages that each parameter of this group needs."""
        raise NotImplementedError

    def _update(self, value: Array, g: Array, group: ParamGroup, lr: float, step: int, state: State) -> Array:
        """The parameter's next value. It also moves the running averages in `state` on."""
        raise NotImplementedError

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Set every parameter's gradient to `None`, or those that there are to zeros."""
        zero_gradients(self.params, set_to_none)

    def step(self) -> None:
        """Update each parameter that has a gradient and is not frozen."""
        steps, start = value_of(self._steps), 0  # no graph holds the counts, so they change in place
        for group in self.param_groups:
            lr = group.lr.item()
            for i, value, g in with_gradients(group.params, start):
                steps[i] = step = steps.item(i) + 1
                g = g.astype(np.float32) if g.itemsize == 2 else g  # float16 would round g² and eps to 0
                new_value = self._update(value, g, group, lr, step, self._averages[i])
                # In a loaded file's layout: a product's rounding can depend on it, and resuming is exact.
                assign(self.params[i], new_value.astype(value.dtype, "C", copy=False))
            start += len(group.params)

    def state_dict(self) -> dict[str, Value]:
        """A flat copy of the settings, step counts and running averages, for `tb.save`."""
        # A setting is a number if there is one group, and has an entry for each if there are more.
        settings = {
            name: np.array([group[name] for group in self.param_groups], float) for name, _ in self.defaults
        }
        if "betas" in settings:
            settings["beta1"], settings["beta2"] = settings.pop("betas").T
        state = {name: values.squeeze().copy() for name, values in settings.items()}
        for i, (param, own) in enumerate(zip(self.params, self._averages)):
            # The model may have changed its dtype since the averages were last updated.
            state |= {f"{i}.{name}": own[name].numpy().astype(working_dtype(param.dtype)) for name in own}
        return state | {"steps": self._steps.numpy()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from a `state_dict` of an optimiser made alike. If it does not fit, nothing changes."""
        state = fitted_state(state, self.state_dict(), type(self).__name__)
        if "beta1" in state:
            state["betas"] = np.column_stack([state["beta1"], state["beta2"]])
        settings = [
            {name: np.atleast_1d(state[name])[i] for name, _ in self.defaults}
            for i in range(len(self.param_groups))
        ]
        for values in settings:
            ParamGroup((), values)  # refuses a bad one
        for group, values in zip(self.param_groups, settings):
            group.update(values)
        for i, own in enumerate(self._averages):
            for name, average in own.items():
                assign(average, state[f"{i}.{name}"])
        assign(self._steps, state["steps"])
