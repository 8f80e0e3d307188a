"""Times of day and time zones. Calendar features follow the local clock."""

import contextlib
import datetime
import re
import zoneinfo
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

# An abbreviation such as EST names no one offset, and the local clock needs none.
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
# Python's dates end in the years 1 and 9999.
_LIMITS = -62_135_000_000, 253_402_000_000


class TimeOfDay(NamedTuple):
    seconds: float
    #: Seconds ahead of UTC, if the text says.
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


def choose_zone(utc: np.ndarray, offsets: np.ndarray, names: Iterable[str | None]) -> str | None:
    """The one clock that dates with these `offsets`, in seconds, follow; None if they have several.

    It is the name of a zone, or a fixed offset as digits. `names` are those that the dates carry.
    """
    distinct, firsts = np.unique(offsets, return_index=True)
    if len(names := set(names)) == 1 and _named_zone(name := names.pop()):
        return name
    if len(distinct) == 1:
        return str(int(distinct[0])) if distinct[0] else "UTC"
    # Two offsets may be one zone's summer and winter.
    probes = np.union1d(firsts, np.linspace(0, len(utc) - 1, 50).astype(int))
    seconds = utc[probes].astype("datetime64[s]").astype(np.int64).tolist()
    for name in sorted(zoneinfo.available_timezones()) if len(distinct) == 2 else ():
        zone = zoneinfo.ZoneInfo(name)
        if all(
            _offset(zone, at) == offsets[probe] for at, probe in zip(seconds, probes, strict=True)
        ):
            return name
    return None


def _named_zone(name: str | None) -> zoneinfo.ZoneInfo | None:
    with contextlib.suppress(zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        return zoneinfo.ZoneInfo(name) if name else None
    return None


def offsets_on_clock(zone: str, utc: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The offsets, in seconds, that put dates with their own `offsets` on the zone's clock."""
    if zone.lstrip("-").isdecimal():
        # Another offset may be this clock's summer time, so only UTC is converted.
        return np.where(offsets == 0, int(zone), offsets)
    if zone == "UTC":
        return np.zeros_like(offsets)
    if (rules := _named_zone(zone)) is None:
        raise ValueError(f"This system lacks the time zone {zone!r}. Run `pip install tzdata`.")
    seconds = utc.astype("datetime64[s]").astype(np.int64)
    days, places = np.unique(seconds // _DAY * _DAY, return_inverse=True)
    start, end = (np.array([_offset(rules, day + at) for day in days.tolist()]) for at in (0, _DAY))
    found = start[places]
    changing = np.flatnonzero((start != end)[places])
    found[changing] = [_offset(rules, at) for at in seconds[changing].tolist()]
    return found


def _offset(zone: zoneinfo.ZoneInfo, seconds: int) -> float:
    moment = _EPOCH + datetime.timedelta(seconds=min(max(seconds, _LIMITS[0]), _LIMITS[1]))
    return (moment.astimezone(zone).utcoffset() or datetime.timedelta()).total_seconds()
