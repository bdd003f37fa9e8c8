"""The native back end. One pass a file, in this order:

planning   instructions → tasks on strided memory
fusion     tasks → loops that each do several
memory     buffers → places in one block
loops, products, moves   a loop or a task → a kernel in LLVM's language
linking    kernels → machine code
runner     a Python function that calls that code, and NumPy for the rest
"""

from collections.abc import Callable
from typing import Any

from ..instructions import Function
from .fusion import fused
from .ir import target_for
from .planning import Plan
from .runner import Runner


def compile_to_native(function: Function, generic: bool) -> tuple[Callable[..., Any], list[str]]:
    """The compiled function, and a description of each step that it leaves to NumPy."""
    target = target_for(generic)
    plan = Plan(function, target)
    runner = Runner(function, plan, fused(plan.tasks), target)
    return runner.run, runner.in_numpy
