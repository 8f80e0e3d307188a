"""Training rows kept for explanations, and the swaps of columns that Shapley values need."""

import contextlib
from collections.abc import Collection, Hashable
from dataclasses import replace
from typing import Self

import narwhals.stable.v2 as nw
import numpy as np

from consensio._core.estimator import part
from consensio._core.inputs import Table
from consensio._model.encoder import Encoder
from consensio._model.table import PreparedTable
from consensio._parsing.containers import is_records, native_columns


@part("encoded_rows")
class EncodedRows:
    """Example rows for a model that reads only the encoded columns."""

    encoder: Encoder
    values: np.ndarray
    #: (rows, input columns): the levels from which the statistics of pairs are looked up.
    levels: np.ndarray

    @classmethod
    def of(cls, X: Table, encoder: Encoder) -> Self:
        return cls(encoder, *encoder.transform_with_levels(X))

    def __len__(self) -> int:
        return len(self.values)

    @property
    def n_columns(self) -> int:
        return self.levels.shape[1]

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, values=self.values[rows], levels=self.levels[rows])

    def like(self, table: PreparedTable) -> Self:
        """The rows of `table`, in this form."""
        if isinstance(table, _EncodedTable):
            return replace(self, values=table.values, levels=table.levels)
        if np.ptp(self.encoder.sources, axis=1).any():
            return self.of(table.X, self.encoder)
        levels = np.zeros((len(table), self.n_columns), np.int32)
        return replace(self, values=table.values, levels=levels)

    def differs(self, other: Self) -> np.ndarray:
        """Whether swapping a column's value can matter, as (rows, other's rows, input columns)."""
        differs = self.levels[:, None] != other.levels
        single = np.ptp(self.encoder.sources, axis=1) == 0
        rows, others, features = np.nonzero((self.values[:, None] != other.values) & single)
        differs[rows, others, self.encoder.sources[features, 0]] = True
        return differs

    def mix(self, rows: np.ndarray, other: Self, others: np.ndarray, own: np.ndarray) -> Self:
        """Build hybrid rows: from `self`'s `rows` where `own` is True, else `other`'s `others`."""
        own_features = own[:, self.encoder.sources[:, 0]]
        values = np.where(own_features, self.values[rows], other.values[others])
        levels = np.where(own, self.levels[rows], other.levels[others])
        self.encoder.encode_pairs(values, levels)
        return replace(self, values=values, levels=levels)

    def for_model(self) -> PreparedTable:
        return _EncodedTable(self)


class _EncodedTable(PreparedTable):
    """Encoded rows that carry their level numbers, since they have no raw values to look up."""

    def __init__(self, rows: EncodedRows) -> None:
        super().__init__(rows.values, rows.encoder, rows.values)
        self.levels = rows.levels


@part("column_type")
class ColumnType:
    """The type of a data frame's column, which is lost when the column becomes an array."""

    #: A pandas type's name.
    name: str = ""
    categories: np.ndarray | None = None
    ordered: bool = False

    @classmethod
    def of(cls, column: Table) -> Self:
        if not isinstance(column, nw.Series):
            return cls()
        categorical = isinstance(column.dtype, nw.Categorical | nw.Enum)
        if not column.implementation.is_pandas():
            return cls("category" * categorical)
        dtype = column.to_native().dtype
        if categorical:
            return cls("category", dtype.categories.to_numpy(), dtype.ordered)
        return cls(str(dtype))

    def restore(self, values: np.ndarray, library: Table) -> Table:
        if library != "pandas":
            given = values.tolist() if values.dtype == object else values
            real = values.dtype == object and any(isinstance(value, float) for value in given)
            series = nw.new_series("", given, nw.Float64 if real else None, backend=library)
            return series.cast(nw.Categorical) if self.name else series
        pandas = nw.Implementation.PANDAS.to_native_namespace()
        if self.categories is not None:
            levels = pandas.Index(self.categories)
            levels = levels.append(pandas.Index(values).dropna().unique().difference(levels, False))
            return pandas.Series(pandas.Categorical(values, levels, self.ordered))
        column = pandas.Series(values, dtype=values.dtype)
        if values.dtype == object:
            # New rows may not suit the training dtype, as with NaN among integers. The column then
            # keeps the object dtype.
            with contextlib.suppress(TypeError, ValueError):
                return column.astype(self.name)
        return column


@part("raw_rows")
class RawRows:
    """Example rows for a model with a part that reads raw X, in the container that `fit` had."""

    names: list[Hashable]
    columns: list[np.ndarray]
    types: list[ColumnType]
    #: "array", "dicts", or a library of data frames.
    container: str

    @classmethod
    def of(cls, X: Table) -> Self:
        natives, frame = native_columns(X), nw.from_native(X, eager_only=True, pass_through=True)
        plain = "dicts" if is_records(X) else "array"
        return cls(
            list(natives),
            [_as_array(column) for column in natives.values()],
            [ColumnType.of(column) for column in natives.values()],
            plain if frame is X else frame.implementation.value,
        )

    def __len__(self) -> int:
        return len(self.columns[0])

    @property
    def n_columns(self) -> int:
        return len(self.columns)

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, columns=[column[rows] for column in self.columns])

    def blanked(self, positions: Collection[int]) -> Self:
        """The rows with all values replaced by NaN in the columns at these positions."""
        blank = np.full(len(self), np.nan)
        columns = [blank if place in positions else one for place, one in enumerate(self.columns)]
        types = [
            ColumnType() if place in positions else one for place, one in enumerate(self.types)
        ]
        return replace(self, columns=columns, types=types)

    def like(self, table: PreparedTable) -> Self:
        natives = native_columns(table.X).values()
        return replace(self, columns=[_as_array(column) for column in natives])

    def differs(self, other: Self) -> np.ndarray:
        return np.ones((len(self), len(other), self.n_columns), bool)

    def mix(self, rows: np.ndarray, other: Self, others: np.ndarray, own: np.ndarray) -> Self:
        places = np.where(own.T, rows, len(self) + others)
        pools = map(_joined, self.columns, other.columns)
        return replace(self, columns=[pool[at] for pool, at in zip(pools, places, strict=True)])

    def for_model(self) -> Table:
        if self.container == "array":
            return np.column_stack(self.columns)
        if self.container == "dicts":
            return [dict(zip(self.names, r, strict=True)) for r in zip(*self.columns, strict=True)]
        parts = zip(self.names, self.columns, self.types, strict=True)
        series: Table = {name: kind.restore(one, self.container) for name, one, kind in parts}
        if self.container == "pandas":
            return nw.Implementation.PANDAS.to_native_namespace().DataFrame(series)
        return nw.from_dict(series).to_native()


def _as_array(column: Table) -> np.ndarray:
    if isinstance(column, nw.Series):
        if column.implementation.is_pandas():
            native = column.to_native()
            plain = isinstance(native.dtype, np.dtype)
            return native.to_numpy() if plain else native.astype(object).to_numpy(na_value=None)
        plain = column.dtype.is_numeric() and not column.null_count()
        column = column.to_numpy() if plain else column.to_list()
    return np.fromiter(column, object, len(column)) if isinstance(column, list) else column


def _joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    kinds = {first.dtype.kind, second.dtype.kind}
    if len(kinds) == 1 or kinds <= set("biuf"):
        return np.concatenate([first, second])
    return np.fromiter([*first, *second], object, len(first) + len(second))


@part("examples")
class Examples:
    #: The background rows of Shapley values, which supply the columns outside a coalition.
    background: EncodedRows | RawRows
    #: The rows over which contributions are averaged into importances.
    sample: EncodedRows | RawRows
