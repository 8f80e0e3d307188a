"""Deciding, once, what kind of thing each column is."""

import numbers
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from consensio._data.formats import (
    ASKED_MARKS,
    infer_date_format,
    infer_duration_format,
    infer_number_format,
    with_zone_of,
)
from consensio._data.lookalikes import (
    are_tags,
    find_bounds,
    frequent,
    level_order,
    likeliest_separator,
    vector_width,
)
from consensio._model.blocks import Calendar, Format
from consensio._parsing.clock import DurationFormat
from consensio._parsing.column import (
    DATES,
    DURATIONS,
    LISTS,
    NUMBERS,
    STRINGS,
    Column,
    as_text,
    sort_of,
)
from consensio._parsing.dates import DIGITS, DateFormat, are_digit_dates, may_be_date
from consensio._parsing.numbers import NumberFormat, may_be_number
from consensio._parsing.spelling import describe_unparsable, find_unparsable, marker_key

NUMBER, CATEGORY, TEXT, DATE, TAGS, DROP = KINDS = (
    "number",
    "category",
    "text",
    "date",
    "tags",
    "drop",
)
IDENTIFIER = "it differs in every row, like an identifier"
#: A category with no more levels than this has an indicator for each, and so loses nothing.
FEW_LEVELS = 8
_MIN_IDENTIFIER_ROWS, _WHOLE_CALENDAR = 20, Calendar()
_IDENTIFIER_NAME = re.compile(
    r"\b(id|uid|key|no|nr|ticket|serial|identifier)$|^id\b|^(index|idx|row|unnamed 0|level 0)$"
    r"|^(row|record|case|order|serial|ticket|invoice|account|customer|user|patient) ?"
    r"(id|names?|number|num|index)$"
)
_VERSION = re.compile(r"\d+\.\d*[1-9]0*")
_THREE_PART_VERSION = re.compile(r"(?:\d|1[0-2])(?:\.(?:0|[1-9]\d?)){2}")


@dataclass(frozen=True)
class Reading:
    """How to read one column. `note` is saved, so it may quote only values that the model keeps."""

    kind: str
    note: str = ""
    #: What the user is warned of.
    doubt: str = ""
    #: How its numbers or dates are written. A category that has one counts as both.
    format: Format | None = None
    #: `markers` are values like "refused" or "<10" that get an indicator each. `expected` are the
    #: unparsable values that `predict` should not warn of. Both are in `marker_key` form.
    markers: Sequence[str] = ()
    expected: Sequence[str] = ()
    #: The levels of a category, lowest first.
    order: Sequence[object] | None = None
    #: The length of its lists of numbers, or what stands between its tags.
    width: int = 0
    separator: str = ""
    #: Which parts of a date may be used.
    calendar: Calendar = _WHOLE_CALENDAR
    #: Whether a category may also be scored by how its levels are spelled.
    by_spelling: bool = True

    def noting(self, note: str, doubt: str = "") -> "Reading":
        joined = ("; ".join(filter(None, two)) for two in ((self.note, note), (self.doubt, doubt)))
        return replace(self, note=next(joined), doubt=next(joined))


_EMPTY = Reading(DROP, "it has no values", "it has no values")
#: A reading, and each of the column's values under it.
_Attempt = tuple[Reading, np.ndarray]


def asked_kinds(asked: object, names: Sequence[Hashable]) -> dict[int, str]:
    """The `columns` parameter, by position."""
    if asked is None:
        return {}
    if not isinstance(asked, Mapping):
        raise ValueError(f"columns must be a dict such as {{'zip': 'category'}}, not {asked!r}.")
    kinds, positions = {}, {name: position for position, name in enumerate(names)}
    for key, kind in asked.items():
        position = positions[key] if key in positions else position_of(names, key, "columns")
        if not (isinstance(kind, str) and (kind in KINDS or kind in ASKED_MARKS or "%" in kind)):
            raise ValueError(
                f"columns gives {key!r} the unknown kind {kind!r}. Use one of {list(KINDS)}, a "
                f"date format such as '%d/%m/%Y', or a number format of {list(ASKED_MARKS)}."
            )
        kinds[position] = kind
    return kinds


def read_as_asked(column: Column, kind: str) -> Reading:
    if kind == CATEGORY:
        return replace(_as_category(column), by_spelling=False).noting("as asked")
    if kind == TEXT:
        return Reading(TEXT, "as asked")
    if kind == TAGS:
        return Reading(TAGS, "as asked", separator=likeliest_separator(column))
    if not column.holds:
        return _EMPTY
    if kind == NUMBER and (width := vector_width(column)):
        return _as_vectors(width)
    if kind == NUMBER or kind in ASKED_MARKS:
        reading, parsed = _as_amounts(column, ASKED_MARKS.get(kind))
    else:
        reading, parsed = _as_dates(column, None if kind == DATE else kind)
    if (parsed != parsed).all():
        example = as_text(column.values[column.counts.argmax()])
        raise ValueError(
            f"columns asks to read {column.name!r} as {kind!r}, but none of its values, such as "
            f"{example[:30]!r}, can be read so. Give another kind, or the dates' format."
        )
    return _with_markers(reading, column, parsed)


def position_of(names: Sequence[Hashable], label: object, parameter: str) -> int:
    """The position of the column that `label` means. A label wins over a position."""
    if isinstance(label, Hashable) and label in names:
        return names.index(label)
    if (
        isinstance(label, numbers.Integral)
        and not isinstance(label, bool)
        and 0 <= int(label) < len(names)
    ):
        return int(label)
    raise ValueError(f"{parameter} names {label!r:.100}, which X lacks. X has {list(names)[:30]}.")


def words_of(label: Hashable) -> str:
    """The words of a label: "orderID", "Order_Id" and "order.id" all give "order id"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(label))
    return " ".join(re.findall(r"[^\W_]+", spaced)).casefold()


def names_identifier(label: Hashable) -> bool:
    return bool(_IDENTIFIER_NAME.search(words_of(label)))


def are_distinct_integers(values: np.ndarray) -> bool:
    if values.dtype.kind not in "iuf" or len(values) < _MIN_IDENTIFIER_ROWS:
        return False
    # Most columns fail on their first few values.
    return all(
        np.isfinite(some).all() and not (some % 1).any() and len(np.unique(some)) == len(some)
        for some in (values[:500], values)
    )


def infer_kind(column: Column, outputs: np.ndarray | None) -> Reading:
    """Infer a column's kind. The target `outputs` help to tell codes from amounts."""
    reading = _infer_from_values(column, outputs)
    if reading.kind == NUMBER and reading.format is not None and names_identifier(column.name):
        parsed = column.per_row(reading.format.read(column))
        if are_distinct_integers(column.values if column.values.dtype.kind in "iu" else parsed):
            why = "it is named as an identifier, and is another whole number in every row"
            return Reading(DROP, why, why)
    return reading


def _infer_from_values(column: Column, outputs: np.ndarray | None) -> Reading:
    holds = column.holds
    if not holds:
        return _EMPTY
    if holds == {NUMBERS}:
        return _of_numbers(column)
    if holds == {DURATIONS}:
        return Reading(NUMBER, "in seconds", format=DurationFormat())
    if holds == {DATES}:
        return _as_dates(column)[0]
    if column.order is not None:
        return _as_category(column)
    if width := vector_width(column):
        return _as_vectors(width)
    if holds <= {NUMBERS, DURATIONS, STRINGS} and column.mostly(_may_be_amount):
        reading, parsed = _as_amounts(column)
        if _mostly_read(column, parsed) and _has_few_units(reading, parsed):
            if _are_digit_dates(column, parsed):
                return _with_markers(_DIGIT_DATES, column, parsed)
            return _codes_or(reading, column, parsed, outputs)
    if holds <= {DATES, STRINGS} and column.mostly(may_be_date) and not _are_versions(column):
        reading, parsed = _as_dates(column)
        if _mostly_read(column, parsed):
            return _unless_levels_merge(reading, column, parsed)
    if are_tags(column, separator := likeliest_separator(column)):
        between = "from lists" if LISTS in holds else f"separated by {separator!r}"
        return Reading(TAGS, between, separator=separator)
    return _with_doubt_if_numeric(_as_words(column), column)


def _of_numbers(column: Column) -> Reading:
    present = column.values[~column.missing]
    if column.order is None and are_digit_dates(present):
        return _DIGIT_DATES
    # A categorical of 0 and 1 stays a number, since it is its own indicator.
    if column.categorical and not {*present} <= {0, 1}:
        return _as_category(column)
    return Reading(NUMBER, format=NumberFormat())


def _as_vectors(width: int) -> Reading:
    return Reading(NUMBER, f"lists of {width} numbers", width=width)


def _may_be_amount(text: str) -> bool:
    return may_be_number(text) or not np.isnan(DurationFormat().parse(text))


def _as_amounts(column: Column, mark: str | None = None) -> _Attempt:
    """Read the column as numbers or as durations, whichever parses more rows in fewer units."""
    if column.holds == {DURATIONS}:
        return Reading(NUMBER, "in seconds", format=DurationFormat()), DurationFormat().read(column)
    if STRINGS not in column.holds:
        return Reading(NUMBER, format=NumberFormat()), NumberFormat().read(column)
    attempts = []
    if DURATIONS not in column.holds:
        form, doubt = infer_number_format(column, mark)
        reading = Reading(NUMBER, form.note, doubt, form).noting(
            "the mark is a guess" * bool(doubt)
        )
        attempts.append((reading, form.read(column)))
        if len(form.units) == 1 and not find_unparsable(column, attempts[0][1]):
            return attempts[0]
    clock = infer_duration_format(column)
    if NUMBERS not in column.holds and (
        not attempts or column.mostly(lambda text: not np.isnan(clock.parse(text)))
    ):
        attempts.append((Reading(NUMBER, clock.note, format=clock), clock.read(column)))
    if not attempts:
        column.check_holds(DURATIONS, {DURATIONS, STRINGS})
    return max(attempts, key=lambda one: (column.counts @ ~np.isnan(one[1]), -_count_units(one[0])))


def _count_units(reading: Reading) -> int:
    return len(reading.format.units) if isinstance(reading.format, NumberFormat) else 1


def _has_few_units(reading: Reading, parsed: np.ndarray) -> bool:
    """Whether the suffixes recur enough to be units, unlike those of "1st", "2nd" and "3rd"."""
    n_units = _count_units(reading)
    return n_units == 1 or int(np.count_nonzero(~np.isnan(parsed))) >= 3 * n_units


_DIGIT_DATES = Reading(DATE, "from digits in the format %Y%m%d", format=DateFormat(DIGITS))


def _are_digit_dates(column: Column, parsed: np.ndarray) -> bool:
    read = ~np.isnan(parsed)
    return are_digit_dates(parsed[read]) and all(
        map(may_be_date, map(as_text, column.values[read]))
    )


def _are_versions(column: Column) -> bool:
    """Whether all values are like "1.2.10". Real dates would include a day past 12, or an "03"."""
    return all(
        _THREE_PART_VERSION.fullmatch(as_text(one)) for one in column.values[~column.missing]
    )


def _as_dates(column: Column, pattern: str | None = None) -> _Attempt:
    if column.values.dtype.kind == "M" or column.holds == {DATES}:
        form, parsed = with_zone_of(DateFormat(), column)
        return Reading(DATE, form.clock_note(), format=form), parsed
    if NUMBERS in column.holds and not pattern:
        return _DIGIT_DATES, DateFormat(DIGITS).read(column)
    form, rival = infer_date_format(column.as_objects(), pattern)
    form, parsed = with_zone_of(form, column)
    read = np.flatnonzero(~np.isnat(parsed))
    texts = (value for value in column.values[read] if sort_of(value) != DATES)
    example = as_text(next(texts, ""))
    reading = Reading(DATE, f"from strings in the format {form.describe(example)}", format=form)
    if form.first_year is not None:
        reading = reading.noting(f"two-digit years are {form.first_year} to {form.first_year + 99}")
    if rival:
        swappable = (as_text(value) for value in column.values[read])
        example = next((t for t in swappable if form.parse(t, {}) != rival.parse(t, {})), example)
        swap = (
            f"day and month could be swapped, and it was read as {form.describe(example)!r}, not "
            f"{rival.describe(example)!r}"
        )
        reading = reading.noting(swap, f"in {example!r}, {swap}")
    return reading.noting(form.clock_note()), parsed


def _mostly_read(column: Column, parsed: np.ndarray) -> bool:
    """Whether the unparsable values are only a few typing errors, or markers among many numbers."""
    read, unread = parsed == parsed, find_unparsable(column, parsed)
    n_values, n_read, n_unread = read.sum(), column.counts[read].sum(), sum(unread.values())
    if unread and n_values == 1:
        return False
    if not n_read or n_values <= 10 or n_unread <= n_read / 4 or len(unread) <= 3:
        return bool(n_read and (n_values > 10 or n_unread <= n_read / 19))
    markers = frequent(unread, len(column))
    n_slips = sum(count for text, count in unread.items() if marker_key(text) not in markers)
    return bool(n_values > 2 * len(markers) and n_slips <= n_read / 19)


def _with_markers(reading: Reading, column: Column, parsed: np.ndarray) -> Reading:
    if column.codes is None and reading.kind == NUMBER:
        return reading
    unread = find_unparsable(column, parsed)
    words = frequent(unread, len(column))
    lost = {text: count for text, count in unread.items() if marker_key(text) not in words}
    # Punctuation such as "?" reveals nothing about a row, so it is stored however rare it is.
    signs = {marker_key(text) for text in lost if len(text) <= 3 and not re.search(r"\w", text)}
    expected = words + sorted(signs)
    n_missing = len(column) - column.counts[parsed == parsed].sum()
    # If one marker accounts for all missing values, their flag already serves as its indicator.
    if len(words) == 1 and not lost and sum(unread.values()) == n_missing:
        words, lost = [], unread
    markers = words + frequent(find_bounds(column), len(column)) * (reading.kind == NUMBER)
    reading = replace(reading, markers=markers, expected=expected)
    if markers:
        reading = reading.noting(
            f"{', '.join(map(repr, markers))} each have an effect of their own"
        )
    if lost:
        known = {text: count for text, count in lost.items() if marker_key(text) in expected}
        note = f"{sum(lost.values())} unreadable value(s) count as missing"
        note = describe_unparsable(lost) if known == lost else note
        reading = reading.noting(note, describe_unparsable(lost))
    return reading


def _unless_levels_merge(reading: Reading, column: Column, parsed: np.ndarray) -> Reading:
    """The reading, or a category if parsing would merge declared levels or version numbers."""
    read = parsed == parsed
    merged = len(np.unique(parsed[read])) < read.sum()
    if column.categorical and (merged or len(find_unparsable(column, parsed)) > 1):
        words = {marker_key(as_text(value)) for value in column.values[read]}
        merged = len(np.unique(parsed[read])) < len(words) and _count_units(reading) == 1
        unread = find_unparsable(column, parsed)
        rare = {*map(marker_key, unread)} - {*frequent(unread, len(column))}
        if merged or len(rare) > 1:
            note = f"also a {reading.kind}, which alone would merge some of its levels"
            return Reading(CATEGORY, note, format=reading.format)
    elif merged and reading.kind == NUMBER and 3 * read.sum() <= len(column):
        texts = {as_text(value).strip() for value in column.values[read]}
        for text in sorted(texts):
            if text + "0" in texts and _VERSION.fullmatch(text):
                note = "also a number, which alone would merge levels as 3.1 and 3.10"
                doubt = f"{text!r} and {text + '0'!r} were kept apart, as versions or codes"
                return Reading(CATEGORY, note, doubt, reading.format)
    return _with_markers(reading, column, parsed)


def _codes_or(
    amounts: Reading, column: Column, parsed: np.ndarray, outputs: np.ndarray | None
) -> Reading:
    """Strings of digits are amounts, unless something shows that they are codes."""
    read = ~np.isnan(parsed)
    texts, counts = [as_text(value).strip() for value in column.values[read]], column.counts[read]
    digits = [text for text in texts if text.isdecimal()]
    padded = any(len(text) > 1 and text[0] == "0" for text in digits)
    if padded and len(digits) >= 0.9 * len(texts):
        return _as_words(column)
    if len(digits) < len(texts):
        return _unless_levels_merge(amounts, column, parsed)
    if column.categorical:
        return _as_words(column)
    # Amounts that are sparse in their range and not round seldom repeat, so repeats suggest codes.
    low, high = np.quantile(parsed[read], [0.25, 0.75])
    scattered = 20 * len(texts) < high - low and np.mean(parsed[read] % 5 == 0) < 0.5
    if scattered and np.mean(counts > 1) > 0.2:
        reason = "they repeat, though they are far apart"
    elif outputs is not None and _is_rough(column.per_row(parsed), outputs):
        reason = "the target jumps from one to the next"
    else:
        return _with_markers(amounts, column, parsed)
    return Reading(CATEGORY, f"digits taken for codes, since {reason}", format=NumberFormat())


def _is_rough(values: np.ndarray, outputs: np.ndarray) -> bool:
    """Whether neighbouring values' mean targets differ as random effects would (von Neumann)."""
    outputs = outputs[~np.isnan(values)]
    levels = np.unique(values[~np.isnan(values)], return_inverse=True)[1]
    sizes = np.bincount(levels)
    n_steps, n_spare = len(sizes) - 1, len(levels) - len(sizes)
    if n_steps < 3 or n_spare < len(sizes) / 4:
        return False
    means = np.column_stack([np.bincount(levels, output) / sizes for output in outputs.T])
    noise = ((outputs - means[levels]) ** 2).sum() / n_spare
    # Each sum of squares is n_steps · noise if the levels have no effect.
    between = sizes @ ((means - outputs.mean(axis=0)) ** 2).sum(axis=1) - n_steps * noise
    precisions = 1 / (1 / sizes[1:] + 1 / sizes[:-1])
    jumps = precisions @ (np.diff(means, axis=0) ** 2).sum(axis=1) - n_steps * noise
    significant = jumps > 3 * n_steps * noise * np.sqrt(3 / n_steps + 2 / n_spare)
    return bool(significant and jumps / (2 * precisions.sum()) > 0.5 * between / len(levels))


def _as_category(column: Column) -> Reading:
    order = level_order(column)
    if order is None or len(order) <= 2:
        return Reading(CATEGORY)
    return Reading(CATEGORY, order=order)


def _as_words(column: Column) -> Reading:
    counts = column.counts
    n_rows, n_levels = counts.sum(), np.count_nonzero(counts)
    if (category := _as_category(column)).order is not None:
        return category
    lengths = [len(as_text(value).split(maxsplit=20)) for value in column.values]
    words = counts @ lengths / n_rows
    if n_levels > 16 and (words >= 7 or (words >= 3 and n_levels >= n_rows / 2)):
        return Reading(TEXT)
    if n_rows >= 10 and n_levels >= 0.95 * n_rows and counts.max() <= 2:
        return Reading(DROP, IDENTIFIER, IDENTIFIER)
    return category


def _with_doubt_if_numeric(reading: Reading, column: Column) -> Reading:
    """Add a warning to a reading of many levels if the values look like numbers or dates."""
    many = np.count_nonzero(column.counts) > FEW_LEVELS
    if reading.kind == DROP or reading.order is not None or column.categorical or not many:
        return reading
    rows = column.per_row(np.arange(len(column.values)))
    rows = rows[~column.missing[rows]]
    probes = [as_text(value) for value in column.values[rows[:: len(rows) // 200 + 1]]]
    alike = [text for text in probes if _looks_numeric(text)]
    if 2 * len(alike) <= len(probes):
        return reading
    note = "its values look like numbers or dates, but no one format reads most of them"
    return reading.noting(note, f"{note}, such as {alike[0][:30]!r}")


def _looks_numeric(text: str) -> bool:
    if not re.match(r"\W{0,3}\d", text):
        return may_be_date(text)
    return 2 * sum(map(str.isdecimal, text)) >= sum(map(str.isalpha, text))
