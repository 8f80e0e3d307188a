"""Deciding, once, what kind of thing each column is."""

import numbers
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from consensio._table._columns import DATES, DURATIONS, NUMBERS, STRINGS, Column, as_text
from consensio._table._numbers import describe_strays, find_strays, read_dates, read_numbers
from consensio._table._parsing import DATE_FORMATS, ISO, parse_date

NUMBER, CATEGORY, TEXT, DATE, DROP = KINDS = "number", "category", "text", "date", "drop"
IDENTIFIER = "it differs in every row, like an identifier"
_DATE_LIKE = re.compile(r"(?=.*\d)(?=.*\w[-/.: ]\w).{4,40}")
_PROBES = 8


@dataclass(frozen=True)
class Reading:
    kind: str
    note: str = ""
    #: Whether the user is warned of the note.
    surprising: bool = False
    #: The decimal mark of numbers, or the format of dates, that come as strings.
    notation: str | None = None


def asked_kinds(asked: object, names: Sequence[Hashable]) -> dict[int, str]:
    """The `columns` parameter, by position."""
    if asked is None:
        return {}
    if not isinstance(asked, Mapping):
        raise ValueError(f"columns must be a dict such as {{'zip': 'category'}}, not {asked!r}.")
    kinds, positions = {}, {name: position for position, name in enumerate(names)}
    for key, kind in asked.items():
        is_position = isinstance(key, numbers.Integral) and 0 <= int(key) < len(names)
        if key not in positions and not is_position:
            raise ValueError(f"columns names {key!r}, which X lacks. X has {list(names)[:30]}.")
        if not (isinstance(kind, str) and (kind in KINDS or "%" in kind)):
            raise ValueError(
                f"columns gives {key!r} the unknown kind {kind!r}. Use one of {list(KINDS)}, or a "
                "date format such as '%d/%m/%Y'."
            )
        kinds[positions[key] if key in positions else int(key)] = kind
    return kinds


def read_as_asked(column: Column, kind: str) -> Reading:
    if kind in (CATEGORY, TEXT):
        return Reading(kind, "as asked")
    if not column.holds:
        return Reading(DROP, "it has no values", True)
    if kind == NUMBER:
        reading, parsed = _as_numbers(column)
    else:
        reading, parsed = _as_dates(column.as_objects(), None if kind == DATE else kind)
    if (parsed != parsed).all():
        example = as_text(column.values[column.counts.argmax()])
        raise ValueError(
            f"columns asks to read {column.name!r} as {kind!r}, but none of its values, such as "
            f"{example[:30]!r}, can be read so. Give another kind, or the dates' format."
        )
    return reading


def infer(column: Column, outputs: np.ndarray | None) -> Reading:
    """`outputs` is the target as (rows, outputs), which helps to tell codes from amounts."""
    holds = column.holds
    if not holds:
        return Reading(DROP, "it has no values", True)
    if holds == {NUMBERS}:
        # Two values make the same indicator either way.
        if column.categorical and not {*column.values[~column.gaps]} <= {0, 1}:
            return Reading(CATEGORY)
        return Reading(NUMBER)
    if holds == {DURATIONS}:
        return Reading(NUMBER, "in seconds")
    if holds == {DATES}:
        return Reading(DATE)
    if holds <= {NUMBERS, STRINGS}:
        reading, parsed = _as_numbers(column)
        if _mostly_read(column, parsed):
            return _codes_or(reading, column, parsed, outputs)
    if holds <= {DATES, STRINGS}:
        reading, parsed = _as_dates(column)
        if _mostly_read(column, parsed):
            return reading
    return _as_words(column)


def _mostly_read(column: Column, parsed: np.ndarray) -> bool:
    """Whether what failed to parse is a few slips, or a few markers of gaps such as "?"."""
    counts, read = column.counts, parsed == parsed
    stray_share = counts[~read].sum() / counts.sum()
    few_markers = np.count_nonzero(counts[~read]) <= 3
    return bool(stray_share <= 0.05 or (read.sum() > 10 and (stray_share <= 0.2 or few_markers)))


def _as_numbers(column: Column) -> tuple[Reading, np.ndarray]:
    if column.holds <= {DURATIONS}:
        return Reading(NUMBER, "in seconds"), read_numbers(column, ".", DURATIONS)
    point = read_numbers(column, ".")
    if STRINGS not in column.holds:
        return Reading(NUMBER), point
    notes, mark, parsed = [], ".", point
    with_commas = [index for index, value in enumerate(column.values) if "," in str(value)]
    if with_commas:
        comma = read_numbers(column, ",")
        lead = column.counts @ np.isnan(point) - column.counts @ np.isnan(comma)
        if lead > 0:
            mark, parsed = ",", comma
        elif lead == 0 and (both := [i for i in with_commas if not np.isnan(point[i] + comma[i])]):
            text = str(column.values[both[0]])
            if not any("$" in str(column.values[index]) for index in both):
                notes.append(f"{text!r} was read as {point[both[0]]:g}, not {comma[both[0]]:g}")
    if strays := find_strays(column, parsed):
        notes.append(describe_strays(strays))
    usual = "from strings" + " with a decimal comma" * (mark == ",")
    return Reading(NUMBER, "; ".join(notes) or usual, bool(notes), mark), parsed


def _as_dates(column: Column, asked: str | None = None) -> tuple[Reading, np.ndarray]:
    formats = [asked] if asked else _likely_formats(column)
    if not formats and column.holds == {STRINGS}:
        return Reading(DATE), np.full(len(column.values), np.nan)
    readings = {one: read_dates(column, one) for one in formats or [ISO]}
    failures = {one: column.counts @ np.isnat(dates) for one, dates in readings.items()}
    best, *rivals = (one for one, count in failures.items() if count == min(failures.values()))
    parsed, notes = readings[best], []
    if rivals := [
        one for one in rivals if not np.array_equal(readings[one], parsed, equal_nan=True)
    ]:
        notes.append(
            f"day and month could be swapped, and it was read as {best!r}, not {rivals[0]!r}"
        )
    if strays := find_strays(column, parsed):
        notes.append(describe_strays(strays))
    note = "; ".join(notes) or f"from strings in the format {best or '%H:%M'}"
    return Reading(DATE, note if STRINGS in column.holds else "", bool(notes), best), parsed


def _likely_formats(column: Column) -> list[str]:
    """The formats that read one of a few values, spread over the column."""
    texts = sorted(value for value in column.values if isinstance(value, str))
    probes = [text.strip() for text in texts[:: len(texts) // _PROBES + 1]]
    probes = [text for text in probes if _DATE_LIKE.fullmatch(text)]
    if probes and all(parse_date(text, ISO) for text in probes):
        return [ISO]
    return [one for one in DATE_FORMATS if any(parse_date(text, one) for text in probes)]


def _codes_or(
    amounts: Reading, column: Column, parsed: np.ndarray, outputs: np.ndarray | None
) -> Reading:
    """Strings of digits are amounts, unless something shows that they are codes."""
    read = ~np.isnan(parsed)
    texts, counts = [as_text(value).strip() for value in column.values[read]], column.counts[read]
    if not all(text.isdecimal() for text in texts):
        return amounts
    if column.categorical or any(len(text) > 1 and text[0] == "0" for text in texts):
        return _as_words(column)
    # Codes repeat though they are scattered over their range, and are not round numbers.
    low, high = np.quantile(parsed[read], [0.25, 0.75])
    scattered = 20 * len(texts) < high - low and np.mean(parsed[read] % 5 == 0) < 0.5
    if scattered and np.mean(counts > 1) > 0.2:
        reason = "they repeat, though they are far apart"
    elif outputs is not None and _is_rough(column.per_row(parsed), outputs):
        reason = "the target jumps from one to the next"
    else:
        return amounts
    return Reading(CATEGORY, f"digits taken for codes, since {reason}", notation=".")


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


def _as_words(column: Column) -> Reading:
    counts = column.counts
    n_rows, n_levels = counts.sum(), np.count_nonzero(counts)
    lengths = [len(as_text(value).split(maxsplit=20)) for value in column.values]
    words = counts @ lengths / n_rows
    if n_levels > 16 and (words >= 7 or (words >= 3 and n_levels >= n_rows / 2)):
        return Reading(TEXT)
    if n_rows >= 10 and n_levels >= 0.95 * n_rows and counts.max() <= 2:
        return Reading(DROP, IDENTIFIER, True)
    return Reading(CATEGORY)
