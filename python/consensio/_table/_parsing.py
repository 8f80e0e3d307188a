"""Numbers and dates from strings, by the standard library's casts and a short list of formats."""

import contextlib
import datetime
import math
import re

_SYMBOL = r"(?:[$€£¥₹%]|US\$|USD|EUR|GBP)?\s?"
#: For each decimal mark: what may group thousands, and a pattern of the sign and the digits.
_NOTATIONS = {
    mark: (
        str.maketrans(mark, ".", separators),
        re.compile(
            rf"([-+\u2212(]?){_SYMBOL}([-+]?)"
            rf"((?:[1-9]\d{{0,2}}(?:[{separators}]\d{{3}})+|\d*)(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?)"
            rf"\s?{_SYMBOL}(\)?)"
        ),
    )
    for mark, separators in ((".", ",' \xa0\u202f"), (",", ".' \xa0\u202f"))
}
_BOOLEANS = {"true": 1.0, "false": 0.0}

ISO = "ISO 8601"
#: Where two of these read a column equally well, the first is taken.
DATE_FORMATS = (
    ISO,
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%m/%d/%Y", "%d/%m/%Y", "%m/%d/%y", "%d/%m/%y"),
    *("%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y", "%d-%b-%Y", "%d-%b-%y", "%d %b %Y", "%d %B %Y"),
    *("%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%a, %d %b %Y", "%Y-%m", "%Y/%m", "%m/%Y"),
    *("%b-%Y", "%b %Y", "%B %Y", ""),
)
#: One of these may follow a date. The empty date format above is for times alone.
_TIME_FORMATS = (
    *(" %H:%M:%S", " %H:%M", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p", "T%H:%M:%S"),
    *(" %H:%M:%S%z", " %H:%M:%S %z", " %H:%M%z", " %H:%M %z", " %H:%M:%S UTC", " %H:%M:%S GMT"),
)


def parse_number(text: str, decimal_mark: str = ".") -> float:
    """The number in "1.5", "$1,200", "12%", "(40)" or "true"; NaN if there is none."""
    to_plain, pattern = _NOTATIONS[decimal_mark]
    if not (match := pattern.fullmatch(text.strip())):
        return _BOOLEANS.get(text.strip().lower(), math.nan)
    before, after, digits, bracket = match.groups()
    try:
        number = float(digits.translate(to_plain))
    except ValueError:
        return math.nan
    if math.isinf(number) or (before == "(") != bool(bracket):
        return math.nan
    return number if before + after in ("", "+") else -number


def parse_date(text: str, date_format: str) -> datetime.datetime | None:
    """The date in that format, with or without a time of day; None if it has another form."""
    text = text.strip()
    if date_format == ISO:
        with contextlib.suppress(ValueError):
            return datetime.datetime.fromisoformat(text)
        return None
    timed = ":" in text and date_format in DATE_FORMATS
    for time_format in _TIME_FORMATS if timed else ("",):
        with contextlib.suppress(ValueError):
            return datetime.datetime.strptime(text, (date_format + time_format).strip())
    return None
