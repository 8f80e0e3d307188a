"""Times of day, durations and time zones. Calendar features follow the local clock."""

import contextlib
import datetime
import math
import re
import zoneinfo
from typing import Any, NamedTuple

import numpy as np
import pytimeparse

from consensio._core.estimator import part
from consensio._parsing.column import DURATIONS, STRINGS, Column, as_text, sort_of
from consensio._parsing.spelling import tidy

# An abbreviation such as EST has no unique offset. It is skipped, as local time needs none.
_ABBREVIATION = "(?-i:[A-Z]{1,4}T|MSK|WIB|WITA)"
_TIME = re.compile(
    r"(?<![\d+])(?P<hour>\d\d?)"
    r"(?:[:h時时](?P<minute>\d\d)分?(?::?(?P<second>\d\d(?:[.,]\d+)?)秒?)?|(?= ?[ap]\.?m\b))"
    r"(?: ?(?P<half>[ap])\.?m\b\.?)?"
    r"(?: ?(?P<utc>z\b|utc|gmt)? ?(?:(?P<sign>[-+])(?P<hours>\d\d?)(?::?(?P<minutes>\d\d))?\b)?)"
    rf"(?: ?{_ABBREVIATION}\b)?(?: ?\(.*\)|[ \[]?[a-z]+/[a-z_/]+\]?)?",
    re.IGNORECASE,
)
_ZONE_AFTER_DATE = re.compile(rf"(?:(?<=\d[-/.]\d\d)|(?<=\D\d{{4}})) (?:UTC|{_ABBREVIATION})$")
_DAY, _EPOCH = 86_400, datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
# Times are clipped to these seconds since 1970, as Python's dates cover only the years 1 to 9999.
_LIMITS = -62_135_000_000, 253_402_000_000

_SECOND = np.timedelta64(1, "s")
_LONGEST_TEXT = 60


class TimeOfDay(NamedTuple):
    seconds: float
    #: The offset from UTC in seconds, or None if the text gives none.
    offset: int | None


def split_time(text: str) -> tuple[str, TimeOfDay | None]:
    """The text without its time of day, and that time. An impossible time stays in the text."""
    if not (match := _TIME.search(text)):
        return _ZONE_AFTER_DATE.sub("", text), None
    hour, minute = int(match["hour"]), int(match["minute"] or 0)
    second = float((match["second"] or "0").replace(",", "."))
    if hour > (12 if match["half"] else 24) or minute > 59 or second >= 61:
        return text, None
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"] in "pP")
    offset = 0 if match["utc"] else None
    if match["sign"]:
        offset = int(f"{match['sign']}1") * (
            3600 * int(match["hours"]) + 60 * int(match["minutes"] or 0)
        )
    rest = f"{text[: match.start()]} {text[match.end() :]}".strip()
    return rest, TimeOfDay(3600 * hour + 60 * minute + second, offset)


def named_zone(name: str | None) -> zoneinfo.ZoneInfo | None:
    with contextlib.suppress(zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        return zoneinfo.ZoneInfo(name) if name else None
    return None


def offsets_on_clock(zone: str, utc: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The UTC offsets in seconds that express dates with these `offsets` in the time `zone`."""
    if zone.lstrip("-").isdecimal():
        # Another offset may be this zone's summer time, so only dates in UTC are converted.
        return np.where(offsets == 0, int(zone), offsets)
    if zone == "UTC":
        return np.zeros_like(offsets)
    if (rules := named_zone(zone)) is None:
        raise ValueError(f"This system lacks the time zone {zone!r}. Run `pip install tzdata`.")
    seconds = utc.astype("datetime64[s]").astype(np.int64)
    days, places = np.unique(seconds // _DAY * _DAY, return_inverse=True)
    start, end = (
        np.array([zone_offset(rules, day + at) for day in days.tolist()]) for at in (0, _DAY)
    )
    found = start[places]
    changing = np.flatnonzero((start != end)[places])
    found[changing] = [zone_offset(rules, at) for at in seconds[changing].tolist()]
    return found


def zone_offset(zone: zoneinfo.ZoneInfo, seconds: int) -> float:
    moment = _EPOCH + datetime.timedelta(seconds=min(max(seconds, _LIMITS[0]), _LIMITS[1]))
    return (moment.astimezone(zone).utcoffset() or datetime.timedelta()).total_seconds()


@part("duration_format")
class DurationFormat:
    """Durations and times of day, in seconds."""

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
        # Strip the "PT" of an ISO 8601 duration such as PT2H50M. Without the T, M means months.
        seconds = pytimeparse.parse(text.removeprefix("PT"), granularity=self.smallest)
        return math.nan if seconds is None else float(seconds)

    @property
    def note(self) -> str:
        return "in seconds, from strings" + "; 10:30 is 10 minutes" * (self.smallest == "seconds")
