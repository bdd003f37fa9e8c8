"""Putting steps into shared loops, so that a value goes from one to the next without a trip to memory."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import accumulate, pairwise

from .arithmetic import IN_C
from .tasks import Access, InNumPy, Step, Task
from .views import Buffer, View

_LONGEST = 96  # steps in one loop; beyond that, registers run out and LLVM slows down


@dataclass(eq=False)
class Loop:
    tasks: list[Task]  # steps, or one task of another kind
    time: int  # its place in the schedule
    cuts: frozenset[int] = frozenset()
    unstored: set[Task] = field(default_factory=set)  # the steps whose results only this loop needs

    def takes(self, cuts: frozenset[int], count: int) -> bool:
        """Whether one nest of loops can serve these steps too. (6,) goes with (2, 3), and (3, 2) does not."""
        if not self.cuts or not cuts or max(cuts) != max(self.cuts) or len(self.tasks) + count > _LONGEST:
            return False
        return cuts <= self.cuts or all(
            large % small == 0 for small, large in pairwise(sorted(cuts | self.cuts))
        )


class _Dependencies:
    """For each task, those that must come first, and whether it only needs the entry that they just made."""

    def __init__(self, tasks: list[Task]) -> None:
        self.before: dict[Task, dict[Task, bool]] = {}
        self.after: dict[Task, dict[Task, bool]] = {task: {} for task in tasks}
        writer: dict[Buffer, Task] = {}
        readers: dict[Buffer, list[Task]] = defaultdict(list)
        parts: dict[Buffer, list[Task]] = defaultdict(list)
        latest_call = None
        for task in tasks:
            before = self.before[task] = {}
            for read in task.reads:
                if type(read) in (Access, View):
                    readers[read.buffer].append(task)
                    if source := writer.get(read.buffer):
                        is_direct = type(source) is Step and not source.combine and source.write == read
                        before[source] = is_direct and before.get(source, True)
            if task.is_part:
                parts[task.write.buffer].append(task)
            elif task.write is not None:
                buffer = task.write.buffer
                for earlier in (writer.get(buffer), *readers.pop(buffer, ()), *parts.pop(buffer, ())):
                    if earlier and earlier is not task:
                        before[earlier] = False
                writer[buffer] = task
            if type(task) is InNumPy:  # they may hand each other Python objects
                before.update({latest_call: False} if latest_call else {})
                latest_call = task
            for earlier, is_direct in before.items():
                self.after[earlier][task] = is_direct


def fused(tasks: list[Task]) -> list[Loop]:
    """The tasks in loops, in an order in which they can run."""
    links = _Dependencies(tasks)
    tasks = _with_calls_together(tasks, links)
    early: dict[Task, None] = {}  # numbers that depend only on the inputs, such as a step size
    for task in tasks:
        if type(task) is Step and task.size == 1 and all(earlier in early for earlier in links.before[task]):
            early[task] = None
    tasks = [*early, *(task for task in tasks if task not in early)]
    loop_of = _into_readers(tasks, links, early)
    loops = _into_earlier(sorted({*loop_of.values()}, key=lambda loop: loop.time), loop_of, links)
    position = {task: i for i, task in enumerate(tasks)}
    for loop in loops:
        loop.tasks.sort(key=position.__getitem__)
        for task in loop.tasks:
            is_local = all(
                is_direct and loop_of[later] is loop for later, is_direct in links.after[task].items()
            )
            if (
                is_local
                and type(task) is Step
                and task.write
                and task.write.buffer.is_scratch
                and not task.combine
            ):
                loop.unstored.add(task)
    return loops


def _with_calls_together(tasks: list[Task], links: _Dependencies) -> list[Task]:
    """Put functions of the same number side by side, as sin(x) and its slope cos(x).

    A chain of numbers makes the processor wait for each in turn, and meanwhile the second costs nothing.
    """
    groups: dict[Hashable, list[Task]] = {}
    for task in tasks:
        is_call = type(task) is Step and task.size == 1 and task.operation in IN_C and len(task.reads) == 1
        group = groups.setdefault((*task.reads, *links.before[task]) if is_call else task, [])
        if group:
            links.after[task][group[0]] = links.before[group[0]][task] = True
        group.append(task)
    return [task for group in groups.values() for task in reversed(group)]


def _into_readers(tasks: list[Task], links: _Dependencies, early: dict[Task, None]) -> dict[Task, Loop]:
    """From the last step to the first, each joins the loop that first needs it."""
    loop_of: dict[Task, Loop] = {}
    heavy_before = [0, *accumulate(type(task) is not Step for task in tasks)]
    for time, task in reversed([*enumerate(tasks)]):
        after = links.after[task]
        loop = min((loop_of[later] for later in after), key=lambda loop: loop.time, default=None)
        if (
            type(task) is Step
            and loop
            and loop.takes(task.cuts, 1)
            and (
                task.size == 1
                or all(is_direct for later, is_direct in after.items() if loop_of[later] is loop)
            )
            and (task not in early or loop.time < len(early))
            # A step that makes one array out of two must not wait, or a long sum would keep all its terms.
            and (heavy_before[loop.time] == heavy_before[time] or _arrays_read(task) < 2)
        ):
            loop.tasks.append(task)
            loop.cuts |= task.cuts
        else:
            loop = Loop([task], time, task.cuts if type(task) is Step else frozenset())
        loop_of[task] = loop
    return loop_of


def _arrays_read(step: Step) -> int:
    return sum(type(x) is Access and x.buffer.is_scratch and x.buffer.size >= step.size for x in step.reads)


def _into_earlier(loops: list[Loop], loop_of: dict[Task, Loop], links: _Dependencies) -> list[Loop]:
    """A loop joins an earlier one that makes or reads the same entries, if its inputs are ready by then."""
    kept: list[Loop] = []
    reader_of: dict[Access, Loop] = {}
    for loop in loops:
        needs = [
            (loop_of[earlier], is_direct)
            for task in loop.tasks
            for earlier, is_direct in links.before[task].items()
        ]
        ready = max(
            (other for other, _ in needs if other is not loop), key=lambda other: other.time, default=None
        )
        is_scalar = loop.cuts == {1}
        reads = [
            x
            for task in loop.tasks
            for x in task.reads
            if type(x) is Access and x.buffer.size >= max(loop.cuts)
        ]
        latest = kept[-1] if kept and is_scalar else None
        for host in [ready, *(reader_of.get(read) for read in reads), latest]:
            if (
                host
                and host.time >= (ready.time if ready else 0)
                and host.takes(loop.cuts, len(loop.tasks))
                and (is_scalar or all(is_direct for other, is_direct in needs if other is host))
            ):
                host.tasks += loop.tasks
                host.cuts |= loop.cuts
                loop_of.update(dict.fromkeys(loop.tasks, host))
                break
        else:
            kept.append(host := loop)
        reader_of.update(dict.fromkeys(reads, host))
    return kept
