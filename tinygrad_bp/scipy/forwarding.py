"""Handing over to SciPy the calls that have nothing to record."""

from collections.abc import Callable
from typing import Any

from ..core import StandIn, Tensor
from ..core.dispatch import Function
from ..forwarding import named_after


def is_plain(item: Any) -> bool:
    """Whether there is no tensor in it, and nothing that `jit` or `vmap` must follow."""
    return all(map(is_plain, item)) if type(item) in (tuple, list) else not isinstance(item, Tensor | StandIn)


def namesake(original: Function) -> Callable[[Function], Function]:
    """The decorated function serves tensors and stand-ins, and SciPy's `original` everything else."""

    def decorate(ours: Function) -> Function:
        def call(*args: Any, **options: Any) -> Any:
            return (original if is_plain((*args, *options.values())) else ours)(*args, **options)

        return named_after(original, call)

    return decorate
