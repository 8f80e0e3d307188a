"""Refusing a job that memory cannot hold, before it starts."""

import contextlib
import functools
import math
import os
from pathlib import Path

import numpy as np

# Where Linux states a container's limit, under control groups version 2 and version 1.
_LIMIT_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@functools.cache
def _memory_limit() -> float:
    """In bytes. Linux grants more than this when asked, and kills the process when it is used."""
    limits = [math.inf]
    with contextlib.suppress(AttributeError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in _LIMIT_FILES:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def check_room(n_values: int, what: str, cure: str) -> None:
    """Refuse early a job whose float64 working memory the system cannot provide."""
    with contextlib.suppress(MemoryError, ValueError):
        if 8 * n_values <= _memory_limit():
            np.empty(n_values)  # Never written to, so it costs nothing.
            return
    raise MemoryError(f"{what} need about {8e-9 * n_values:.3g} GB. {cure}")
