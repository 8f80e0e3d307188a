"""Passes over blocks of rows.

Every fit here sees its rows only through a `Total`, so the blocks may lie on other machines.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

# Temporary arrays of this many numbers stay in the processor's cache.
_CHUNK = 1 << 16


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


def chunks(n_rows: int, row_size: int, size: int = _CHUNK) -> Iterator[slice]:
    """Slices that bound the memory of temporary arrays. There is one even for no rows."""
    step = max(size // max(row_size, 1), 64)
    return (slice(start, start + step) for start in range(0, max(n_rows, 1), step))
