"""`detect_anomaly`: stop at the op that makes the first NaN or infinity."""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np

from .core import Array, Tensor
from .core.backward import Patch, Step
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


class _Watcher:
    def check_forward(self, op: Op, args: Sequence[Array], out: Array, node: Node) -> None:
        _origins[node] = _users_line()
        if made := _made(out, args):
            raise FloatingPointError(f"op `{op.name}` made {made} in the forward pass\n{_origins[node]}")

    def watching(self, step: Step) -> Step:
        def watched(node: Node, g: Array, wanted: Order) -> Sequence[Array]:
            assert node.op is not None
            with using(watcher=None):  # blame the op, not the pieces of its rule
                shares = step(node, g, wanted)
            for position, share in enumerate(shares):
                if made := _made(share, [g]):
                    origin = _origins.get(node, "  which ran outside detect_anomaly()")
                    raise FloatingPointError(
                        f"op `{node.op.name}` made {made} in the gradient of argument {position}\n{origin}"
                    )
            return shares

        return watched


def _made(result: Array, sources: Sequence[Array]) -> str | None:
    """What `result` holds that none of its sources did."""

    def values(item: Array) -> Array:
        item = item._value if isinstance(item, Tensor) else item
        return 0 if item is None or isinstance(item, Patch | Forgotten) else item

    result, sources = values(result), [values(source) for source in sources]
    if np.isnan(result).any() and not any(np.isnan(source).any() for source in sources):
        return "NaN"
    if np.isinf(result).any() and all(np.isfinite(source).all() for source in sources):
        return "an infinity"
    return None


def _users_line() -> str:
    for frame, line in traceback.walk_stack(None):
        if not frame.f_code.co_filename.startswith(_LIBRARIES):
            summary = traceback.FrameSummary(frame.f_code.co_filename, line, frame.f_code.co_name)
            return "".join(traceback.format_list([summary])).rstrip()
    return ""
