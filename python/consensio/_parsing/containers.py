"""Taking the columns out of a frame, an array or a list of dicts, by label or by position."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar, cast

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from consensio._core.inputs import Table, frame_labels, unmatched_columns
from consensio._parsing.column import Column, hashable

_LARGEST_EXACT_INTEGER = 2**53
_Name = TypeVar("_Name", bound=Hashable)


def is_records(X: Table) -> bool:
    """Whether X is a list of dicts."""
    return isinstance(X, list | tuple) and len(X) > 0 and isinstance(X[0], Mapping)


def record_columns(records: Table, names: Iterable[_Name]) -> dict[_Name, list[object]]:
    try:
        return {name: [record[name] for record in records] for name in names}
    except KeyError as error:
        row = next(row for row, record in enumerate(records) if error.args[0] not in record)
        raise ValueError(
            f"The key {error} is missing in row {row}. Give None for a missing value."
        ) from None
    except TypeError:
        raise TypeError("X mixes dicts with other rows. Make every row a dict.") from None


def labels_of(X: Table) -> list[Hashable] | None:
    """The labels of a frame's columns, or the keys of a list of dicts. An array has none."""
    if is_records(X):
        rows = (row for row in X if isinstance(row, Mapping))
        return list(dict.fromkeys(key for row in rows for key in row))
    return frame_labels(X)


def native_columns(X: Table) -> dict[Hashable, Table]:
    """All the columns as X holds them, by label or else by position."""
    if (labels := labels_of(X)) is None:
        return dict(enumerate(_array_columns(X)))
    return dict(zip(labels, columns_by_label(X, labels), strict=True))


def _array_columns(X: Table) -> np.ndarray:
    if sparse.issparse(X):
        raise TypeError(
            "Sparse input is not supported here. Pass X.toarray(), or give a Consensus estimator "
            "experts of your own that take sparse data."
        )
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(object), np.nan)
    if isinstance(X, list | tuple) and np.asarray(X).dtype.kind == "U":
        X = np.array(X, dtype=object)  # NumPy would turn the numbers of mixed rows into text.
    return check_array(X, dtype=None, ensure_all_finite=False, input_name="X").T


def columns_by_label(X: Table, labels: Sequence[Hashable]) -> list[Table]:
    """The columns of a frame or a list of dicts that have these labels, in this order."""
    if is_records(X):
        keys = [
            label if label in X[0] or str(label) not in X[0] else str(label) for label in labels
        ]
        return list(record_columns(X, keys).values())
    if 0 in X.shape:
        raise ValueError(f"X has shape {X.shape}, and needs a row and a column at least.")
    places = find_labels(frame_labels(X) or [], labels)
    if not hasattr(X, "iloc"):
        frame = nw.from_native(X, eager_only=True)
        names = frame.columns
        return [frame.get_column(names[place]) for place in places]
    every = [column for _, column in X.items()]
    # Columns with a NumPy dtype skip narwhals, whose wrapper would cost more than reading them.
    return [
        one.to_numpy() if isinstance(one.dtype, np.dtype) else nw.from_native(one, series_only=True)
        for one in map(every.__getitem__, places)
    ]


def _places(given: Sequence[Hashable]) -> dict[Hashable, int]:
    """Each label's position, also under its text, since a file turns the label 2020 into "2020"."""
    places: dict[Hashable, int] = {str(label): place for place, label in enumerate(given)}
    return places | {label: place for place, label in enumerate(given)}


def find_labels(given: Sequence[Hashable], wanted: Sequence[Hashable]) -> list[int]:
    """The position of each `wanted` label among those `given`."""
    places, counts = _places(given), Counter(given)
    found = [places.get(label, places.get(str(label), -1)) for label in wanted]
    if -1 in found:
        absent = [label for label, place in zip(wanted, found, strict=True) if place < 0]
        others = [given[place] for place in set(range(len(given))) - set(found)]
        raise ValueError(f"{unmatched_columns(others, absent)}Add or rename those columns.")
    if repeated := [given[place] for place in found if counts[given[place]] > 1]:
        raise ValueError(
            f"X has several columns labelled {repeated[0]!r}. Give each a unique label."
        )
    return found


def with_columns(X: Table, labels: list[Hashable], optional: Collection[int]) -> Table:
    """X in its own container, with these columns in this order. An `optional` one may be absent."""
    if (given := labels_of(X)) is None or given == labels:
        return X
    places = _places(given)
    absent = [labels[i] for i in optional if not {labels[i], str(labels[i])} & places.keys()]
    present = [label for label in labels if label not in absent]
    if is_records(X):
        columns = dict(zip(present, columns_by_label(X, present), strict=True))
        columns |= dict.fromkeys(absent, [np.nan] * len(X))
        rows = zip(*map(columns.__getitem__, labels), strict=True)
        return [dict(zip(labels, row, strict=True)) for row in rows]
    found = find_labels(given, present)
    if hasattr(X, "iloc"):
        return X.iloc[:, found].set_axis(present, axis=1).reindex(columns=labels)
    selected = {str(label): nw.col(str(given[i])) for label, i in zip(present, found, strict=True)}
    blanks = {str(label): nw.lit(np.nan) for label in absent}
    frame = nw.from_native(X, eager_only=True).with_columns(**selected, **blanks)
    return frame.select(list(map(str, labels))).to_native()


def as_frame(records: Table, library: str) -> Table:
    """A list of dicts as a data frame of that library."""
    columns = record_columns(records, records[0])
    if library == "pandas":
        return nw.Implementation.PANDAS.to_native_namespace().DataFrame(columns)
    return nw.from_dict(columns, backend=cast(Any, library)).to_native()


def read_column(name: Hashable, native: Table) -> Column:
    """Convert one of the columns that `native_columns` gives to a `Column`."""
    if isinstance(native, list):
        return Column.of_objects(name, native)
    if not isinstance(native, nw.Series):
        return Column.of_array(name, native)
    own = native.to_native()
    if hasattr(getattr(own, "dtype", None), "pyarrow_dtype"):
        # Before Arrow 25, `chunked_array` crashes on a series of string views.
        own = own.array.__arrow_array__()
    if nw.dependencies.is_pyarrow_chunked_array(own):
        return read_arrow(name, own)
    if native.implementation.is_pandas() and own.dtype == "category":
        return _read_pandas_categorical(name, own.array)
    order = native.dtype.categories if isinstance(native.dtype, nw.Enum) else None
    categorical = isinstance(native.dtype, nw.Categorical | nw.Enum)
    return replace(_read_series(name, native), categorical=categorical, order=order)


def _read_pandas_categorical(name: Hashable, array: Table) -> Column:
    """Read a categorical by its codes, since a missing value turns integer levels into floats."""
    levels = array.categories.to_numpy()
    used, codes = np.unique(array.codes, return_inverse=True)
    column = Column.of_objects(name, [None if code < 0 else levels[code] for code in used])
    order = levels if array.ordered else None
    return Column(name, column.values, column.per_row(np.arange(len(used)))[codes], True, order)


def read_arrow(name: Hashable, array: Table) -> Column:
    """Arrow's own conversion of a dictionary to NumPy loses the nulls, so it is decoded first."""
    arrow = nw.Implementation.PYARROW.to_native_namespace()
    if arrow.types.is_dictionary(kind := array.type):
        levels = (
            hashable(name, one) for chunk in array.chunks for one in chunk.dictionary.to_pylist()
        )
        order = list(dict.fromkeys(levels)) if kind.ordered else None
        plain = arrow.large_string() if kind.value_type == arrow.string_view() else kind.value_type
        parts = [chunk.dictionary.cast(plain).take(chunk.indices) for chunk in array.chunks]
        column = read_arrow(name, arrow.chunked_array(parts, plain))
        return replace(column, categorical=True, order=order)
    series = nw.from_native(array, series_only=True)
    if series.dtype == nw.String:
        # Only the distinct strings are converted to Python objects, which saves time.
        coded = array.cast(arrow.large_string()).combine_chunks().dictionary_encode("encode")
        column = Column.of_objects(name, coded.dictionary.to_pylist())
        return replace(column, codes=np.asarray(column.codes)[coded.indices.to_numpy()])
    if series.dtype == nw.Unknown:
        return Column.of_objects(name, array.to_pylist())
    return _read_series(name, series)


def _read_series(name: Hashable, series: nw.Series[Table]) -> Column:
    dtype = series.dtype
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:
        local = series.dt.replace_time_zone(None).to_numpy()
        utc = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None).to_numpy()
        return Column(name, utc, offsets=local - utc, zone=dtype.time_zone)
    if isinstance(dtype, nw.Int128 | nw.UInt128 | nw.Struct | nw.Unknown):
        return Column.of_objects(name, series.to_list())
    values = series.to_numpy()
    if dtype.is_nested():
        return Column.of_objects(name, list(values))
    # A missing value turns integers into floats, which would merge long codes, so use Python ints.
    if (
        dtype.is_integer()
        and values.dtype.kind == "f"
        and (abs(values) >= _LARGEST_EXACT_INTEGER).any()
    ):
        return Column.of_objects(name, series.to_list())
    return Column.of_array(name, values)


def count_columns(X: Table) -> int | None:
    """The number of columns, or None for an input with one axis, such as a list of documents."""
    if hasattr(X, "shape"):
        return X.shape[1] if len(X.shape) > 1 else None
    return len(X[0]) if len(X) and isinstance(X[0], list | tuple | np.ndarray) else None


def check_width(found: int, expected: int) -> None:
    """Refuse a wrong number of columns, in the wording that scikit-learn's checks look for."""
    if found != expected:
        raise ValueError(
            f"X has {found} features, but consensio is expecting {expected} features as input. "
            "Give the columns of fit, in their order."
        )
