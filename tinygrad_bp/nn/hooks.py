"""Functions that watch, and may change, what goes into and comes out of a module."""

from collections.abc import Callable
from typing import Any, Self

Hook = Callable[..., Any]


class Hooks:
    """One module's hooks, in the order of their registration."""

    def __init__(self) -> None:
        self.before: dict[Handle, Hook] = {}
        self.after: dict[Handle, Hook] = {}

    def around(self, module: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        for hook in [*self.before.values()]:  # a copy, as a hook may remove itself
            if (changed := hook(module, args)) is not None:
                args = changed if isinstance(changed, tuple) else (changed,)
        output = module.forward(*args, **options)
        for hook in [*self.after.values()]:
            if (changed := hook(module, args, output)) is not None:
                output = changed
        return output


class Handle:
    """Keeps a hook registered until `remove()`, or until the end of a `with` block."""

    def __init__(self, hooks: "dict[Handle, Hook]", hook: Hook) -> None:
        self._hooks, hooks[self] = hooks, hook

    def remove(self) -> None:
        """Stop calling the hook."""
        self._hooks.pop(self, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()
