"""What a column's values show beyond their format: markers, bins, tags and distinct spellings."""

import math
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy import special

from consensio._data.formats import MIN_NAMED_ROWS
from consensio._parsing.column import LISTS, STRINGS, Column, as_text
from consensio._parsing.lists import (
    INTERVAL,
    OPEN_END,
    PRINTED_LIST,
    QUOTED,
    RANGE,
    bin_middle,
    numbers_in,
    tags_in,
)
from consensio._parsing.numbers import is_bounded
from consensio._parsing.spelling import marker_key, tidy

_MAX_MARKERS = 12
_RATINGS = set(map(str, range(11)))
_OPEN_WORDS = ("and", "or", "plus", "above", "over", "under", "inf")

_SEPARATORS = ";|,"
# The chance of keeping spellings apart when their targets do not differ.
_FALSE_ALARM = 0.001


def frequent(found: dict[str, int], n_rows: int) -> list[str]:
    """The keys of those values that have enough rows to show an effect, commonest first."""
    rows: Counter[str] = Counter()
    for text, count in found.items():
        rows[marker_key(text)] += count
    common = [key for key, count in rows.items() if count >= max(MIN_NAMED_ROWS, n_rows / 2000)]
    return sorted(common, key=lambda key: (-rows[key], key))[:_MAX_MARKERS]


def find_bounds(column: Column) -> dict[str, int]:
    """The row counts of values such as "<10" and "90+", unless many values are written that way."""
    found = {
        value: count
        for value, count in zip(column.values.tolist(), column.counts.tolist(), strict=True)
        if isinstance(value, str) and is_bounded(value)
    }
    return found if len(found) <= max(np.count_nonzero(column.counts) / 2, _MAX_MARKERS) else {}


def level_order(column: Column) -> Sequence[object] | None:
    """The levels, lowest first, if they have a declared order, or are ratings or bins."""
    if column.order is not None:
        return column.order
    if (ratings := _ratings(column)) or STRINGS not in column.holds:
        return ratings
    if not column.mostly(lambda text: not math.isnan(bin_middle(tidy(text), INTERVAL, RANGE))):
        return None
    names = sorted({tidy(as_text(value)) for value in column.values[~column.missing]})
    bins = [name for name in names if not math.isnan(bin_middle(name, INTERVAL, RANGE))]
    # The first and the last may be open, as "<18" and "65+" are, and one may say "unknown".
    if len(bins) < 2 or len(names) - len(bins) > max(3, len(names) / 10):
        return None
    middles = {name: bin_middle(name, INTERVAL, RANGE, OPEN_END) for name in names}
    # Bins in mixed units, such as "6-12 months" and "1-2 years", are left unordered.
    units = {_unit(name) for name in bins}
    units |= {_unit(name) for name in names if not math.isnan(middles[name])} - {""}
    if len(units) > 1:
        return None
    return sorted(
        (name for name in names if not math.isnan(middles[name])), key=middles.__getitem__
    )


def _ratings(column: Column) -> list[str] | None:
    """The sorted levels if all are integers from 0 to 10, which are usually ratings."""
    distinct = column.as_objects()
    if len(distinct.values) > len(_RATINGS) + 1:
        return None
    names = {as_text(value) for value in distinct.values[~distinct.missing]}
    return sorted(names, key=int) if names <= _RATINGS else None


def _unit(name: str) -> str:
    """The word after a bin's last number, if it does not just say that the bin is open."""
    match = re.search(r"\d[ +]*([^\W\d]+)\D*$", name.casefold())
    return "" if not match or match[1] in _OPEN_WORDS else match[1].removesuffix("s")


def vector_width(column: Column) -> int | None:
    """The length of the column's lists, if all are of numbers and, unless empty, equally long."""
    widths = set()
    for value in column.values[~column.missing]:
        if (vector := numbers_in(value)) is None:
            return None
        widths.add(len(vector) // 8)
    if len(widths := widths - {0}) > 1:
        numbers = np.frombuffer(b"".join(filter(None, map(numbers_in, column.values))))
        if (numbers % 1 > 0).any():
            raise ValueError(
                f"Column {column.name!r} holds lists of {min(widths)} to {max(widths)} numbers. "
                "Pad them to one length, summarise them, or drop the column."
            )
    return widths.pop() if len(widths) == 1 else None


def likeliest_separator(column: Column) -> str:
    texts = [
        value for value in column.values[:: len(column.values) // 500 + 1] if isinstance(value, str)
    ]
    return max(_SEPARATORS, key=lambda mark: sum(mark in text for text in texts))


def are_tags(column: Column, separator: str) -> bool:
    """Whether the values list short words, which recur in any position.

    In "Paris, France" and "Smith, Jo" each word keeps its position.
    """
    if LISTS in column.holds:
        return True
    values = column.values[~column.missing]
    if not column.mostly(lambda text: separator in text or PRINTED_LIST.fullmatch(text)):
        return False
    probes = values[:: len(values) // 2000 + 1]
    lists = [tags_in(value, separator) for value in probes]
    tags = Counter(tag for one in lists for tag in one)
    if not tags or sum(n * len(tag.split()) for tag, n in tags.items()) > 4 * tags.total():
        return False
    if all(
        isinstance(value, str) and QUOTED.search(value)
        for value in probes
        if len(as_text(value)) > 2
    ):
        return all(PRINTED_LIST.fullmatch(as_text(value)) for value in probes)
    # If lists of one length hold the same words in other orders, as "home|away" teams do, position
    # matters and they are not tags.
    if len(set(map(len, lists))) == 1 and len(set(map(frozenset, lists))) < len(
        set(map(tuple, lists))
    ):
        return False
    movable = {one[0] for one in lists if one} & {tag for one in lists for tag in one[1:]}
    return sum(tags[tag] for tag in movable) > 0.4 * tags.total()


def told_apart(column: Column, outputs: np.ndarray | None) -> set[str]:
    """The case-folded words whose spellings have different mean `outputs`, by a score test.

    Words are tested one by one, and then the rest together, since each may have few rows.
    """
    if outputs is None or column.codes is None:
        return set()
    folded = column.respelled(lambda value: value.casefold() if isinstance(value, str) else value)
    if len(folded.values) == len(column.values):
        return set()
    spellings, words = column.codes, np.asarray(folded.codes)
    word_of = np.zeros(len(column.values), np.intp)
    word_of[spellings] = words
    statistics, freedom = np.zeros((2, len(folded.values)))
    for output in outputs.T:
        residuals = output - (np.bincount(words, output) / np.bincount(words))[words]
        variance = np.bincount(words, residuals**2) / np.maximum(np.bincount(words) - 1, 1)
        between = np.bincount(spellings, residuals) ** 2 / np.bincount(spellings)
        varies = variance > 1e-20
        statistics += varies * np.bincount(word_of, between) / np.where(varies, variance, 1)
        freedom += varies * (np.bincount(word_of) - 1)
    tested = freedom > 0
    apart = tested & (special.chdtrc(freedom, statistics) * tested.sum() < _FALSE_ALARM)
    rest = tested & ~apart
    if special.chdtrc(freedom[rest].sum(), statistics[rest].sum()) < _FALSE_ALARM:
        apart = tested
    return set(folded.values[apart])
