"""`detect_anomaly`: stop at the op that makes the first NaN or infinity."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np

from .core import Array, Tensor
from .core.backward import Patch, Shares, Step
from .core.graph import Forgotten, Node, Op, Order
from .core.modes import using

_LIBRARIES = tuple(f"{Path(file).parent}{Path('/')}" for file in (__file__, np.__file__))
_origins: WeakKeyDictionary[Node, str] = WeakKeyDictionary()


@contextmanager
def detect_anomaly() -> Iterator[None]:
    """Raise `FloatingPointError` when an op or its rule first makes a NaN or an infinity.

    The error names the op and your line that called it. Put the forward and the backward pass inside.
    """
    with using(watcher=_Watcher()), np.errstate(all="ignore"):
        yield


class _InsideRule:
    """In a nested derivative a rule records ops of its own. They answer to the line of the rule's op."""

    def __init__(self, origin: str) -> None:
        self.origin = origin

    def check_forward(self, op: Op, args: Sequence[Array], out: Array, node: Node) -> None:
        _origins[node] = self.origin

    def watching(self, step: Step) -> Step:
        return step


class _Watcher:
    def check_forward(self, op: Op, args: Sequence[Array], out: Array, node: Node) -> None:
        _origins[node] = _users_line()
        if made := _made(out, args, op.elementwise):
            raise FloatingPointError(f"op `{op.name}` made {made} in the forward pass\n{_origins[node]}")

    def watching(self, step: Step) -> Step:
        def watched(node: Node, g: Array, wanted: Order) -> Shares:
            assert node.op is not None
            if node.op.nests:  # the ops inside it are watched
                return step(node, g, wanted)
            origin = _origins.get(node, "  which ran outside detect_anomaly()")
            with using(watcher=_InsideRule(origin)):
                shares = step(node, g, wanted)
            for position, share in shares.items():
                if node.parents[position] in wanted and (made := _made(share, [g], False)):
                    raise FloatingPointError(
                        f"op `{node.op.name}` made {made} in the gradient of argument {position}\n{origin}"
                    )
            return shares

        return watched


def _made(result: Array, sources: Sequence[Array], elementwise: bool) -> str | None:
    """What `result` holds that none of its sources did: in the same place, if the op is elementwise."""

    def values(item: Array) -> Array:
        item = item._value if isinstance(item, Tensor) else item
        return 0 if item is None or isinstance(item, Patch | Forgotten) else item

    def is_new(found: Array, explains: Callable[[Array], Array]) -> bool:
        for source in map(values, sources) if found.any() else ():
            found = found & ~(explains(source) if elementwise else explains(source).any())
        return bool(found.any())

    if is_new(np.isnan(values(result)), np.isnan):
        return "NaN"
    return "an infinity" if is_new(np.isinf(values(result)), lambda source: ~np.isfinite(source)) else None


def _users_line() -> str:
    for frame, line in traceback.walk_stack(None):
        if not frame.f_code.co_filename.startswith(_LIBRARIES):
            summary = traceback.FrameSummary(frame.f_code.co_filename, line, frame.f_code.co_name)
            return "".join(traceback.format_list([summary])).rstrip()
    return ""
