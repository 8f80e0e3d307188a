"""The time that is left for a fit, and what can be done in it."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

from consensio._core.checks import check_number

# Monotonic clocks that started within this many seconds of each other are taken for one clock.
_CLOCK_TOLERANCE = 0.1


class Pace:
    """The rough work of one thread in a second, used to size steps that cannot stop early."""

    #: Entries of the raw table that are read, and encoded values that a pool of experts gets.
    READ_ENTRIES = 2e5
    ENCODED_VALUES = 1e5
    #: Characters of free text. Scoring this many per second of budget uses about a third of it.
    TEXT_CHARACTERS = 7e5
    #: Rows times features, and for boosting times outputs too.
    LINEAR_VALUES = 5e5
    BOOSTING_VALUES = 1e5
    FOREST_ROWS = 10_000
    NEIGHBOR_PAIRS = 5e7
    #: KFCKernel's rates, in rows. The first sizes its subsample, and the other two its clusters.
    KERNEL_ROWS = 15_000
    KERNEL_SOLVED_ROWS = 20_000
    KERNEL_EMBEDDED_ROWS = 2e5
    #: These are the default combiner's rates for one output, with cross-fitting and intervals.
    COMBINED_ROWS = 11_000
    COMBINED_COLUMNS = 1000


class Paces(NamedTuple):
    """How much of a table a learner can take in a second."""

    characters: float = math.inf
    raw_entries: float = math.inf
    encoded_values: float = math.inf


@dataclass(frozen=True, order=True)
class Budget:
    """A deadline on the monotonic clock. If pickled to another machine, it keeps its time left."""

    moment: float = math.inf

    def __reduce__(self) -> tuple[object, tuple[float, float, float]]:
        return _received, (self.moment, time.monotonic(), time.time())

    @classmethod
    def after(cls, time_limit: float | None) -> Self:
        if time_limit is None:
            return cls()
        return cls(time.monotonic() + check_number("time_limit", time_limit, above=True))

    @property
    def remaining(self) -> float:
        """The seconds left. They are never negative, and are infinite if there is no limit."""
        return max(self.moment - time.monotonic(), 0.0)

    @property
    def overrun(self) -> float:
        """The seconds since the deadline, or 0 if it has not passed."""
        return max(time.monotonic() - self.moment, 0.0)

    @property
    def passed(self) -> bool:
        return not self.remaining

    def affords(self, pace: float) -> float:
        """How much of some work the remaining time allows, at a `Pace`."""
        return self.remaining * pace

    def turns(self, most: int) -> Iterator[int]:
        """Count up to `most` similar steps. The first always runs, the others if time allows."""
        start = time.monotonic()
        for done in range(most):
            if done and self.remaining < (time.monotonic() - start) / done:
                return
            yield done

    def less(self, seconds: float) -> Self:
        return type(self)(self.moment - seconds)

    def share(self, fraction: float) -> Self:
        """The budget of a step that may take this fraction of the remaining time."""
        return type(self)(time.monotonic() + fraction * self.remaining)


def _received(moment: float, sent: float, wall_time_sent: float) -> Budget:
    """The deadline on this process's clock.

    Processes of one machine share their clock, so there the wait for a worker to start counts too.
    """
    now = time.monotonic()
    same_clock = abs((now - sent) - (time.time() - wall_time_sent)) < _CLOCK_TOLERANCE
    return Budget(moment if same_clock else now + (moment - sent))
