"""From kernels to machine code. Equal kernels are compiled once, however often a program runs them.

A run of kernels is a table of numbers, which one small function walks. An entry holds a kernel's address,
how many numbers follow, and for each operand which array of a tuple it lies in and how many bytes in.
"""

import ctypes
from collections.abc import Callable, Sequence
from threading import Lock
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from ...core import Value
from .ir import FLAGS, INDEX, TYPE, Kernel, Pointer, Target

Recipe = tuple[Any, ...]  # a function that writes a kernel, and its other arguments
Entry = tuple[Recipe, Sequence[int]]

_WALK = """
define i32 @walk(ptr %arrays, ptr %table) {
start:
  br label %next
next:
  %entry = phi ptr [%table, %start], [%following, %run]
  %kernel = load ptr, ptr %entry
  %is_end = icmp eq ptr %kernel, null
  br i1 %is_end, label %end, label %run
run:
  %count_at = getelementptr i64, ptr %entry, i64 1
  %count = load i64, ptr %count_at
  %places = getelementptr i64, ptr %entry, i64 2
  %following = getelementptr i64, ptr %places, i64 %count
  %status = call i32 %kernel(ptr %arrays, ptr %places)
  %is_fine = icmp eq i32 %status, 0
  br i1 %is_fine, label %next, label %end
end:
  %result = phi i32 [0, %next], [%status, %run]
  ret i32 %result
}
attributes #0 = { nounwind "prefer-vector-width"="512" "min-legal-vector-width"="512" }
"""
_CONTIGUOUS_AND_ALIGNED = 0x101  # among an array's flags
_COMPILING = Lock()  # LLVM's default context is not for two threads


def write_layout_check(kernel: Kernel) -> None:
    """Fails unless its operand is an ndarray in the layout that all other kernels count on."""
    array = kernel.array(0)
    kernel.fail_if(Pointer(kernel, array.moved(TYPE).name, INDEX).load().differs(id(np.ndarray)))
    flags = Pointer(kernel, array.moved(FLAGS).name, np.dtype(np.int32)).load()
    kernel.fail_if((flags & _CONTIGUOUS_AND_ALIGNED).differs(_CONTIGUOUS_AND_ALIGNED))


class MachineCode:
    """`walk(arrays, addresses[i])` runs the i-th run of kernels. The code is freed with this object."""

    def __init__(self, runs: Sequence[Sequence[Entry]], target: Target) -> None:
        names = {
            recipe: f"kernel{i}" for i, recipe in enumerate(dict.fromkeys(r for run in runs for r, _ in run))
        }
        texts, declarations = [_WALK], set()
        for (write, *arguments), name in names.items():
            write(kernel := Kernel(target), *arguments)
            texts.append(kernel.text(name))
            declarations |= kernel.declarations
        with _COMPILING:
            machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
                cpu=target.cpu, features=target.features, opt=2, jit=True
            )
            module = llvm.parse_assembly("\n".join([*declarations, *texts]))
            module.verify()
            self._engine = llvm.create_mcjit_compiler(module, machine)
            self._engine.finalize_object()
            address_of = {recipe: self._engine.get_function_address(name) for recipe, name in names.items()}
            # This kind of function keeps Python's lock, so no other thread can resize an array under it.
            signature = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)
            self.walk: Callable[[tuple[Value, ...], int], int] = signature(
                self._engine.get_function_address("walk")
            )
        self._tables = [
            np.array(
                [*(n for recipe, places in run for n in (address_of[recipe], len(places), *places)), 0],
                np.int64,
            )
            for run in runs
        ]
        self.addresses = [table.ctypes.data for table in self._tables]
