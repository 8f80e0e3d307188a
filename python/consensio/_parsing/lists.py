"""Values that hold several things: lists of numbers, tags, and the two ends of a bin."""

import contextlib
import math
import re
from collections.abc import Iterable

import numpy as np

from consensio._parsing.column import Vector, as_text, as_vector
from consensio._parsing.spelling import MISSING_WORDS, fold

# This matches a list in a CSV file, as Python, NumPy, JSON or PostgreSQL prints it.
PRINTED_LIST = re.compile(r"\s*(?:\[(.*)\]|\{(.*)\})\s*", re.DOTALL)
QUOTED = re.compile(r"'([^']*)'|\"([^\"]*)\"")

_BOUND = r"(-?(?:\d+(?:\.\d+)?(?:e[-+]?\d+)?|inf))"
# These match bins as `pandas.cut` and R's `cut` print them, or as people type them.
INTERVAL = re.compile(rf"[(\[]{_BOUND}, ?{_BOUND}[)\]]")
RANGE = re.compile(r"\W?(\d+(?:\.\d+)?)[^\d\s-]? ?(?:-|\u2013|to) ?\W?(\d+(?:\.\d+)?)\D*")
OPEN_END = re.compile(r"\D*(\d+(?:\.\d+)?)\D*")


def numbers_in(value: object) -> Vector | None:
    if not isinstance(value, str):
        return as_vector(value) if isinstance(value, Vector | tuple) else None
    with contextlib.suppress(ValueError):
        if printed := PRINTED_LIST.fullmatch(value):
            return as_vector(
                np.array((printed[1] or printed[2] or "").replace(",", " ").split(), float)
            )
    return None


def tags_in(value: object, separator: str) -> list[str]:
    """The value's tags, case-folded and in their original order."""
    members: Iterable[object] = () if value is None else [value]
    if isinstance(value, Vector):
        members = np.frombuffer(value).tolist()
    elif isinstance(value, tuple | frozenset):
        members = value
    elif isinstance(value, str):
        members = value.split(separator)
        if printed := PRINTED_LIST.fullmatch(value):
            inside = printed[1] or printed[2] or ""
            members = ["".join(pair) for pair in QUOTED.findall(inside)] or inside.split(",")
    tags = (fold(as_text(member)) for member in members if member is not None)
    return [tag for tag in tags if tag and tag not in MISSING_WORDS]


def bin_middle(name: str, *patterns: re.Pattern[str]) -> float:
    """The midpoint of the bin with this name, or NaN if the name is not that of a bin."""
    for pattern in patterns:
        if match := pattern.fullmatch(re.sub(r"(?<=\d),(?=\d{3}\b(?![.)\]]))", "", name)):
            low, high = (np.clip(float(match[end]), -1e300, 1e300) for end in (1, pattern.groups))
            return (low + high) / 2 if low <= high else math.nan
    return math.nan
