"""A few rows of ordinary values, encoded one value at a time.

A web service predicts single rows, for which making an array of each column takes nearly all of
the time. Whatever needs a conversion, a warning or an error is left to the path for columns.
"""

from collections.abc import Hashable, Sequence

import narwhals.stable.v2 as nw
import numpy as np

from consensio._core import Table
from consensio._table._blocks import Block
from consensio._table._categories import Levels
from consensio._table._columns import is_records

_MOST_ROWS = 16


def encode_few_rows(
    X: Table, names: list[Hashable], levels: dict[int, Levels], blocks: list[Block]
) -> np.ndarray | None:
    """The same matrix as the path for columns gives, or None."""
    encoded = []
    for row in _as_lists(X, names):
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


def _as_lists(X: Table, names: list[Hashable]) -> Sequence[Sequence[object]]:
    """No rows, unless X is short and has the columns of `fit`."""
    if is_records(X) and len(X) <= _MOST_ROWS:
        try:
            return [[record[name] for name in names] for record in X]
        except (KeyError, TypeError, IndexError):
            return []
    if nw.dependencies.is_pandas_dataframe(X) and len(X) <= _MOST_ROWS:
        return X.to_numpy(object).tolist() if X.columns.tolist() == names else []
    if nw.dependencies.is_polars_dataframe(X) and len(X) <= _MOST_ROWS:
        return X.rows() if X.columns == names else []
    return []
