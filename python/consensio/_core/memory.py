"""Bounded memory: passes over blocks of rows, and refusing a job that memory cannot hold.

A fit that sees its rows only through a `Total` also works on blocks that lie on other machines.
"""

import contextlib
import functools
import math
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Protocol

import numpy as np

# Temporary arrays of this many numbers stay in the processor's cache.
_CHUNK = 1 << 16

# Where Linux lists a process's control groups, and where it mounts them.
_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


class Total(Protocol):
    """Calls `statistics(block, *arguments)` on every block, and adds up the tuples it returns."""

    def __call__(self, statistics: Callable[..., tuple], /, *arguments: Any) -> tuple: ...


def add_up(parts: Iterable[tuple]) -> tuple:
    """The sum of each field, taken in order."""
    parts = iter(parts)
    total = next(parts)
    for part in parts:
        total = tuple(ours + theirs for ours, theirs in zip(total, part, strict=True))
    return total


def total_over(*blocks: Any) -> Total:
    return lambda statistics, *arguments: add_up(statistics(b, *arguments) for b in blocks)


def batches(n_rows: int, size: int) -> Iterator[slice]:
    """Slices like scikit-learn's `gen_batches`, whose checks take longer than predicting a row."""
    return (slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size))


def chunks(n_rows: int, row_size: int, size: int = _CHUNK) -> Iterator[slice]:
    """Slices that bound the memory of temporary arrays. There is one even for no rows."""
    step = max(size // max(row_size, 1), 64)
    return (slice(start, start + step) for start in range(0, max(n_rows, 1), step))


@functools.cache
def _memory_limit() -> float:
    """The memory limit in bytes. Linux lets a process allocate more, and kills it on using that."""
    limits = [math.inf]
    with contextlib.suppress(AttributeError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in _limit_files():
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(path.read_text()))
    return min(limits)


def _limit_files() -> Iterator[Path]:
    """The files that hold the memory limits of this process's control group and of its parents.

    The limits of the parents apply too, and psutil and Dask do not read them.
    """
    with contextlib.suppress(OSError):
        for line in _OWN_GROUPS.read_text().splitlines():
            _, controllers, own = line.split(":", 2)
            for group in Path(own.lstrip("/"), "file").parents:
                if not controllers:
                    yield _GROUPS / group / "memory.max"
                elif "memory" in controllers.split(","):
                    yield _GROUPS / "memory" / group / "memory.limit_in_bytes"


def check_room(n_values: int, what: str, cure: str) -> None:
    """Refuse early a job whose float64 working memory the system cannot provide."""
    with contextlib.suppress(MemoryError, ValueError):
        if 8 * n_values <= _memory_limit():
            np.empty(n_values)  # The array is never written to, so it costs nothing.
            return
    raise MemoryError(f"{what} need about {8e-9 * n_values:.3g} GB. {cure}")
