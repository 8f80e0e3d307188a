"""Durations and times of day, in seconds."""

import datetime
import math
import re
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pytimeparse

from consensio._table._clock import split_time
from consensio._table._columns import DURATIONS, STRINGS, Column, as_text, sort_of
from consensio._table._spelling import tidy

_SECOND = np.timedelta64(1, "s")
_LONGEST_TEXT = 60
_CLOCK = re.compile(r"(?P<first>\d{1,9}):\d\d(?P<third>:\d\d)?(?P<fraction>\.\d+)?")


@dataclass(frozen=True, eq=False)
class DurationFormat:
    #: What the 30 of "10:30" counts: "minutes" or "seconds".
    smallest: str = "minutes"

    @property
    def takes_numbers(self) -> bool:
        return False

    def read(self, column: Column) -> np.ndarray:
        """Each of the column's values in seconds; NaN if it is missing or unparsable."""
        column.check_holds(DURATIONS, {DURATIONS, STRINGS})
        if column.codes is None:
            typed = column.values.dtype.kind == "m"
            return column.values / _SECOND if typed else np.full(len(column), np.nan)
        return np.array([self._read_one(value) for value in column.values])

    def _read_one(self, value: Any) -> float:
        if value is None:
            return math.nan
        if sort_of(value) != DURATIONS:
            return self.parse(as_text(value))
        if isinstance(value, datetime.time):
            value = (
                datetime.datetime.combine(datetime.date.min, value, None) - datetime.datetime.min
            )
        return value / (_SECOND if isinstance(value, np.timedelta64) else _SECOND.item())

    def parse(self, text: str) -> float:
        if len(text := tidy(text)) > _LONGEST_TEXT:
            return math.nan
        rest, time = split_time(text)
        if time and not rest and (self.smallest == "minutes" or text.count(":") != 1):
            return time.seconds
        # ISO 8601 writes PT2H50M. Only after the T does M mean minutes.
        seconds = pytimeparse.parse(text.removeprefix("PT"), granularity=self.smallest)
        return math.nan if seconds is None else float(seconds)

    @property
    def note(self) -> str:
        return "in seconds, from strings" + "; 10:30 is 10 minutes" * (self.smallest == "seconds")

    @classmethod
    def infer(cls, column: Column) -> Self:
        """Two fields are hours and minutes if they could all be times of day."""
        texts = [value.strip() for value in column.values if isinstance(value, str)]
        clocks = [match for match in map(_CLOCK.fullmatch, texts) if match]
        pairs = [one for one in clocks if not one["third"]]
        # A race's times gain a third field at the hour.
        hours = [int(one["first"]) for one in clocks if one["third"]]
        timed = any(int(one["first"]) > 24 or one["fraction"] for one in pairs)
        return cls("seconds" if timed or (pairs and 0 < max(hours, default=0) < 10) else "minutes")
