"""The one step that takes a raw table to a finite matrix."""

import copy
import warnings
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import replace
from typing import Self

import numpy as np
from sklearn.utils import Bunch
from sklearn.utils.validation import validate_data

from consensio._core import (
    Estimator,
    Table,
    as_native,
    as_rows,
    check_columns,
    check_room,
    chunks,
    count_rows,
    frame_labels,
    serial_blas,
)
from consensio._table import _kinds as kinds
from consensio._table._blocks import Batch, Block
from consensio._table._categories import Levels
from consensio._table._columns import Column, TableWarning
from consensio._table._containers import (
    columns_by_label,
    is_records,
    labels_of,
    native_columns,
    read_column,
)
from consensio._table._few_rows import encode_few_rows, few_rows
from consensio._table._numbers import Numbers, refuse_infinity
from consensio._table._plan import Planner
from consensio._table._spelling import tidy_value
from consensio._table._target import Target
from consensio._table._unknown_levels import UnknownLevels

#: The kind, or the date format, of some columns, by name or position.
Kinds = Mapping[Hashable, str]
_MOST_COLUMNS = 1_000_000


def _warn(message: str) -> None:
    warnings.warn(message, TableWarning, stacklevel=3)


class TableEncoder(Estimator):
    """Decides each column's kind in `fit`, and reads every later batch as those kinds.

    `fit` uses no target. A table model calls `read` and `learn`, which does.

    Parameters
    ----------
    columns : dict, optional
        As for the table models.
    lenient : bool, default=False
        Whether whatever cannot be read is missing, with no warning. This is for tables that the
        user's own experts judge.
    """

    #: For each encoded column, the input column that it comes from, twice, or the two of a pair.
    sources: np.ndarray
    #: For each encoded column: "number", "gap", "calendar", "indicator", "statistic", "count",
    #: "order", "mention" or "text".
    roles: np.ndarray
    #: Set by `learn` with a target, if some column has only a few common values.
    unknown_levels: UnknownLevels | None = None
    #: Whether the training columns had labels, by which later ones are found.
    _labelled: bool
    #: The columns whose strings are put in their levels' spelling, or at least tidied.
    _respelled: list[int]
    _levels: dict[int, Levels]

    def __init__(self, columns: Kinds | None = None, lenient: bool = False) -> None:
        self.columns = columns
        self.lenient = lenient

    def fit(self, X: Table, y: object = None) -> Self:
        self.fit_transform(X)
        return self

    def fit_transform(self, X: Table, y: object = None) -> np.ndarray:
        X = as_rows(X)
        return self.learn(X, self.read(X))

    def read(self, X: Table) -> dict[int, Column]:
        """Record the names of the columns, and return those that may be of use, by position."""
        if (n_columns := max(getattr(X, "shape", ())[1:], default=0)) > _MOST_COLUMNS:
            raise ValueError(
                f"X has {n_columns} columns, and a table model reads at most {_MOST_COLUMNS}. "
                "Select some, or give a Consensus estimator experts of your own."
            )
        natives = native_columns(X)
        self._names, self.n_features_in_ = list(natives), len(natives)
        self._labelled = labels_of(X) is not None
        self.__dict__.pop("feature_names_in_", None)
        if all(isinstance(name, str) for name in natives):
            self.feature_names_in_ = np.array(self._names, dtype=object)
        self._asked, columns = kinds.asked_kinds(self.columns, self._names), {}
        for position, (name, native) in enumerate(natives.items()):
            if self._asked.get(position) != kinds.DROP:
                columns[position] = self._read_column(name, native)
        return columns

    def _read_column(self, name: Hashable, native: Table) -> Column:
        try:
            return read_column(name, native)
        except (TypeError, ValueError):
            if not self.lenient:
                raise
            return Column(name, np.full(len(native), np.nan))

    @serial_blas
    def learn(
        self,
        X: Table,
        columns: dict[int, Column],
        weights: np.ndarray | None = None,
        target: Target | None = None,
        distinct: np.ndarray | None = None,
    ) -> np.ndarray:
        """Fit to the `columns` of X, and encode them. Rows of no weight are as if absent.

        `target` has only the rows with weight, and `distinct` says which of those are no copies.
        """
        counted = slice(None) if weights is None or weights.all() else np.flatnonzero(weights)
        batch = Batch(
            dict(columns) if isinstance(counted, slice) else _take(columns, counted),
            None if self.lenient else _warn,
            None if weights is None or not np.ptp(weights[counted]) else weights[counted],
        )
        planner = Planner(self._decide(batch.columns, target, distinct), batch, target)
        fitted = planner.fit_blocks()
        self._adopt([block for block, _ in fitted])
        self._levels = {s: levels for s, levels in planner.levels.items() if s in self.needed}
        self._respelled = [source for source in planner.respelled if source in self.needed]
        self.unknown_levels = None if target is None else UnknownLevels.of(fitted)
        self._report(planner.readings)
        if self._is_clean(X):
            return as_native(X)
        parts = [encoded for _, encoded in fitted]
        if weights is None or weights.all():
            return self._join(parts, count_rows(X))
        absent, values = np.flatnonzero(weights == 0), np.empty((len(weights), len(self.roles)))
        values[counted] = self._join(parts, len(weights) - len(absent))
        values[absent] = self._encode(Batch(_take(columns, absent), None), len(absent))
        return values

    def _decide(
        self, columns: dict[int, Column], target: Target | None, distinct: np.ndarray | None
    ) -> list[kinds.Reading]:
        readings = [kinds.Reading(kinds.DROP, "as asked")] * len(self._names)
        for position, column in columns.items():
            if position in self._asked:
                readings[position] = kinds.read_as_asked(column, self._asked[position])
            elif column.codes is None:
                readings[position] = kinds.infer(column, None)
            else:
                # Copies would make every value look like a level that repeats.
                rows = np.arange(len(column)) if distinct is None else distinct
                outputs = None if target is None else target.outputs[rows]
                readings[position] = self._infer(
                    column if distinct is None else column.take(rows), outputs
                )
        return readings

    def _infer(self, column: Column, outputs: np.ndarray | None) -> kinds.Reading:
        try:
            return kinds.infer(column, outputs)
        except ValueError:
            if not self.lenient:
                raise
            return kinds.Reading(kinds.DROP, "only the experts can read it")

    def _adopt(self, blocks: list[Block]) -> None:
        self._blocks = blocks
        pairs = [(b.sources[0], b.sources[-1]) for b in self._blocks for _ in b.roles]
        # With nothing to read, models get one column of zeros and predict a constant.
        self.sources = np.array(pairs or [(0, 0)])
        self.roles = np.array([role for block in blocks for role in block.roles] or ["indicator"])
        #: The label of each column that is read, by its position in `fit`.
        self.needed = {source: self._names[source] for b in blocks for source in b.sources}
        plain = [isinstance(b, Numbers) and b.is_plain for b in self._blocks]
        self._plain = len(plain) == len(self._names) and all(plain)

    def _report(self, readings: list[kinds.Reading]) -> None:
        self._kinds = [reading.kind for reading in readings]
        self._notes = [reading.note for reading in readings]
        for name, reading in zip(self._names, readings, strict=True):
            if reading.doubt and not self.lenient:
                done = (
                    "was dropped" if reading.kind == kinds.DROP else f"was read as {reading.kind}"
                )
                _warn(
                    f"Column {name!r} {done}: {reading.doubt}. To overrule that, mend the column, "
                    f"or give its kind or format in columns={{{name!r}: ...}}."
                )

    @property
    def sources_(self) -> np.ndarray:
        """The input column that each encoded column comes from; of a pair, the first."""
        return self.sources[:, 0]

    @property
    def labels(self) -> list[Hashable] | None:
        """The columns' labels, of any type; None for an array."""
        return list(self._names) if self._labelled else None

    @property
    def column_names(self) -> list[Hashable]:
        """The columns' labels or, for an array, "x0", "x1" and so on."""
        return self.labels or [f"x{place}" for place in self._names]

    @property
    def columns_(self) -> Bunch:
        return Bunch(name=self.column_names, kind=list(self._kinds), note=list(self._notes))

    def transform(self, X: Table) -> np.ndarray:
        """A finite float64 matrix in C order, which may be `X` itself."""
        # The full checks would take most of the time of a one-row prediction.
        if self._is_clean(X) and not hasattr(self, "feature_names_in_"):
            return as_native(X)
        rows = few_rows(X, self.needed) if self._labelled else []
        if (
            few := encode_few_rows(rows, self._respellers(), self._levels, self._blocks)
        ) is not None:
            return few
        return self._encode(*self._batch(X, None if self.lenient else _warn))

    def _respellers(self) -> dict[int, Callable[[object], object]]:
        levels = self._levels
        return {s: levels[s].respell if s in levels else tidy_value for s in self._respelled}

    def select(self, X: Table, positions: Collection[int]) -> dict[int, Table]:
        """The columns of X that stood at those positions in `fit`. Arrays go by position."""
        if is_records(X) or (self._labelled and frame_labels(X) is not None):
            natives = columns_by_label(X, [self._names[position] for position in positions])
            return dict(zip(positions, natives, strict=True))
        every = list(native_columns(X).values())
        check_columns(self, X, reset=False)
        return {position: every[position] for position in positions}

    def transform_with_levels(self, X: Table) -> tuple[np.ndarray, np.ndarray]:
        """`transform` with no warnings, and the categories' level numbers by input column."""
        batch, n_rows = self._batch(X, None)
        values, levels = self._encode(batch, n_rows), np.zeros((n_rows, len(self._names)), np.int32)
        for source, numbers in batch.levels.items():
            levels[:, source] = numbers
        return values, levels

    def encode_pairs(self, values: np.ndarray, levels: np.ndarray) -> None:
        """Set the encoded `values` that come from two columns to those of these `levels`."""
        batch = Batch({}, None, levels=dict(enumerate(levels.T)))
        for block in self._blocks:
            if len(block.sources) == 2:
                values[:, (self.sources == block.sources).all(axis=1)] = block.encode(batch)

    def _batch(self, X: Table, warn: Callable[[str], None] | None) -> tuple[Batch, int]:
        natives = self.select(X, self.needed).items()
        columns = {one: self._read_column(self._names[one], native) for one, native in natives}
        return Batch(columns, warn), count_rows(X)

    def refuse_infinity(self, X: Table) -> None:
        """In the columns that can only be numbers, with no need for a fit."""
        for position, column in self.read(X).items():
            if column.values.dtype.kind == "f" and position not in self._asked:
                refuse_infinity(column, column.values)

    def cross_fitted(self, twins: Mapping[Block, Block]) -> Self:
        """An encoder of training rows: `twins` replace the blocks that saw their targets."""
        encoder = copy.copy(self)
        encoder._blocks = [twins.get(block, block) for block in self._blocks]
        return encoder

    def encode(self, batch: Batch) -> np.ndarray:
        """As `transform`, for training rows that are read already."""
        assert batch.folds is not None
        return self._encode(replace(batch, columns=dict(batch.columns)), len(batch.folds))

    def _is_clean(self, X: Table) -> bool:
        matrix = type(X) is np.ndarray and X.size > 0 and X.shape[1:] == (len(self._names),)
        return self._plain and matrix and X.dtype.kind in "biuf" and bool(np.isfinite(X).all())

    def _encode(self, batch: Batch, n_rows: int) -> np.ndarray:
        respelled = {s: batch.columns[s].respelled(to) for s, to in self._respellers().items()}
        batch.columns.update(respelled)
        for source in self._levels:
            batch.levels[source] = self._levels[source].look_up(batch.columns[source], batch.warn)
        return self._join([block.encode(batch) for block in self._blocks], n_rows)

    def _join(self, parts: list[np.ndarray], n_rows: int) -> np.ndarray:
        check_room(n_rows * len(self.roles), "The encoded columns", "Use fewer rows or columns.")
        values = np.zeros((n_rows, len(self.roles)))
        # Narrow parts are written many times faster to rows that stay in the cache.
        for rows in chunks(n_rows, min(len(self.roles), 64)) if parts else ():
            np.concatenate([part[rows] for part in parts], axis=1, out=values[rows])
        return values

    def with_gaps(self, values: np.ndarray) -> np.ndarray:
        """Encoded `values` with NaN where a number or a date is flagged as missing."""
        flags = np.flatnonzero(self.roles == "gap")
        values = values.copy() if len(flags) else values
        filled = np.isin(self.roles, ["number", "calendar"])
        for flag in flags:
            own = filled & (self.sources[:, 0] == self.sources[flag, 0])
            values[np.ix_(values[:, flag] > 0, own)] = np.nan
        return values


def _take(columns: dict[int, Column], rows: np.ndarray) -> dict[int, Column]:
    return {position: column.take(rows) for position, column in columns.items()}


class Encoded(TableEncoder):
    """Stands in for an encoder that has run already, as in the last step of a pipeline."""

    def __init__(self, encoder: TableEncoder) -> None:
        self.encoder, self.roles, self.n_features_in_ = encoder, encoder.roles, len(encoder.roles)
        self.sources = np.repeat(np.arange(self.n_features_in_), 2).reshape(-1, 2)
        self._kinds, self._notes = [kinds.NUMBER] * len(self.roles), [""] * len(self.roles)
        self._names, self._labelled = list(range(len(self.roles))), False
        self.unknown_levels = encoder.unknown_levels

    def transform(self, X: Table) -> np.ndarray:
        return as_native(validate_data(self, X, reset=False))

    def with_gaps(self, values: np.ndarray) -> np.ndarray:
        return self.encoder.with_gaps(values)
