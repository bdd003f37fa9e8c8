"""What a function's bytecode tells the guards: which names it uses, and how."""

import dis
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType

_LAYOUT = ("shape", "ndim", "size", "dtype")
_FILLERS = ("PUSH_NULL", "PRECALL", "EXTENDED_ARG")


def with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from with_nested(constant)


@lru_cache(1024)
def names_in(code: CodeType) -> set[str]:
    items = (item for part in with_nested(code) for item in (*part.co_names, *part.co_consts))
    return {item for item in items if isinstance(item, str)}


@lru_cache(1024)
def globals_in(code: CodeType) -> set[str]:
    """Not attributes: `self.loss` must not make the training loop's global `loss` count as captured."""
    steps = (step for part in with_nested(code) for step in dis.get_instructions(part))
    return {step.argval for step in steps if step.opname.endswith(("_GLOBAL", "_NAME"))}


def asks_only_for_layout(code: CodeType, names: set[str | None]) -> bool:
    """Whether every use of these names is as in `len(X)` or `X.shape`, so that the entries do not matter."""
    steps = [step for step in dis.get_instructions(code) if step.opname not in _FILLERS]
    for i, step in enumerate(steps):
        mentioned = step.argval if type(step.argval) is tuple else (step.argval,)
        if step.opname.startswith("LOAD") and any(type(name) is str and name in names for name in mentioned):
            start = i
            while steps[start].opname == "LOAD_ATTR":  # back to the `self` of `self.X`
                start -= 1
            after = steps[i + 1]
            is_length = steps[start - 1].argval == "len" and after.opname == "CALL" and after.arg == 1
            if not is_length and not (after.opname == "LOAD_ATTR" and after.argval in _LAYOUT):
                return False
    return True
