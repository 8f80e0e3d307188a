"""The time and subject columns, and the search for columns that could have those roles."""

import itertools
import re
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from consensio._core.inputs import count_rows
from consensio._core.numerics import subsample
from consensio._data.blocks import fit_dates, fit_levels, fit_numbers, with_hashed_names
from consensio._data.encoding import RawTable
from consensio._data.kinds import CATEGORY, DROP, NUMBER, names_identifier, words_of
from consensio._model.blocks import Batch, Block, Calendar, Dates, Filled
from consensio._model.cases import TimeScale, hash_series
from consensio._model.categories import MISSING_LEVEL, LevelNumber, Levels
from consensio._model.encoder import Encoder
from consensio._parsing.column import Column, as_text
from consensio._parsing.containers import labels_of
from consensio._parsing.dates import DateFormat
from consensio._parsing.numbers import NumberFormat
from consensio._parsing.spelling import tidy_value

_YEARS = 1500, 2200
_MIN_TIMES, _MAX_ISOLATED_TIMES = 4, 20
# In about 1 of 150 shuffled tables, a new row lies this many mean spacings past the last date.
_MARGIN_GAPS = 5
_YEAR_NAMES = {"year", "yr", "period", "wave"}
# Such dates describe a person or a thing, and do not order the rows.
_TRAIT_DATES = re.compile(
    r"birth|\bborn\b|\bdob\b|\bbuil[td]|\bblt\b|remod|renov|\bfounded\b|\bexpir"
)
_EVENT_DATES = re.compile(
    r"^(date|time|datetime|timestamp|year)$|\b(sold|sale|order|transaction|visit)"
)
_SUBJECT_NAMES = re.compile(
    r"\b(subject|patient|person|participant|customer|client|user|account|household|student|pupil"
    r"|child|employee|firm|company|store|shop|site|device|machine|unit|item|product|sku)\b"
)
_MEASURES = re.compile(r"\b(age|year|quarter|month|week|weekday|day|hour|hr|minute|time)s?\b")
_CALENDAR_NAMES = re.compile(
    r"(\w+ )?(yr|year|season|quarter|mo|mnth|month|week|weekday|day|dow|hour|hr)( of \w+| sold)?"
)
# A subject column needs 6 levels if other evidence supports it, such as its name, and 30 if not.
_MIN_SUBJECTS, _MIN_PLAIN_SUBJECTS = 6, 30
# The largest share of rows that may be their subject's only row, with such evidence and without.
_MAX_ALONE, _MAX_PLAIN_ALONE = 0.4, 0.01
_MAX_EXAMINED, _PAIRS = 12, 400
_MAX_SERIES_COLUMNS = 3


@dataclass(frozen=True)
class Clock:
    """A time column. A year is refined by any columns of its month and day."""

    blocks: list[Filled]
    scale: TimeScale
    #: Each row's time. It is NaN if the time is missing, or lies far from all the others.
    times: np.ndarray
    #: The rows that lie far after all the others.
    strays: np.ndarray

    @classmethod
    def of(cls, raw: RawTable, position: int, others: Collection[int] = ()) -> Self | None:
        """None if the column holds neither dates nor numbers. The `others` may refine it."""
        if (read := _read_time(raw, position)) is None:
            return None
        parts, factors, name = [read], [1.0], words_of(raw.names[position])
        is_number = not isinstance(read[0], Dates)
        if is_number and _are_years(raw.columns[position], name) and not np.nanmax(read[1] % 1):
            for finer, factor in _parts_of_a_year(raw, others):
                parts, factors = [*parts, finer], [*factors, factor]
        scale = TimeScale(np.array(factors), is_number and _are_months(raw.columns[position], name))
        times = scale.times(np.column_stack([values for _, values in parts]))
        early, late = _isolated(-times), _isolated(times)
        times = np.where(early | late, np.nan, times)
        return cls([block for block, _ in parts], scale, times, np.flatnonzero(late))

    @property
    def column(self) -> int:
        return self.blocks[0].sources[0]

    @property
    def columns(self) -> list[int]:
        return [block.sources[0] for block in self.blocks]

    @property
    def is_date(self) -> bool:
        return isinstance(self.blocks[0], Dates)

    @property
    def year(self) -> float:
        """The length of a year in this clock's unit, or infinity if it cannot show seasons."""
        return 365.25 if self.is_date else 1.0 if len(self.blocks) > 1 else np.inf

    def day_of_year(self, time: float) -> float:
        block = self.blocks[0]
        assert isinstance(block, Dates)
        day = np.datetime64(block.origin + round(time * 86_400), "s").astype("M8[D]")
        return float((day - day.astype("M8[Y]")).astype(int))

    @property
    def distinct(self) -> np.ndarray:
        return np.unique(self.times[np.isfinite(self.times)])

    @property
    def margin(self) -> float:
        """How far past the last time a row may be by chance: 0, if each time has many rows."""
        last = self.distinct[-11:]
        if np.count_nonzero(self.times >= last[0]) >= 3 * len(last):
            return 0.0
        gaps = np.diff(last)
        # Evenly spaced times need no margin. The tolerances allow for unequal months and weekends.
        regular = np.median(gaps) < 1.2 * np.diff(self.distinct).min()
        return 0.0 if regular and gaps.mean() < 1.5 * gaps.min() else _MARGIN_GAPS * gaps.mean()


def _read_time(raw: RawTable, position: int) -> tuple[Filled, np.ndarray] | None:
    """A block that gives days or a number, and each row's value or NaN."""
    column, form = raw.columns[position], raw.readings[position].format or NumberFormat()
    try:
        parsed = form.read(column)
    except ValueError:
        return None
    if 2 * np.count_nonzero(column.per_row(np.isfinite(parsed))) <= np.sum(column.counts):
        return None
    batch = Batch({position: column}, None)
    if isinstance(form, DateFormat):
        block = fit_dates(position, batch, form, None, Calendar(True, False, False, False))[0]
    else:
        block = fit_numbers(position, batch, form, None)[0]
    assert isinstance(block, Filled)
    values = column.per_row(block.expand(parsed))[:, 0].astype(float)
    return replace(block, flags_missing=False), np.where(np.isfinite(values), values, np.nan)


def _parts_of_a_year(
    raw: RawTable, positions: Collection[int]
) -> Iterator[tuple[tuple[Filled, np.ndarray], float]]:
    """Each column that refines a year, with the share of a year that its unit is."""

    def named(pattern: str, most: int) -> tuple[Filled, np.ndarray] | None:
        found = (
            _read_time(raw, one)
            for one in positions
            if re.search(pattern, words_of(raw.names[one]))
        )
        return next(
            (one for one in found if one and 0 <= np.nanmin(one[1]) < np.nanmax(one[1]) <= most),
            None,
        )

    if month := named(r"\b(month|mo|mnth)\b", 12):
        yield month, 1 / 12
        if day := named(r"^(date )?day( of month)?$", 31):
            yield day, 1 / 372
    elif week := named(r"^week( of year| number)?$", 53):
        yield week, 1 / 53
    elif quarter := named(r"\b(quarter|qtr)\b", 4):
        yield quarter, 1 / 4


def _isolated(times: np.ndarray) -> np.ndarray:
    """A mask of the last times if they lie far out, as typing errors or a placeholder do."""
    distinct, counts = np.unique(times[np.isfinite(times)], return_counts=True)
    for first in range(max(len(distinct) - _MAX_ISOLATED_TIMES, 2 * _MIN_TIMES), len(distinct)):
        gap, span = (
            distinct[first] - distinct[first - 1],
            distinct[first - 1] - distinct[len(distinct) // 10],
        )
        few = counts[first:].sum() <= max(2, len(times) / 200)
        if gap > max(span / 5, 20 * np.median(np.diff(distinct))) and (
            few or (gap > 3 * span and first >= len(distinct) - 2)
        ):
            return times >= distinct[first]
    return np.zeros(len(times), bool)


def likely_clocks(raw: RawTable, positions: Collection[int]) -> list[Clock]:
    """The date and year columns among these. Event dates come first, and then the finest ones."""
    clocks = []
    for position in positions:
        reading, name, column = (
            raw.readings[position],
            words_of(raw.names[position]),
            raw.columns[position],
        )
        dated = (
            isinstance(reading.format, DateFormat)
            or _are_years(column, name)
            or _are_months(column, name)
        )
        if dated and reading.kind != DROP and not _TRAIT_DATES.search(name):
            clocks.append(Clock.of(raw, position, positions))

    def rank(clock: Clock) -> tuple[bool, bool, int]:
        return (
            not _EVENT_DATES.search(words_of(raw.names[clock.column])),
            not clock.is_date,
            -len(clock.distinct),
        )

    return sorted((one for one in clocks if one and len(one.distinct) >= _MIN_TIMES), key=rank)


def follows_calendar(column: Column) -> bool:
    """Whether the column is a year, a month or the like, and so is expected to shift over time."""
    name = words_of(column.name)
    return (
        _are_years(column, name)
        or _are_months(column, name)
        or bool(_CALENDAR_NAMES.fullmatch(name))
    )


def _are_months(column: Column, name: str) -> bool:
    """Whether the values are a year and a month in one number, such as 202403."""
    values = column.values[:: len(column.values) // 64 + 1]
    if values.dtype.kind not in "iuf" or not re.search(r"date|month|period|\bym\b|yyyymm", name):
        return False
    years, months = np.divmod(values[np.isfinite(values)], 100)
    return bool(
        len(years) and np.isin(months, range(1, 13)).all() and np.isin(years, range(*_YEARS)).all()
    )


def _are_years(column: Column, name: str) -> bool:
    values = column.values[:: len(column.values) // 64 + 1]
    if values.dtype.kind == "O":
        values = np.array([NumberFormat().parse(as_text(one)) for one in values if one is not None])
    if values.dtype.kind not in "iuf" or not len(values := values[np.isfinite(values)]):
        return False
    whole, (low, high) = (values % 1 == 0).all(), np.quantile(values, [0.1, 0.9])
    if _YEARS[0] <= low and high <= _YEARS[1]:
        return bool(re.search(r"year|\byr\b|date|time", name)) or (whole and 1900 <= low <= high)
    return bool(whole) and name in _YEAR_NAMES


def level_codes(column: Column) -> np.ndarray:
    """Each row's level, numbered from 0. Each missing value gets a level of its own."""
    if column.codes is None:
        codes, missing = np.unique(column.values, return_inverse=True)[1], column.missing
    else:
        column = column.respelled(lambda value: _folded(tidy_value(value)))
        codes, missing = np.asarray(column.codes), column.per_row(column.missing)
    if not missing.any():
        return codes
    return np.unique(np.where(missing, -1 - np.arange(len(codes)), codes), return_inverse=True)[1]


def _folded(value: object) -> object:
    return value.casefold() if isinstance(value, str) else value


def _may_be_key(raw: RawTable, position: int) -> bool:
    """Whether the column is a category or whole numbers, and is not part of a date."""
    kind, values = raw.readings[position].kind, raw.columns[position].values
    if kind != CATEGORY and (kind != NUMBER or raw.readings[position].width):
        return False
    if kind == NUMBER and values.dtype.kind == "O":
        return all(as_text(one).strip().isdecimal() for one in values[:64] if one is not None)
    whole = kind == CATEGORY or (values.dtype.kind in "iuf" and not (values[:256] % 1 > 0).any())
    return whole and not _MEASURES.search(words_of(raw.names[position]))


def _names_subject(label: Hashable) -> bool:
    return names_identifier(label) or bool(_SUBJECT_NAMES.search(words_of(label)))


def likely_subjects(raw: RawTable, positions: Collection[int], clock: Clock | None) -> list[int]:
    """The columns with many levels of several rows each, most likely first."""
    repeated = []
    for position in (one for one in positions if _may_be_key(raw, one)):
        if len(np.unique(raw.columns[position].per_row_ids()[:2000])) < 2:
            continue
        sizes = np.bincount(level_codes(column := raw.columns[position]))
        n_missing = np.count_nonzero(column.per_row(column.missing))
        alone, n_levels = np.sum(sizes == 1) / len(column), len(sizes) - n_missing
        if n_levels >= _MIN_SUBJECTS and alone <= _MAX_ALONE and sizes.max() < 0.3 * len(column):
            repeated.append((_names_subject(raw.names[position]), n_levels, alone, position))
    ranked = []
    for named, n_levels, alone, position in sorted(repeated, reverse=True)[:_MAX_EXAMINED]:
        codes = level_codes(raw.columns[position])
        evidence = 3 * named + _trait_information(raw, position, codes)
        # Further evidence: one row per level and time, as in a panel, and rows sorted by level.
        evidence += 2 * (clock is not None and _fills_panel(codes, clock.times))
        evidence += n_levels >= _MIN_PLAIN_SUBJECTS and np.sum(np.diff(codes) != 0) < 1.1 * n_levels
        many = n_levels >= _MIN_PLAIN_SUBJECTS
        plain = many and raw.readings[position].kind == CATEGORY and alone <= _MAX_PLAIN_ALONE
        if plain or evidence >= (0.5 if many else 2):
            ranked.append((-evidence, -n_levels, position))
    return [position for *_, position in sorted(ranked)]


def _trait_information(raw: RawTable, position: int, codes: np.ndarray) -> float:
    """Return the evidence, in nats, that this column's levels are subjects with fixed traits.

    Each other column that is constant within levels, as a birth date is, adds -log P(chance match).
    """
    random = np.random.default_rng(0)
    order = np.lexsort((random.random(len(codes)), codes))
    pairs = np.flatnonzero(np.diff(codes[order]) == 0)
    pairs = pairs[subsample(len(pairs), _PAIRS, random)]
    rows = np.array([order[pairs], order[pairs + 1], random.integers(len(codes), size=len(pairs))])
    information = 0.0
    for other, column in raw.columns.items():
        values = column.per_row_ids()[rows]
        same, by_chance = ((values[0] == values[1:]) | (values[0] != values[0])).mean(axis=1)
        if other != position and 1 - same <= 0.03 * (1 - by_chance):
            information -= np.log(by_chance + 1 / len(pairs))
    return information


def _fills_panel(codes: np.ndarray, times: np.ndarray) -> bool:
    cells = (codes.max() + 1) * len(np.unique(times))
    return len(codes) >= 0.3 * cells and _identifies(codes, times)


def _identifies(codes: np.ndarray, times: np.ndarray) -> bool:
    moments = np.unique(times, return_inverse=True)[1]
    return len(np.unique(codes * (moments.max() + 1) + moments)) >= 0.95 * len(codes)


def series_columns(raw: RawTable, positions: Collection[int], times: np.ndarray) -> Sequence[int]:
    """The fewest categorical columns that, with the time, identify a row. It may be empty."""
    keys = [
        position
        for position in positions
        if _may_be_key(raw, position)
        and (raw.readings[position].kind == CATEGORY or _names_subject(raw.names[position]))
    ]
    codes = {position: level_codes(raw.columns[position]) for position in keys}
    keys = [key for key in keys if 3 * codes[key].max() < len(times)]
    keys = sorted(keys, key=lambda key: -codes[key].max())[:6]
    for size in range(_MAX_SERIES_COLUMNS + 1):
        for chosen in itertools.combinations(keys, size):
            numbers = np.array([codes[key] for key in chosen]).reshape(size, len(times)).T
            series = np.unique(hash_series(numbers), return_inverse=True)[1]
            if 3 * series.max() < len(times) and _identifies(series, times):
                return chosen
    return ()


def fit_key_reader(
    raw: RawTable, clock: Clock | None, categories: Sequence[int]
) -> tuple[Encoder, np.ndarray]:
    """An encoder of the time and of the categories' level numbers, and the encoded rows."""
    levels: dict[int, Levels] = {}
    blocks: list[Block] = [] if clock is None else [*clock.blocks]
    for source in categories:
        found = fit_levels(raw.columns[source].respelled(tidy_value), None, set())
        levels[source] = with_hashed_names(found)
        blocks.append(LevelNumber((source,), len(found), found.numbers.get(MISSING_LEVEL, -1)))
    labelled = labels_of(raw.X) is not None
    reader = Encoder(
        raw.names, labelled, [], [], {}, False, [*categories], levels, blocks, None, []
    )
    return reader, reader.encode(Batch(dict(raw.columns), None), count_rows(raw.X))
