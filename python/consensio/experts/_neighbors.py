"""A kernel-weighted mean of the nearest rows (Nadaraya-Watson)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from consensio._core import Seed, as_native, check_count, draw_seed, make_folds
from consensio._ensemble import TableClassifier, TableModel, TableRegressor, Training
from consensio._smoothing import GAUSSIAN, Pairs, subsample, terms_over
from consensio._table import Kinds, PreparedTable, relevance
from consensio.experts._task import Task

# On a scale where the mean distance between two rows is about 1.
_BANDWIDTHS = 4.0 * 2.0 ** np.arange(6)
# The weight of the overall mean, beside the nearest row's 1.
_PRIOR_WEIGHTS = (0.01, 0.1, 1.0)
_TUNING_ROWS = 1000
_MOST_ROWS, _MOST_VALUES, _FEWEST_ROWS = 8000, 500_000, 500
# Pairs of rows that a second of a time limit can weigh.
_PAIRS_A_SECOND = 5e7

_SHARED_DOC = """
    Rows are near by the Manhattan distance between the ranks of their most relevant features. The
    bandwidth is chosen by leaving rows or groups out. At most 8,000 rows are kept.

    Parameters
    ----------
    max_features : int, default=12
    columns : dict, optional
        How to read the named columns.
    random_state : int or RandomState, optional
"""


@dataclass(frozen=True)
class _Reference:
    """The rows that a query is compared with."""

    #: The features in use, and what their ranks are multiplied by.
    features: np.ndarray
    scales: np.ndarray
    points: np.ndarray
    #: Each row's weight, and then its weight times its targets.
    payload: np.ndarray
    #: The payload of an average row.
    prior: np.ndarray

    def sums(
        self,
        ranks: np.ndarray,
        bandwidths: np.ndarray,
        groups: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> np.ndarray:
        """(rows, bandwidths, payload): Σ exp(-bandwidth (distance - least distance)) payload."""
        queries = as_native(ranks[:, self.features] * self.scales)
        terms, candidates = terms_over([queries], "manhattan"), as_native(bandwidths[:, None])
        pairs = Pairs(queries, self.points, self.payload, terms, GAUSSIAN, candidates, groups)
        return pairs.shifted_sums()[0][:, :, 0]

    def means(self, sums: np.ndarray, prior_weight: float) -> np.ndarray:
        sums = sums + prior_weight * self.prior
        return sums[:, 1:] / sums[:, :1]


class _Neighbors(TableModel):
    _relative_cost: ClassVar[float] = 0.4

    def __init__(
        self, *, max_features: int = 12, columns: Kinds | None = None, random_state: Seed = None
    ) -> None:
        self.max_features = max_features
        self.columns = columns
        self.random_state = random_state

    def _fit_prepared(self, training: Training) -> np.ndarray:
        task = Task.of(training, 0)  # Only the table's sample.
        self._scaling, self._output = training.scaling(True), task.output
        ranks = self._scaling.midranks(training.table.values[task.rows])
        random = np.random.default_rng(draw_seed(training.random))
        in_time = training.deadline.remaining * _PAIRS_A_SECOND / len(ranks)
        most = max(min(_MOST_ROWS, _MOST_VALUES / task.loss.n_outputs, in_time), _FEWEST_ROWS)
        kept = subsample(len(ranks), int(most), random)
        units = as_native(np.arange(len(ranks)) if task.groups is None else task.groups)
        # Relevance depends on the target, so each half is held out under the other half's.
        halves = make_folds(
            2,
            None,
            task.y,
            weights=None,
            groups=task.groups,
            stratify=False,
            random=training.random,
        )
        references = [self._reference_for(task, ranks, kept, train) for train, _ in halves]

        def left_out(half: int, rows: np.ndarray, bandwidths: np.ndarray) -> np.ndarray:
            return references[half].sums(ranks[rows], bandwidths, (units[rows], units[kept]))

        errors = np.zeros((len(_BANDWIDTHS), len(_PRIOR_WEIGHTS)))
        for half, (_, test) in enumerate(halves):
            rows = test[subsample(len(test), _TUNING_ROWS // 2, random)]
            sums, targets = left_out(half, rows, _BANDWIDTHS), task.loss.targets(task.y[rows])
            for bandwidth, prior in np.ndindex(errors.shape):
                means = references[half].means(sums[:, bandwidth], _PRIOR_WEIGHTS[prior])
                errors[bandwidth, prior] += np.sum(
                    task.weights[rows, None] * (means - targets) ** 2
                )
        bandwidth, prior = np.unravel_index(errors.argmin(), errors.shape)
        self._bandwidth, self._prior_weight = _BANDWIDTHS[[bandwidth]], _PRIOR_WEIGHTS[prior]
        self._reference = self._reference_for(task, ranks, kept, np.arange(len(ranks)))
        parts = []
        for half, (_, test) in enumerate(halves):
            sums = left_out(half, test, self._bandwidth)[:, 0]
            means = references[half].means(sums, self._prior_weight)
            parts.append((test, task.output.from_means(means)))
        return task.held_out(parts)

    def _reference_for(
        self, task: Task, ranks: np.ndarray, kept: np.ndarray, metric_rows: np.ndarray
    ) -> _Reference:
        """The `kept` rows, under the metric and the prior that are learned from `metric_rows`."""
        targets, weights = task.loss.targets(task.y[metric_rows]), task.weights[metric_rows]
        shares = relevance(ranks[metric_rows], targets, weights)
        features = np.argsort(-shares, kind="stable")[
            : check_count("max_features", self.max_features)
        ]
        scales = shares[features] ** 0.25
        # Two independent ranks lie a third apart, on average.
        scales *= 3 / scales.sum()
        payload = np.column_stack([np.ones(len(kept)), task.loss.targets(task.y[kept])])
        return _Reference(
            features,
            scales,
            as_native(ranks[np.ix_(kept, features)] * scales),
            as_native(payload * task.weights[kept, None]),
            np.append(1.0, np.average(targets, axis=0, weights=weights)),
        )

    def _predict_prepared(self, table: PreparedTable) -> np.ndarray:
        sums = self._reference.sums(self._scaling.midranks(table.values), self._bandwidth)
        return self._output.from_means(self._reference.means(sums[:, 0], self._prior_weight))


class NeighborsRegressor(_Neighbors, TableRegressor):
    __doc__ = f"The weighted mean target of the nearest rows.\n{_SHARED_DOC}"


class NeighborsClassifier(_Neighbors, TableClassifier):
    __doc__ = f"The weighted shares of the classes among the nearest rows.\n{_SHARED_DOC}"
