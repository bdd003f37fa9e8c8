"""From kernels to machine code. Equal kernels are compiled once, however often a program runs them.

A run of kernels is a table of numbers, which one small function walks. An entry holds a kernel's address,
how many numbers follow, and for each operand which array of a tuple it lies in and how many bytes in.
"""

import ctypes
import os
from collections.abc import Iterable, Sequence
from threading import Lock
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from ...core import Value
from .ir import FLAGS, INDEX, TYPE, Kernel, Pointer, State, Target, Vector

Recipe = tuple[Any, ...]  # a function that writes a kernel, and its other arguments
Entry = tuple[Recipe, Sequence[int]]

_WALK = """
define i32 @walk(ptr %arrays, ptr %table, ptr %board) {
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
  %status = call i32 %kernel(ptr %arrays, ptr %places, ptr %board)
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
if hasattr(os, "register_at_fork"):  # or a child process could wait for a thread that it does not have
    os.register_at_fork(
        before=_COMPILING.acquire, after_in_parent=_COMPILING.release, after_in_child=_COMPILING.release
    )


def write_layout_check(kernel: Kernel, count: int) -> None:
    """Fails unless its operands are ndarrays in the layout that all other kernels count on."""

    def check(i: Vector | int, _: State) -> None:
        array = kernel.array(i)
        kernel.fail_if(Pointer(kernel, array.moved(TYPE).name, INDEX).load().differs(id(np.ndarray)))
        flags = Pointer(kernel, array.moved(FLAGS).name, np.dtype(np.int32)).load()
        kernel.fail_if((flags & _CONTIGUOUS_AND_ALIGNED).differs(_CONTIGUOUS_AND_ALIGNED))

    kernel.repeat(count, check)


class Engine:
    """Machine code for a module in LLVM's language. It is freed with this object."""

    def __init__(self, text: str, target: Target) -> None:
        with _COMPILING:
            kind = llvm.Target.from_triple(llvm.get_process_triple())
            machine = kind.create_target_machine(cpu=target.cpu, features=target.features, opt=2, jit=True)
            module = llvm.parse_assembly(text)
            module.verify()
            self._engine = llvm.create_mcjit_compiler(module, machine)
            self._engine.finalize_object()

    def address(self, name: str) -> int:
        with _COMPILING:
            return int(self._engine.get_function_address(name))


class MachineCode:
    """`walk(arrays, table, board)` runs a table that `table` has made."""

    def __init__(self, recipes: Iterable[Recipe], target: Target) -> None:
        names = {recipe: f"kernel{i}" for i, recipe in enumerate(dict.fromkeys(recipes))}
        texts, declarations = [_WALK], set()
        for (write, *arguments), name in names.items():
            write(kernel := Kernel(target), *arguments)
            texts.append(kernel.text(name))
            declarations |= kernel.declarations
        self._engine = Engine("\n".join([*declarations, *texts]), target)
        self._addresses = {recipe: self._engine.address(name) for recipe, name in names.items()}
        self._tables: list[Value] = []
        signature = ctypes.c_int, ctypes.py_object, ctypes.c_void_p, ctypes.c_void_p
        # The second lets go of Python's lock, which takes a moment, but lets other threads run.
        self.walk = ctypes.PYFUNCTYPE(*signature)(self._engine.address("walk"))
        self.walk_unlocked = ctypes.CFUNCTYPE(*signature)(self._engine.address("walk"))

    def table(self, run: Sequence[Sequence[Entry]], share: int) -> int:
        """The address of a new table. Each item of `run` is a kernel, or pieces for the kernel `share`."""
        numbers: list[int] = []
        for pieces in run:
            own = [n for recipe, places in pieces for n in (self._addresses[recipe], len(places), *places)]
            numbers += (
                own if len(pieces) == 1 else [share, len(own) + 2, len(pieces), len(own) // len(pieces), *own]
            )
        self._tables.append(np.array([*numbers, 0], np.int64))
        return self._tables[-1].ctypes.data
