"""A few rows of ordinary values, encoded one value at a time.

A web service predicts single rows, for which making an array of each column takes nearly all of
the time. Whatever needs a conversion, a warning or an error is left to the path for columns.
"""

from collections.abc import Callable, Hashable

import narwhals.stable.v2 as nw
import numpy as np

from consensio._core import Table
from consensio._table._blocks import Block
from consensio._table._categories import Levels
from consensio._table._containers import is_records

_MOST_ROWS = 16


def encode_few_rows(
    rows: list[dict[int, object]],
    respell: dict[int, Callable[[object], object]],
    levels: dict[int, Levels],
    blocks: list[Block],
) -> np.ndarray | None:
    """The same matrix as the path for columns gives, or None."""
    encoded = []
    for row in rows:
        for source, respelled in respell.items():
            row[source] = respelled(row[source])
        numbers = {source: known.look_up_one(row[source]) for source, known in levels.items()}
        if min(numbers.values(), default=0) < 0:
            return None
        values: list[float] = []
        for block in blocks:
            if (part := block.encode_row(row, numbers)) is None:
                return None
            values += part
        encoded.append(values)
    return np.array(encoded, np.float64) if encoded and blocks else None


def few_rows(X: Table, wanted: dict[int, Hashable]) -> list[dict[int, object]]:
    """Each row's values under the `wanted` labels. No rows, unless X is short and has them all."""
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
    if is_records(X) and len(X) <= _MOST_ROWS:
        return X
    if nw.dependencies.is_pandas_dataframe(X) and len(X) <= _MOST_ROWS and X.columns.is_unique:
        labels = X.columns.tolist()
        return [dict(zip(labels, row, strict=True)) for row in X.to_numpy(object).tolist()]
    if nw.dependencies.is_polars_dataframe(X) and len(X) <= _MOST_ROWS:
        return X.rows(named=True)
    return []
