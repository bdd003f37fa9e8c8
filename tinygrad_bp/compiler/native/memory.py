"""A place for each scratch buffer in one block of memory. Those that are never needed together share one."""

from collections import defaultdict

from .fusion import Loop
from .views import Buffer

ALIGNMENT = 64  # bytes: a cache line, and the widest vector


def arranged(loops: list[Loop]) -> tuple[dict[Buffer, int], int]:
    """Each buffer's offset in bytes, and the size of the block."""
    used: list[list[Buffer]] = []
    last: dict[Buffer, int] = {}
    for time, loop in enumerate(loops):
        in_registers = {task.write.buffer for task in loop.unstored}
        stored = {task.write.buffer for task in loop.tasks if task.write and task not in loop.unstored}
        buffers = dict.fromkeys(buffer for task in loop.tasks for buffer in task.buffers())
        used.append(
            [b for b in buffers if b.is_scratch and (b in stored or b in last or b not in in_registers)]
        )
        last.update(dict.fromkeys(used[-1], time))

    offsets: dict[Buffer, int] = {}
    free: dict[int, list[int]] = defaultdict(list)  # by size; the latest to be freed is still in the cache
    end = 0
    for time, needed in enumerate(used):
        for buffer in needed:
            if buffer not in offsets:
                size = _size_class(buffer)
                offsets[buffer], end = (free[size].pop(), end) if free[size] else (end, end + size)
        for buffer in needed:
            if last[buffer] == time:
                free[_size_class(buffer)].append(offsets[buffer])
    return offsets, end


def _size_class(buffer: Buffer) -> int:
    """Rounded up, so that few sizes occur. One line more keeps equal ones from competing for the cache."""
    lines = -(-buffer.size * buffer.dtype.itemsize // ALIGNMENT)
    step = 1 << max(lines.bit_length() - 3, 0)
    return (-(-lines // step) * step + (lines >= 64)) * ALIGNMENT
