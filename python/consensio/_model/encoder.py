"""From a raw table to a finite matrix."""

import warnings
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from functools import cached_property

import narwhals.stable.v2 as nw
import numpy as np

from consensio._core.estimator import part
from consensio._core.inputs import Table, count_rows, frame_labels
from consensio._core.memory import check_room, chunks
from consensio._core.numerics import as_native
from consensio._model.blocks import Batch, Block, Numbers
from consensio._model.categories import Levels, Order, UnknownLevels
from consensio._parsing.column import Column, TableWarning
from consensio._parsing.containers import (
    check_width,
    columns_by_label,
    is_records,
    native_columns,
    read_column,
)
from consensio._parsing.spelling import tidy_value

_MAX_FEW_ROWS = 16


def warn_of_column(message: str) -> None:
    warnings.warn(message, TableWarning, stacklevel=3)


def read_or_blank(name: Hashable, native: Table, lenient: bool) -> Column:
    """Read a column. With `lenient`, one that cannot be read becomes all missing values."""
    try:
        return read_column(name, native)
    except (TypeError, ValueError):
        if not lenient:
            raise
        return Column(name, np.full(len(native), np.nan))


@part("encoder")
class Encoder:
    """Reads every batch as the kinds of column that `fit` found."""

    #: The columns' labels if they are `labelled`, and otherwise their positions.
    names: list[Hashable]
    labelled: bool
    kinds: list[str]
    notes: list[str]
    #: The kinds that the user gave, by name.
    asked: dict[Hashable, str]
    #: Whether unreadable values silently count as missing, since users' experts check X themselves.
    lenient: bool
    #: The positions of the columns whose strings are normalised (spaces, Unicode form and, for a
    #: category, letter case) before they are encoded.
    respelled: list[int]
    levels: dict[int, Levels]
    blocks: list[Block]
    unknown_levels: UnknownLevels | None
    #: The positions of the columns that `fit` warned of.
    doubtful: Sequence[int]

    @cached_property
    def sources(self) -> np.ndarray:
        """The two input columns of each encoded column. They are equal unless it is a pair."""
        pairs = [(one.sources[0], one.sources[-1]) for one in self.blocks for _ in one.roles]
        # With nothing to read, models get one column of zeros and predict a constant.
        return np.array(pairs or [(0, 0)])

    @cached_property
    def roles(self) -> np.ndarray:
        """What each encoded column is, as `Block.roles` says."""
        return np.array([role for block in self.blocks for role in block.roles] or ["indicator"])

    @cached_property
    def needed(self) -> dict[int, Hashable]:
        """The name of each column that is read, by its position in `fit`."""
        return {source: self.names[source] for block in self.blocks for source in block.sources}

    @property
    def labels(self) -> list[Hashable] | None:
        return list(self.names) if self.labelled else None

    @property
    def column_names(self) -> list[Hashable]:
        """The columns' labels or, for an array, "x0", "x1" and so on."""
        return self.labels or [f"x{place}" for place in self.names]

    @cached_property
    def _has_string_labels(self) -> bool:
        return all(isinstance(name, str) for name in self.names)

    @cached_property
    def _keeps_numbers(self) -> bool:
        plain = [isinstance(block, Numbers) and block.is_plain for block in self.blocks]
        return len(plain) == len(self.names) and all(plain)

    @cached_property
    def _respellers(self) -> dict[int, Callable[[object], object]]:
        levels = self.levels
        return {s: levels[s].respell if s in levels else tidy_value for s in self.respelled}

    def respelled_column(self, position: int, column: Column) -> Column:
        respell = self._respellers.get(position)
        return column if respell is None else column.respelled(respell)

    def level_ranks(self, position: int, values: Iterable[object]) -> list[float] | None:
        """The ranks of these values in that column's order, or None if it has no order."""
        for block in self.blocks:
            if isinstance(block, Order) and block.sources == (position,):
                return list(map(block.rank, values))
        return None

    def is_encoded(self, X: Table) -> bool:
        """Whether X is a matrix that encoding would not change."""
        if not (type(X) is np.ndarray and X.size > 0 and X.shape[1:] == (len(self.names),)):
            return False
        return self._keeps_numbers and X.dtype.kind in "biuf" and bool(np.isfinite(X).all())

    def transform(self, X: Table, *, quiet: bool = False) -> np.ndarray:
        """A finite float64 matrix in C order, which may be `X` itself."""
        if self.is_encoded(X) and not self._has_string_labels:
            return as_native(X)
        if (few := self.encode_few_rows(X)) is not None:
            return few
        warn = None if quiet or self.lenient else warn_of_column
        return self.encode(self._batch(X, warn), count_rows(X))

    def transform_with_levels(self, X: Table) -> tuple[np.ndarray, np.ndarray]:
        """`transform` with no warnings, and the categories' level numbers by input column."""
        batch, n_rows = self._batch(X, None), count_rows(X)
        values, levels = self.encode(batch, n_rows), np.zeros((n_rows, len(self.names)), np.int32)
        for source, level_numbers in batch.levels.items():
            levels[:, source] = level_numbers
        return values, levels

    def select(self, X: Table, positions: Collection[int]) -> dict[int, Table]:
        """The columns of X that stood at those positions in `fit`. Arrays go by position."""
        labels = frame_labels(X)
        if is_records(X) or (self.labelled and labels is not None):
            natives = columns_by_label(X, [self.names[position] for position in positions])
            return dict(zip(positions, natives, strict=True))
        every = list(native_columns(X).values())
        if self._has_string_labels or (labels and isinstance(labels[0], str)):
            which = "has" if labels else "does not have valid"
            warnings.warn(
                f"X {which} feature names, unlike in fit, so its columns are matched by position.",
                stacklevel=2,
            )
        check_width(len(every), len(self.names))
        return {position: every[position] for position in positions}

    def _batch(self, X: Table, warn: Callable[[str], None] | None) -> Batch:
        natives = self.select(X, self.needed).items()
        return Batch(
            {s: read_or_blank(self.names[s], one, self.lenient) for s, one in natives}, warn
        )

    def encode(self, batch: Batch, n_rows: int) -> np.ndarray:
        """The encoded matrix. This also respells the batch in place, and sets its `levels`."""
        batch.columns.update(
            {s: self.respelled_column(s, batch.columns[s]) for s in self.respelled}
        )
        for source, levels in self.levels.items():
            batch.levels[source] = levels.look_up(batch.columns[source], batch.warn)
        return self.join([block.encode(batch) for block in self.blocks], n_rows)

    def join(self, parts: list[np.ndarray], n_rows: int) -> np.ndarray:
        check_room(n_rows * len(self.roles), "The encoded columns", "Use fewer rows or columns.")
        values = np.zeros((n_rows, len(self.roles)))
        # Chunks of rows stay in the cache, where narrow parts are written many times faster.
        for rows in chunks(n_rows, min(len(self.roles), 64)) if parts else ():
            np.concatenate([part[rows] for part in parts], axis=1, out=values[rows])
        return values

    def encode_few_rows(self, X: Table) -> np.ndarray | None:
        """The same matrix as `encode` gives, one value at a time. None if X needs the full path.

        A web service predicts single rows, for which making an array of each column would take
        nearly all of the time.
        """
        encoded = []
        for row in _few_rows(X, self.needed) if self.labelled else ():
            for source, respell in self._respellers.items():
                row[source] = respell(row[source])
            levels = {source: one.look_up_one(row[source]) for source, one in self.levels.items()}
            if min(levels.values(), default=0) < 0:
                return None
            values: list[float] = []
            for block in self.blocks:
                if (found := block.encode_row(row, levels)) is None:
                    return None
                values += found
            encoded.append(values)
        return np.array(encoded, np.float64) if encoded and self.blocks else None

    def encode_pairs(self, values: np.ndarray, levels: np.ndarray) -> None:
        """Recompute in place the encoded `values` of pairs of categories, from these `levels`."""
        batch = Batch({}, None, levels=dict(enumerate(levels.T)))
        for block in self.blocks:
            if len(block.sources) == 2:
                values[:, (self.sources == block.sources).all(axis=1)] = block.encode(batch)

    def blank_missing(self, derived: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Undo the imputation: set `derived` to NaN, in place, where `values` flags a missing one.

        `derived` is a columnwise transform of the encoded `values`, such as their ranks.
        """
        for flag, columns in self.flagged:
            if (rows := np.flatnonzero(values[:, flag])).size:
                derived[rows[:, None], columns] = np.nan
        return derived

    @cached_property
    def flagged(self) -> list[tuple[int, np.ndarray]]:
        """Each missing-value indicator, with the encoded columns of its number or date."""
        filled, sources = np.isin(self.roles, ["number", "calendar"]), self.sources[:, 0]
        flags = np.flatnonzero(self.roles == "missing").tolist()
        return [(flag, np.flatnonzero(filled & (sources == sources[flag]))) for flag in flags]


def _few_rows(X: Table, wanted: dict[int, Hashable]) -> list[dict[int, object]]:
    """Each row's values under the `wanted` labels. It is empty if X is long or lacks a label."""
    try:
        return [
            {source: _plain(record[label]) for source, label in wanted.items()}
            for record in _as_records(X)
        ]
    except (KeyError, TypeError, IndexError):
        return []


def _plain(value: object) -> object:
    return None if isinstance(value, float) and value != value else value


def _as_records(X: Table) -> list[Table]:
    if is_records(X) and len(X) <= _MAX_FEW_ROWS:
        return X
    if nw.dependencies.is_pandas_dataframe(X) and len(X) <= _MAX_FEW_ROWS and X.columns.is_unique:
        labels = X.columns.tolist()
        return [dict(zip(labels, row, strict=True)) for row in X.to_numpy(object).tolist()]
    if nw.dependencies.is_polars_dataframe(X) and len(X) <= _MAX_FEW_ROWS:
        return X.rows(named=True)
    return []
