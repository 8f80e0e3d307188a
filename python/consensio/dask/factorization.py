"""Weighted ALS and FactorPool on partitions. Each pass sends only sums to the driver."""

import contextlib
import copy
from collections.abc import Callable
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from consensio import combiners, factorization
from consensio._core.estimator import atomic_fit, estimator
from consensio._core.inputs import Table, check_columns, take_rows
from consensio._core.memory import Total, add_up
from consensio._core.targets import distinct_labels
from consensio._core.threads import serial_blas
from consensio.combiners.cf.base import naming_unlabeled
from consensio.combiners.cf.factor_pool import LabeledEntries, score_entries
from consensio.dask.blocks import Output, PerRow
from consensio.dask.lazy import lazily, lazy, share_right
from consensio.dask.pairing import fitted_columns, split_named
from consensio.dask.partitions import NoRowsError, Partitions, RowBlock
from consensio.dask.scheduler import keep_alive
from consensio.factorization.entries import Entries, SparseEntries, read_entries

# More labels than the predictions have classes is an error. This many extra ones are kept for its
# message.
_SPARE_LABELS = 20


@estimator("dask.WeightedALS")
class WeightedALS(factorization.WeightedALS):
    """`consensio.WeightedALS` for a Dask array or frame.

    The parameters are the same. Each sweep solves the rows' factors where the rows live, and
    merges the columns' normal equations. The transforms are lazy for Dask input.

    Examples
    --------
    >>> import dask.array as da
    >>> from consensio.dask import WeightedALS
    >>> X = da.from_array([[1, 2, 3], [2, 4, float("nan")], [3, 6, 9]], chunks=(2, 3))
    >>> model = WeightedALS(n_components=1, regularization=1e-4).fit(X)
    >>> model.inverse_transform(model.transform(X)).compute()[1].round(1)
    array([2., 4., 6.])
    """

    @atomic_fit
    @keep_alive()
    def fit(self, X: Table, y: object = None, *, confidence: PerRow | None = None) -> Self:
        """Learn the components. A confidence for each entry may be a Dask array too."""
        shared, per_cell = _split_confidence(confidence)
        partitions = Partitions(X, confidence=per_cell)
        first, read = partitions.take([0]), partial(_read_table, shared)
        read(first)
        check_columns(self, first.X, reset=True)
        return self._descend(_total((partitions, read)))

    def transform(self, X: Table, *, confidence: PerRow | None = None) -> Output:
        """The best factors for each row."""
        shared, per_cell = _split_confidence(confidence)
        options: dict[str, object] = {} if shared is None else {"confidence": shared}
        return lazily(super().transform, X, None, options, confidence=per_cell)

    def inverse_transform(self, X: Table) -> Output:
        """The complete rows that the factors `X` stand for."""
        check_is_fitted(self, "components_")
        return lazily(super().inverse_transform, X, self.components_[:0])


@estimator("dask.FactorPool")
class FactorPool(combiners.FactorPool):
    """`consensio.combiners.FactorPool` for Dask arrays or frames.

    The parameters are the same. Each EM sweep and each Newton step is one pass over the
    partitions. Whatever has a result for each row is lazy for Dask input.

    Examples
    --------
    >>> import dask.array as da
    >>> from consensio.dask import FactorPool
    >>> nan = float("nan")
    >>> rows = [[0.1, 0.3, 0.2], [0.9, nan, 0.7], [0.2, 0.4, nan], [0.8, 0.6, 0.9]]
    >>> unlabeled = da.from_array(rows * 10, chunks=(20, 3))
    >>> pool = FactorPool(max_iter=3).fit(rows, ["no", "yes"] * 2, unlabeled=unlabeled)
    >>> pool.predict(unlabeled)[:2].compute().tolist()
    ['no', 'yes']
    """

    @atomic_fit
    @keep_alive()
    @serial_blas
    def fit(
        self,
        predictions: Table,
        y: PerRow,
        *,
        inputs: PerRow | None = None,
        sample_weight: PerRow | None = None,
        groups: PerRow | None = None,
        classes: ArrayLike | None = None,
        unlabeled: Table = None,
        unlabeled_inputs: PerRow | None = None,
    ) -> Self:
        """Fit as on one machine. `inputs` and `groups` are accepted but unused."""
        predictions, given = split_named(
            predictions, y=y, sample_weight=sample_weight, inputs=inputs, groups=groups
        )
        labeled = Partitions(predictions, given.get("sample_weight"), y=given.get("y"))
        self._read_classes(labeled, classes)
        reader = copy.copy(self)
        sources = [(labeled, partial(_read_scores, reader))]
        if unlabeled is not None:
            with contextlib.suppress(NoRowsError):
                sources.append((Partitions(unlabeled), partial(_read_unlabeled, reader)))
        self._fit_totals(_total(*sources), _total((labeled, partial(_read_labeled, reader))))
        return self

    def _read_classes(self, labeled: Partitions, classes: ArrayLike | None) -> None:
        """Run the usual checks on one row per label, repeated so that y looks discrete."""
        first = labeled.take([0]).X
        most = max(np.shape(first)[2:], default=2) + _SPARE_LABELS
        y = np.repeat(labeled.reduce(_labels_of, most, merge=partial(_merge_labels, most)), 5)
        self._read_sample(take_rows(first, np.zeros(len(y), int)), y, None, None, None, classes)
        self._check_classes()

    predict = lazy(combiners.FactorPool.predict)
    predict_proba = lazy(combiners.FactorPool.predict_proba)

    def reconstruct(self, predictions: Table, *, inputs: PerRow | None = None) -> Output:
        """Every expert's probabilities as the factors explain them, missing ones included."""
        check_is_fitted(self, "components_")
        shape = (0, self.n_features_in_, len(self.classes_))[: np.ndim(predictions)]
        return lazily(super().reconstruct, fitted_columns(self, predictions), np.empty(shape))

    def trust(self, predictions: Table, *, inputs: PerRow | None = None) -> Output:
        """The weight that each expert's answer carried, of shape (rows, experts)."""
        check_is_fitted(self, "components_")
        return lazily(super().trust, fitted_columns(self, predictions), self.components_[:0])

    def score(
        self,
        predictions: Table,
        y: PerRow,
        *,
        inputs: PerRow | None = None,
        sample_weight: PerRow | None = None,
    ) -> float:
        """The accuracy."""
        return share_right(self, predictions, y, sample_weight)


def _total(*sources: tuple[Partitions, Callable[[RowBlock], object]]) -> Total:
    """A `Total` that sums over the blocks of every source, each read by its own function."""
    return lambda statistics, *arguments: add_up(
        partitions.reduce(_on_block, read, statistics, *arguments, merge=_add)
        for partitions, read in sources
    )


def _on_block(block: RowBlock, read: Callable, statistics: Callable, *arguments: object) -> tuple:
    return statistics(read(block), *arguments)


def _add(*parts: tuple) -> tuple:
    return add_up(parts)


def _split_confidence(confidence: PerRow | None) -> tuple[np.ndarray | None, PerRow | None]:
    """Split the confidence into (shared by all rows, given for each row). At most one is set."""
    if confidence is None:
        return None, None
    shape = np.shape(confidence)
    shared = len(shape) < 2 or (isinstance(shape[0], int) and shape[0] == 1)
    return (np.ravel(np.asarray(confidence)), None) if shared else (None, confidence)


def _read_table(shared: np.ndarray | None, block: RowBlock) -> Entries | SparseEntries:
    return read_entries(block.X, block.row_arrays.get("confidence", shared))


def _read_scores(pool: FactorPool, block: RowBlock) -> Entries:
    return score_entries(pool._read_query(fitted_columns(pool, block.X)))


def _read_unlabeled(pool: FactorPool, block: RowBlock) -> Entries:
    with naming_unlabeled():
        return _read_scores(pool, block)


def _read_labeled(pool: FactorPool, block: RowBlock) -> LabeledEntries:
    labels, codes = _labels_and_codes(block)
    y = np.searchsorted(pool.classes_, labels)[codes]
    return LabeledEntries.of(_read_scores(pool, block), y, block.weights_or_ones)


def _labels_and_codes(block: RowBlock) -> tuple[np.ndarray, np.ndarray]:
    return distinct_labels(block.row_arrays.get("y"), block.X.shape[0])


def _labels_of(block: RowBlock, most: int) -> np.ndarray:
    return _labels_and_codes(block)[0][:most]


def _merge_labels(most: int, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return distinct_labels(np.concatenate([a, b]), len(a) + len(b))[0][:most]
