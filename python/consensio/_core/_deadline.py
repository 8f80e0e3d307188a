"""Time limits."""

import math
import time
from dataclasses import dataclass
from typing import Self

from consensio._core._validation import check_number

# Monotonic clocks that started within this many seconds of each other are taken for one clock.
_CLOCK_TOLERANCE = 0.1


@dataclass(frozen=True, order=True)
class Deadline:
    """A moment on the monotonic clock. Another machine receives the seconds that remain."""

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
        """Seconds: never negative, and infinite with no limit."""
        return max(self.moment - time.monotonic(), 0.0)

    @property
    def overrun(self) -> float:
        """Seconds since it passed, or 0."""
        return max(time.monotonic() - self.moment, 0.0)

    @property
    def passed(self) -> bool:
        return not self.remaining

    def share(self, fraction: float) -> Self:
        """The earlier deadline of a step that may take this fraction of the remaining time."""
        return type(self)(time.monotonic() + fraction * self.remaining)


def _received(moment: float, sent: float, wall_time_sent: float) -> Deadline:
    """The deadline on this process's clock.

    Processes of one machine share their clock, so there the wait for a worker to start counts too.
    """
    now = time.monotonic()
    same_clock = abs((now - sent) - (time.time() - wall_time_sent)) < _CLOCK_TOLERANCE
    return Deadline(moment if same_clock else now + (moment - sent))
