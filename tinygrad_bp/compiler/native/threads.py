"""Sharing a large kernel among threads, as many as BLAS may use.

The kernel is cut into pieces when it is compiled, so its result is the same whoever runs them. The calling
thread takes pieces from the front and helpers from the back. It never waits for a helper to start.
"""

import ctypes
import os
import threading
from collections.abc import Callable
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from ...core import Value
from .ir import target_for
from .linking import Engine

MOST_THREADS = 8
# A waiting thread offers its core to others, or on a busy machine it would hold up the one that it waits for.
_YIELD = "SwitchToThread" if os.name == "nt" else "sched_yield"

# The board on which a job is posted is an array of these numbers.
_FIELDS = ("is_open", "unclaimed", "back", "finished", "failed", "arrays", "pieces", "stride")
_BOARD = "\n".join(f"%{name} = getelementptr i64, ptr %board, i64 {i}" for i, name in enumerate(_FIELDS))

_CODE = f"""
declare i32 @{_YIELD}()

define internal i1 @claim(ptr %unclaimed) alwaysinline {{
  %count = load atomic i64, ptr %unclaimed monotonic, align 8
  %any = icmp sgt i64 %count, 0
  br i1 %any, label %try, label %none
try:
  %fewer = sub i64 %count, 1
  %outcome = cmpxchg ptr %unclaimed, i64 %count, i64 %fewer acquire monotonic
  %won = extractvalue {{i64, i1}} %outcome, 1
  ret i1 %won
none:
  %ignored = call i32 @{_YIELD}()
  ret i1 false
}}

define internal void @run_piece(ptr %board, i64 %number) {{
  {_BOARD}
  %tuple = load ptr, ptr %arrays
  %first = load ptr, ptr %pieces
  %length = load i64, ptr %stride
  %start = mul i64 %number, %length
  %entry = getelementptr i64, ptr %first, i64 %start
  %places = getelementptr i64, ptr %entry, i64 2
  %kernel = load ptr, ptr %entry
  %status = call i32 %kernel(ptr %tuple, ptr %places, ptr null)
  %unused = atomicrmw or ptr %failed, i32 %status monotonic
  %also_unused = atomicrmw add ptr %finished, i64 1 release
  ret void
}}

; A kernel whose numbers are how many pieces there are, the length of each one's entry, and those entries.
define i32 @share(ptr %tuple, ptr %places, ptr %board) {{
start:
  {_BOARD}
  %count = load i64, ptr %places
  %length_at = getelementptr i64, ptr %places, i64 1
  %length = load i64, ptr %length_at
  %first = getelementptr i64, ptr %places, i64 2
  store ptr %tuple, ptr %arrays
  store ptr %first, ptr %pieces
  store i64 %length, ptr %stride
  store i64 %count, ptr %back
  store i64 0, ptr %finished
  store i32 0, ptr %failed
  store atomic i64 %count, ptr %unclaimed release, align 8
  br label %look
look:
  %front = phi i64 [0, %start], [%next, %work], [%front, %wait]
  %won = call i1 @claim(ptr %unclaimed)
  br i1 %won, label %work, label %wait
work:
  call void @run_piece(ptr %board, i64 %front)
  %next = add i64 %front, 1
  br label %look
wait:
  %done = load atomic i64, ptr %finished acquire, align 8
  %all_done = icmp eq i64 %done, %count
  br i1 %all_done, label %end, label %look
end:
  %status = load i32, ptr %failed
  ret i32 %status
}}

; A helper stays for a moment after the board has closed, because the next training step follows at once.
define void @help(ptr %board) {{
start:
  {_BOARD}
  br label %look
look:
  %patience = phi i64 [1000, %start], [1000, %work], [%left, %wait]
  %won = call i1 @claim(ptr %unclaimed)
  br i1 %won, label %work, label %wait
work:
  %after = atomicrmw sub ptr %back, i64 1 monotonic
  %number = sub i64 %after, 1
  call void @run_piece(ptr %board, i64 %number)
  br label %look
wait:
  %open = load atomic i64, ptr %is_open monotonic, align 8
  %less = sub i64 %patience, 1
  %left = add i64 %less, %open
  %stays = icmp sgt i64 %left, 0
  br i1 %stays, label %look, label %end
end:
  ret void
}}
"""


class Team:
    def __init__(self) -> None:
        self._engine = Engine(_CODE, target_for(generic=True))
        self.share = self._engine.address("share")
        self._help = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self._engine.address("help"))
        self._libraries = ThreadpoolController().select(user_api="blas").lib_controllers
        self._start_afresh()
        if hasattr(os, "register_at_fork"):  # a child process has none of its parent's threads
            os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self._board = np.zeros(len(_FIELDS), np.int64)
        self._address = self._board.ctypes.data
        self._in_use = threading.Lock()
        self._bells: list[threading.Lock] = []  # a helper sleeps while its bell is locked

    def _serve(self, bell: threading.Lock) -> None:
        while bell.acquire():
            self._help(self._address)

    def walk(self, walk: Callable[..., int], arrays: tuple[Value, ...], table: int) -> int:
        """Run a table of kernels, with help if it is to be had."""
        if not self._in_use.acquire(blocking=False):  # another thread has the helpers
            own_board = np.zeros(len(_FIELDS), np.int64)
            return walk(arrays, table, own_board.ctypes.data)
        try:
            allowed = min((library.num_threads for library in self._libraries), default=1)
            helpers = min(allowed, MOST_THREADS) - 1
            while len(self._bells) < helpers:
                self._bells.append(threading.Lock())
                threading.Thread(target=self._serve, args=self._bells[-1:], name="jit", daemon=True).start()
            self._board[0] = 1
            for bell in self._bells[:helpers]:
                if bell.locked():
                    bell.release()
            return walk(arrays, table, self._address)
        finally:
            self._board[0] = 0
            self._in_use.release()


team = cache(Team)
