"""`detect_anomaly`: stop at the op that makes the first NaN or infinity."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np

from ..core import Array, Node, Op, StandIn, Tensor
from ..core.access import node_of, value_of
from ..core.backward import Shares
from ..core.graph import Options, Order
from ..core.interpreter import Interpreter
from ..core.memory import Forgotten
from ..core.modes import using
from ..core.shares import Patch
from .batching import Batched, all_examples

_LIBRARIES = tuple(
    f"{folder}{Path('/')}" for folder in (Path(__file__).parent.parent, Path(np.__file__).parent)
)
_origins: WeakKeyDictionary[Node, str] = WeakKeyDictionary()


@contextmanager
def detect_anomaly() -> Iterator[None]:
    """Raise `FloatingPointError` when an op or its rule first makes a NaN or an infinity.

    The error names the op and your line that called it. Put the forward and the backward pass inside.
    """
    with using(interpreter=_Watcher()), np.errstate(all="ignore"):
        yield


class _Watcher(Interpreter):
    # While a rule runs, the line of its op. In a nested derivative the rule's own ops answer to that.
    _origin: str | None = None

    def apply(self, op: Op, operands: Sequence[Array], options: Options) -> Array:
        sources = [*map(value_of, operands)]
        result = super().apply(op, operands, options)
        if isinstance(result, Tensor):
            origin = _origins[node_of(result)] = self._origin or _users_line()
            if not self._origin and (made := _made(result, sources, op.elementwise)):
                raise FloatingPointError(f"op `{op.name}` made {made} in the forward pass\n{origin}")
        return result

    def apply_rules(self, node: Node, g: Array, wanted: Order, out: Array, args: Sequence[Array]) -> Shares:
        assert node.op is not None
        if node.op.is_graph:  # it stands for a whole graph, whose own ops are watched
            return super().apply_rules(node, g, wanted, out, args)
        before, origin = self._origin, _origins.get(node, "  which ran outside detect_anomaly()")
        self._origin = origin
        try:
            shares = super().apply_rules(node, g, wanted, out, args)
        finally:
            self._origin = before
        for position, share in shares.items():
            if not isinstance(g, Patch) and (made := _made(share, [g], False)):
                raise FloatingPointError(
                    f"op `{node.op.name}` made {made} in the gradient of argument {position}\n{origin}"
                )
        return shares


def _made(result: Array, sources: Sequence[Array], elementwise: bool) -> str | None:
    """What `result` holds that none of its sources did: in the same place, if the op is elementwise."""

    def values(item: Array) -> Array:
        item = all_examples(value_of(item))
        return 0 if item is None or isinstance(item, Patch | Forgotten | StandIn) else item

    elementwise = elementwise and type(value_of(result)) is not Batched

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
