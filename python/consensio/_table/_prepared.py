"""A table that is read once, and then handed to every expert, combiner and interval."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
from sklearn.utils import gen_batches

from consensio._core import Table, count_rows, take_rows
from consensio._table._encoding import TableEncoder
from consensio._table._ranks import rank_table, to_ranks
from consensio._table._relevance import relevance
from consensio._table._scaling import Scaling
from consensio._table._unknown_levels import Scenarios

#: Whatever only needs an estimate (quantiles, clusterings, a combiner) looks at this many rows.
SAMPLE_ROWS = 20_000


def sample_rows(n_rows: int) -> np.ndarray:
    """Every row, or a sorted draw of `SAMPLE_ROWS` of them."""
    if n_rows <= SAMPLE_ROWS:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(0).choice(n_rows, SAMPLE_ROWS, replace=False))


def unit_weights(weights: np.ndarray | None, n_rows: int) -> np.ndarray:
    """Weights whose positive ones average 1, so that a penalty means the same in any unit."""
    if weights is None:
        return np.ones(n_rows)
    # A positive weight must not underflow to none.
    positive = weights > 0
    return np.maximum(weights / weights[positive].mean(), np.finfo(float).tiny * positive)


class PreparedTable:
    """Rows `X` as they came, with what is derived from them. Each thing is computed once.

    `encoder` is None for inputs that are no table, such as documents and images.
    """

    def __init__(self, X: Table, encoder: TableEncoder | None, values: np.ndarray | None = None):
        self.X, self.encoder = X, encoder
        self._features: dict[Scaling, np.ndarray] = {}
        if values is not None:
            self.values = values

    def __len__(self) -> int:
        return count_rows(self.X)

    @cached_property
    def values(self) -> np.ndarray:
        """The encoded columns, as a finite float64 matrix."""
        return np.empty((len(self), 0)) if self.encoder is None else self.encoder.transform(self.X)

    @cached_property
    def with_gaps(self) -> np.ndarray:
        """`values` with NaN in the gaps of columns that had gaps in `fit`, for trees."""
        return self.values if self.encoder is None else self.encoder.with_gaps(self.values)

    def features(self, scaling: Scaling) -> np.ndarray:
        """The standardised ranks and then values, which experts share and must not change."""
        if scaling not in self._features:
            self._features[scaling] = scaling.standardize(self.values)
            self._features[scaling].flags.writeable = False
        return self._features[scaling]

    @cached_property
    def scenarios(self) -> Scenarios | None:
        """Those of the rows that have unknown levels, if any has."""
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
        for part in gen_batches(len(rows), SAMPLE_ROWS):
            values = self.encoder.unknown_levels.drawn(self.values[rows[part]], draws[part])
            answers = predict(PreparedTable(values, self.encoder, values))
            np.add.at(predictions, rows[part], (answers.T * weights[part]).T)
        return predictions

    def take(self, rows: np.ndarray) -> "PreparedTable":
        values = self.values[rows]
        X = values if self.X is self.values else take_rows(self.X, rows)
        return PreparedTable(X, self.encoder, values)

    def batches(self) -> Iterator["PreparedTable"]:
        """The encoded rows in parts whose features take bounded memory; itself, if it is small."""
        if len(self) <= SAMPLE_ROWS:
            yield self
            return
        for start in range(0, len(self), SAMPLE_ROWS):
            values = self.values[start : start + SAMPLE_ROWS]
            yield PreparedTable(values, self.encoder, values)


class TrainingTable(PreparedTable):
    """Training rows, which also know their columns' scales and relevance.

    `targets` gives (rows, outputs) for some rows, since many classes make it wide.
    """

    def __init__(
        self,
        table: PreparedTable,
        targets: Callable[[np.ndarray], np.ndarray],
        y: np.ndarray,
        weights: np.ndarray | None,
    ):
        super().__init__(table.X, table.encoder, table.values)
        rows = np.arange(len(y)) if weights is None else np.flatnonzero(weights)
        #: At most `SAMPLE_ROWS` rows of positive weight.
        self.sample = rows[sample_rows(len(rows))]
        self._targets, self._y, self._weights = targets, y, weights
        self._scalings: dict[bool, Scaling] = {}

    @cached_property
    def _sample_weights(self) -> np.ndarray:
        weights = None if self._weights is None else self._weights[self.sample]
        return unit_weights(weights, len(self.sample))

    @cached_property
    def _rank_table(self) -> tuple[np.ndarray, np.ndarray]:
        weights = self._sample_weights
        return rank_table(self.values[self.sample], weights if np.ptp(weights) else None)

    def scaling(self, clip: bool) -> Scaling:
        if clip not in self._scalings:
            self._scalings[clip] = Scaling.fit(
                self.values[self.sample], self._sample_weights, self._rank_table, clip=clip
            )
        return self._scalings[clip]

    @cached_property
    def relevance(self) -> np.ndarray:
        """Each encoded column's share in explaining the target."""
        ranks = to_ranks(self.values[self.sample], self._rank_table)
        return relevance(ranks, self._targets(self._y[self.sample]), self._sample_weights)


def encoder_if_table(X: Table) -> TableEncoder | None:
    """A fitted encoder, or None for inputs such as documents, images and sparse matrices."""
    if isinstance(X, PreparedTable):
        return X.encoder
    try:
        return None if X is None else TableEncoder(lenient=True).fit(X)
    except (TypeError, ValueError):
        return None


def strict_encoder(X: Table) -> TableEncoder:
    """A fitted encoder that refuses what is no table. It keeps a prepared table's `columns`."""
    if not isinstance(X, PreparedTable):
        return TableEncoder().fit(X)
    if X.encoder is not None and not X.encoder.lenient:
        return X.encoder
    return TableEncoder(getattr(X.encoder, "columns", None)).fit(X.X)


def encode(encoder: TableEncoder, X: Table) -> np.ndarray:
    """`encoder.transform(X)`, at no cost for a table that this encoder has prepared."""
    if not isinstance(X, PreparedTable):
        return encoder.transform(X)
    return X.values if X.encoder is encoder else encoder.transform(X.X)
