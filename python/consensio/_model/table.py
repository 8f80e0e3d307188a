"""A table that is read once, and then handed to every expert, combiner and interval."""

from collections.abc import Callable, Hashable
from functools import cached_property

import numpy as np

from consensio._core.estimator import part
from consensio._core.inputs import Table, as_rows, count_rows, rows_counted_from, take_rows
from consensio._core.memory import batches
from consensio._model.blocks import Dates
from consensio._model.categories import Scenarios
from consensio._model.encoder import Encoder
from consensio._model.scaling import Scaling
from consensio._parsing.containers import (
    as_frame,
    check_width,
    count_columns,
    is_records,
    with_columns,
)

# A batch has about this many encoded values, which bounds the memory of its features.
_BATCH_VALUES, _MIN_BATCH_ROWS, _MAX_BATCH_ROWS = 2**21, 1024, 20_000


@part("header")
class Header:
    """The columns that a user's own estimator was fitted on, and will expect again."""

    #: The labels of the columns, or None for an array.
    labels: list[Hashable] | None
    #: None for inputs of one axis, such as documents.
    n_columns: int | None
    #: The positions of the columns that it does not read.
    unread: list[int]
    #: The library of the data frame, or None if X was not one.
    library: str | None

    def arrange(self, X: Table) -> Table:
        """X as it came in `fit`: with those columns in order, and a frame in place of dicts."""
        if self.labels is not None:
            X = with_columns(X, self.labels, self.unread)
        if is_records(X):
            return X if self.library is None else as_frame(X, self.library)
        if self.n_columns is not None and (width := count_columns(X)) is not None:
            check_width(width, self.n_columns)
        return X


class PreparedTable:
    """Rows `X` as they came, with what is derived from them. Each thing is computed once.

    `encoder` is None for inputs that are no table, such as documents and images.
    """

    def __init__(self, X: Table, encoder: Encoder | None, values: np.ndarray | None = None):
        self.X, self.encoder = X, encoder
        self._held_day: tuple[int, float] | None = None
        self._features: dict[Scaling, np.ndarray] = {}
        self._ranks: dict[int, tuple[np.ndarray, Scaling]] = {}
        if values is not None:
            self.values = values

    @classmethod
    def read(cls, X: Table, header: Header | None, encoder: Encoder | None) -> "PreparedTable":
        X = as_rows(X) if header is None else header.arrange(as_rows(X))
        # A strict encoder runs now, to check X. A lenient one runs only if `values` is needed.
        return cls(X, encoder, None if encoder is None or encoder.lenient else encoder.transform(X))

    def under(self, encoder: Encoder | None) -> "PreparedTable":
        """The same rows under another encoder, without repeating the warnings about them."""
        values = None if encoder is None else encoder.transform(self.X, quiet=True)
        table = PreparedTable(self.X, encoder, values)
        return table if self._held_day is None else table.on_day_of_year(*self._held_day)

    def on_day_of_year(self, source: int, day: float) -> "PreparedTable":
        """The rows as if all their dates in that column fell on this day of the year."""
        table = PreparedTable(self.X, self.encoder, self.values.copy())
        table._held_day, start = (source, day), 0
        for block in () if self.encoder is None else self.encoder.blocks:
            if isinstance(block, Dates) and block.sources == (source,) and block.parts[1]:
                table.values[:, start + block.parts[0]] = day
            start += len(block.roles)
        return table

    def __len__(self) -> int:
        return count_rows(self.X)

    @cached_property
    def values(self) -> np.ndarray:
        """The encoded columns, as a finite float64 matrix."""
        return np.empty((len(self), 0)) if self.encoder is None else self.encoder.transform(self.X)

    def ranks(self, scaling: Scaling) -> np.ndarray:
        """The midranks, which experts share and must not change."""
        # Scalings fitted to one table share an array of knots, so its id is the cache key.
        if (key := id(scaling.knots)) not in self._ranks:
            self._ranks[key] = scaling.midranks(self.values), scaling
        return self._ranks[key][0]

    def features(self, scaling: Scaling) -> np.ndarray:
        """The standardised ranks and then values, which experts share and must not change."""
        if scaling not in self._features:
            self._features[scaling] = scaling.standardize(self.values, self.ranks(scaling))
        return self._features[scaling]

    @cached_property
    def scenarios(self) -> Scenarios | None:
        """The imputed versions of the rows that have unknown levels, or None if no row has any."""
        unknown = None if self.encoder is None else self.encoder.unknown_levels
        return None if unknown is None else unknown.scenarios(self.values)

    def average(self, predict: Callable[["PreparedTable"], np.ndarray]) -> np.ndarray:
        """`predict(self)`, in which a row with unknown levels gets the mean over the known ones."""
        predictions = predict(self)
        if self.scenarios is None:
            return predictions
        assert self.encoder is not None and self.encoder.unknown_levels is not None
        rows, draws, weights = self.scenarios
        predictions[rows] = 0
        for some in batches(len(rows), self._batch_rows):
            values = self.encoder.unknown_levels.drawn(self.values[rows[some]], draws[some])
            answers = predict(PreparedTable(values, self.encoder, values))
            np.add.at(predictions, rows[some], (answers.T * weights[some]).T)
        return predictions

    def take(self, rows: np.ndarray) -> "PreparedTable":
        values = self.values[rows]
        X = values if self.X is self.values else take_rows(self.X, rows)
        table = PreparedTable(X, self.encoder, values)
        table._held_day = self._held_day
        return table

    @property
    def _batch_rows(self) -> int:
        size = _BATCH_VALUES // max(self.values.shape[1], 1)
        return min(max(size, _MIN_BATCH_ROWS), _MAX_BATCH_ROWS)

    def in_batches(self, answer: Callable[["PreparedTable"], np.ndarray]) -> np.ndarray:
        """`answer(self)` in bounded memory, for a function that reads only the encoded columns."""
        if len(self) <= self._batch_rows:
            return answer(self)
        answers = []
        for rows in batches(len(self), self._batch_rows):
            with rows_counted_from(rows.start):
                answers.append(
                    answer(PreparedTable(values := self.values[rows], self.encoder, values))
                )
        return np.concatenate(answers)


def encode(encoder: Encoder, X: Table) -> np.ndarray:
    """`encoder.transform(X)`, at no cost for a table that this encoder has prepared."""
    if not isinstance(X, PreparedTable):
        return encoder.transform(X)
    return X.values if X.encoder is encoder else encoder.transform(X.X)
