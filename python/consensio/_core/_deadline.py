"""Time limits."""

import math
import time
from dataclasses import dataclass
from typing import Self

from consensio._core._validation import check_number


@dataclass(frozen=True, order=True)
class Deadline:
    """A moment on the monotonic clock, which all processes of one machine share."""

    moment: float = math.inf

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
