"""Builds the ONNX nodes that encode the columns, and compute the experts' ranks and features."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from consensio._model.blocks import Curve, Dates, Numbers
from consensio._model.categories import (
    MAX_SCENARIOS,
    Indicators,
    LevelNumber,
    Order,
    Statistics,
    UnknownLevels,
)
from consensio._model.encoder import Encoder
from consensio._model.scaling import LARGEST_FEATURE, Scaling
from consensio._onnx.graph import Value, if_any, in_order, join
from consensio._onnx.inputs import Inputs

#: Blocks of one type, each with the positions of its encoded columns.
_Blocks = list[tuple[Any, range]]
_Parts = Iterator[tuple[Sequence[int], Value]]


class Rows:
    """Some rows of the inputs' matrix."""

    def __init__(self, inputs: Inputs, matrix: Value, held: tuple[int, float, Value] | None = None):
        self.inputs, self.matrix = inputs, matrix
        #: (date column, day of the year, row mask). The masked rows, which are after the training
        #: period, are encoded with this day of the year in place of their own.
        self.held = held

    def columns(self, readers: list[Any]) -> Value:
        return self.matrix.take([self.inputs.place(one) for one in readers], 1)

    def encode(self, encoder: Encoder) -> Value:
        groups: dict[type, _Blocks] = {}
        start = 0
        for block in encoder.blocks:
            places = range(start, start := start + len(block.roles))
            if places:
                groups.setdefault(type(block), []).append((block, places))
        parts = [part for kind, own in groups.items() for part in _ENCODE[kind](self, encoder, own)]
        return in_order(parts) if parts else self.matrix.zeros(1)


def _numbers(rows: Rows, encoder: Encoder, blocks: _Blocks) -> _Parts:
    given = rows.columns([block.sources[0] for block, _ in blocks])
    missing = given.op("IsNaN")
    fills = [block.fills[0] for block, _ in blocks]
    yield [places[0] for _, places in blocks], missing.where(fills, given)
    if flagged := [i for i, (block, _) in enumerate(blocks) if block.flags_missing]:
        yield [blocks[i][1][1] for i in flagged], missing.take(flagged, 1).astype(float)


def _curves(rows: Rows, encoder: Encoder, blocks: _Blocks) -> _Parts:
    for block, places in blocks:
        given = rows.columns([block.sources[0]] * len(places))
        filled = given.op("IsNaN").where(block.numbers.fills[0], given)
        yield places, interpolate(filled, [block.knots] * len(places), block.heights.T)


def _dates(rows: Rows, encoder: Encoder, blocks: _Blocks) -> _Parts:
    for block, places in blocks:
        seconds = rows.columns([block.sources[0]])
        missing, days = seconds.op("IsNaN"), (seconds / 86_400).floor()
        calendar = [
            (seconds - block.origin) / 86_400,
            _day_of_year(days),
            _remainder(days - 4, 7),
            (seconds - days * 86_400) / 3600,
        ]
        values = missing.where(
            block.fills, join([calendar[i] for i in np.flatnonzero(block.parts)])
        )
        if rows.held is not None and rows.held[0] == block.sources[0] and block.parts[1]:
            is_day = np.flatnonzero(block.parts) == 1
            values = (rows.held[2] & is_day).where(rows.held[1], values)
        yield places, join([values, missing.astype(float)]) if block.flags_missing else values


def _remainder(values: Value, divisor: int) -> Value:
    return values - (values / divisor).floor() * divisor


def _day_of_year(days: Value) -> Value:
    """The day of the year from days since 1970, through the cycles of 400, 100 and 4 years."""
    days = _remainder(days + 719_162, 146_097)
    days = _remainder(days - (days / 36_524).floor().at_most(3) * 36_524, 1461)
    return days - (days / 365).floor().at_most(3) * 365


def _level_numbers(rows: Rows, encoder: Encoder, blocks: _Blocks) -> _Parts:
    levels = rows.columns([encoder.levels[block.sources[0]] for block, _ in blocks])
    new, missing = np.array([(block.n_levels, block.missing) for block, _ in blocks]).T
    known = ~levels.equals(new) & ~levels.equals(missing)
    yield [places[0] for _, places in blocks], known.where(levels, -1)


def _indicators(rows: Rows, encoder: Encoder, blocks: _Blocks) -> _Parts:
    owners = [block for block, places in blocks for _ in places]
    levels = rows.columns([encoder.levels[block.sources[0]] for block in owners])
    shown, unseen = (
        np.concatenate([getattr(b, key) for b, _ in blocks]) for key in ("shown", "unseen")
    )
    new = levels.equals([block.n_levels for block in owners]).astype(float)
    yield (
        [one for _, own in blocks for one in own],
        levels.equals(shown).astype(float) + new * unseen,
    )


def _orders(rows: Rows, encoder: Encoder, blocks: _Blocks) -> _Parts:
    yield [places[0] for _, places in blocks], rows.columns([block for block, _ in blocks])


def _statistics(rows: Rows, encoder: Encoder, blocks: _Blocks) -> _Parts:
    first, last = (
        rows.columns([encoder.levels[block.sources[end]] for block, _ in blocks]).astype(np.int64)
        for end in (0, -1)
    )
    keys = first * [(len(block.sources) - 1) << 32 for block, _ in blocks] + last
    for (block, places), own in zip(blocks, keys.split([1] * len(blocks), 1), strict=True):
        found = own.look_up(block.keys, np.arange(len(block.keys)), len(block.keys))
        table = np.vstack([block.table, np.zeros(len(places))])
        yield places, own.graph.constant(table).op("GatherND", found)


_ENCODE: dict[type, Callable[[Rows, Encoder, _Blocks], _Parts]] = {
    Numbers: _numbers,
    Curve: _curves,
    Dates: _dates,
    LevelNumber: _level_numbers,
    Indicators: _indicators,
    Order: _orders,
    Statistics: _statistics,
}


def interpolate(values: Value, knots: Any, heights: Any) -> Value:
    """Interpolate each column linearly between its own knots and heights, as `to_ranks` does."""
    tables = [np.column_stack(pair) for pair in zip(knots, heights, strict=True)]
    tables = [one[np.append(True, np.diff(one, axis=0).any(axis=1))] for one in tables]
    parts = []
    for convert, is_line in (_along_lines, True), (_between_knots, False):
        if columns := [i for i, one in enumerate(tables) if (len(one) <= 2) == is_line]:
            own = values if len(columns) == len(tables) else values.take(columns, 1)
            parts.append((columns, convert(own, [tables[i] for i in columns])))
    return in_order(parts)


def _along_lines(values: Value, tables: list[np.ndarray]) -> Value:
    (low, start), (high, end) = (np.array([one[side] for one in tables]).T for side in (0, -1))
    along = (values - low) / np.maximum(high - low, np.finfo(float).tiny)
    return (values >= high).where(end, start + along.clip(0, 1) * (end - start))


def _between_knots(values: Value, tables: list[np.ndarray]) -> Value:
    """Interpolate. ONNX has no sorted search, so counts find a block of knots and then the knot."""
    graph, size = values.graph, math.isqrt(max(map(len, tables))) + 1
    # A last knot that no value reaches ends each column, and fills its last block.
    padded = [
        np.vstack([one, np.tile([np.finfo(float).max, one[-1, 1]], (size - len(one) % size, 1))])
        for one in tables
    ]
    firsts = np.full((len(tables), size), np.inf)
    for own, table in zip(firsts, padded, strict=True):
        own[: len(table) // size - 1] = table[size::size, 0]
    starts = np.cumsum([0, *(len(one) // size for one in padded[:-1])])
    knots, heights = (graph.constant(one) for one in np.vstack(padded).T)
    values = values.clip(*np.array([one[[0, -1], 0] for one in tables]).T)
    spread = values.expand_dims(2)
    block = (spread >= firsts).count(2) + starts
    below = block * size + (spread >= knots.reshape(-1, size).take(block)).count(2) - 1
    pieces = [
        one
        for own in (knots, heights)
        for one in (own.slice(0, -1), own.slice(1) - own.slice(0, -1))
    ]
    found = join([one.expand_dims(1) for one in pieces]).take(below).transpose(2, 0, 1)
    low, span, start, rise = found.split([1] * 4, 0)
    return (start + (values - low) / span * rise).indexed("Squeeze", [0])


class Table:
    """The graph's counterpart of `PreparedTable`, which computes each thing once."""

    def __init__(self, rows: Rows, encoder: Encoder, values: Value | None = None) -> None:
        self.rows, self.encoder = rows, encoder
        self.values = rows.encode(encoder) if values is None else values
        self._ranks: dict[int, Value] = {}
        self._features: dict[Scaling, Value] = {}

    def ranks(self, scaling: Scaling) -> Value:
        if (key := id(scaling.knots)) not in self._ranks:
            self._ranks[key] = interpolate(self.values, scaling.knots, scaling.ranks)
        return self._ranks[key]

    def features(self, scaling: Scaling) -> Value:
        if scaling not in self._features:
            largest = LARGEST_FEATURE[scaling.clip]
            scaled = self.values.clip(*scaling.bounds) / scaling.units
            scaled = scaled if scaling.clip else scaled.clip(-largest, largest)
            features = (join([self.ranks(scaling), scaled]) - scaling.center) * scaling.gain
            self._features[scaling] = features.clip(-largest, largest)
        return self._features[scaling]

    def average(self, predict: Callable[["Table"], Value], width: int) -> Value:
        """`predict(self)` as (rows, width), averaged over the known levels where one is unseen."""
        if self._scenarios is None:
            return predict(self)
        table, owners, weights = self._scenarios
        answers = predict(table) * weights
        return self.values.zeros(width).op("ScatterND", owners, answers, reduction="add")

    @cached_property
    def _scenarios(self) -> tuple["Table", Value, Value] | None:
        """The imputed versions of all rows, their row numbers and their weights."""
        if (levels := self.encoder.unknown_levels) is None:
            return None
        values, width = self.values, len(self.encoder.roles)
        unknown = values.take(levels.starts, 1).equals(levels.means)

        def unchanged() -> list[Value]:
            ones = values.zeros(1) + 1
            return [values, (ones.reshape(-1) > 0).nonzero().transpose(), ones]

        drawn, owners, weights = if_any(
            unknown, lambda: _draw(levels, values, unknown, width), unchanged
        )
        return Table(self.rows, self.encoder, drawn), owners, weights


def _draw(levels: UnknownLevels, values: Value, unknown: Value, width: int) -> list[Value]:
    """Impute unseen levels as `UnknownLevels` does. Return the rows, their indices and weights."""
    graph, edges = values.graph, np.unique(np.concatenate([[0, 1], *levels.cuts]))
    cuts = graph.constant([np.isin(edges, one) for one in levels.cuts]).astype(float)
    active = (unknown.astype(float) @ cuts + np.isin(edges, [0, 1])) > 0
    # If there are too many edges, only those at evenly spaced positions are kept.
    place = active.astype(np.int64).indexed("CumSum", 1) - 1
    last = place.slice(-1, axis=1)
    kept = (place * MAX_SCENARIOS + last - 1) / last * last < (place + 1) * MAX_SCENARIOS
    found = (active & kept).nonzero()
    ends = found.take(1).rows_of(edges)
    widths = ends.slice(1) - ends.slice(0, -1)
    chosen = (widths > 0).nonzero().reshape(-1)
    owners, weights = found.take(0).take(chosen), widths.take(chosen)
    draws = (ends.take(chosen) + weights / 2).reshape(-1, 1, 1)

    longest = max(1, *map(len, levels.cuts))
    padded = [np.append(one, np.full(longest - len(one), np.inf)) for one in levels.cuts]
    choices = (draws > padded).count(2)
    # For each encoded column: which of the `levels` it belongs to, and where its options start.
    owner, start = np.full(width, -1), np.zeros(width, int)
    flat: list[float] = []
    for index, (first, options) in enumerate(zip(levels.starts, levels.options, strict=True)):
        for column, own in enumerate(options.T, first):
            owner[column], start[column] = index, len(flat)
            flat += own.tolist()
    picked = (choices.take(owner.clip(0), 1) + start).rows_of(np.array(flat))
    replaced = unknown.take(owners).take(owner.clip(0), 1) & (owner >= 0)
    return [
        replaced.where(picked, values.take(owners)),
        owners.expand_dims(1),
        weights.expand_dims(1),
    ]
