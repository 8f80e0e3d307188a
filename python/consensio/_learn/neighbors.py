"""A kernel-weighted mean of the nearest rows (Nadaraya-Watson)."""

from dataclasses import dataclass, replace

import numpy as np

from consensio._core.checks import check_count
from consensio._core.numerics import as_native, subsample
from consensio._data.budget import Budget, Pace
from consensio._data.dataset import Dataset
from consensio._data.scaling import relevance
from consensio._data.validation import Validation
from consensio._learn.learner import Learned, Learner
from consensio._learn.task import Task
from consensio._model.experts import Neighbors, ReferenceRows

# The candidate bandwidths, on a scale where the mean distance between two rows is about 1.
_BANDWIDTHS = 4.0 * 2.0 ** np.arange(6)
# The candidate weights of the overall mean, where the nearest row has weight 1.
_PRIOR_WEIGHTS = (0.01, 0.1, 1.0)
_TUNING_ROWS = 1000
_MAX_ROWS, _MAX_VALUES, _MIN_ROWS = 8000, 500_000, 500


@dataclass(frozen=True, eq=False, kw_only=True)
class NeighborsLearner(Learner):
    cost = 0.4

    max_features: int

    def fit(self, dataset: Dataset, validation: Validation, budget: Budget) -> Learned:
        task = Task.of(dataset, validation, 0)  # Only the table's sample.
        scaling = dataset.table.scaling(clip=True)
        ranks = scaling.midranks(dataset.table.values[task.rows])
        random, among = np.random.default_rng(validation.seed()), validation.take(task.rows)
        in_time = budget.affords(Pace.NEIGHBOR_PAIRS) / len(ranks)
        most = max(min(_MAX_ROWS, _MAX_VALUES / task.objective.n_outputs, in_time), _MIN_ROWS)
        kept, units = subsample(len(ranks), int(most), random), as_native(among.units)
        # The metric is learned from the target, so each half is predicted with the other's metric.
        halves = replace(among, stratified=False).folds(2)
        references = [self._reference_for(task, ranks, kept, train) for train, _ in halves]

        def left_out(half: int, rows: np.ndarray, bandwidths: np.ndarray) -> np.ndarray:
            return references[half].sums(ranks[rows], bandwidths, (units[rows], units[kept]))

        errors = np.zeros((len(_BANDWIDTHS), len(_PRIOR_WEIGHTS)))
        for half, (_, test) in enumerate(halves):
            rows = test[subsample(len(test), _TUNING_ROWS // 2, random)]
            sums, targets = left_out(half, rows, _BANDWIDTHS), task.objective.targets(task.y[rows])
            for choice in np.ndindex(errors.shape):
                means = references[half].means(sums[:, choice[0]], _PRIOR_WEIGHTS[choice[1]])
                errors[choice] += np.sum(task.weights[rows, None] * (means - targets) ** 2)
        best = np.unravel_index(errors.argmin(), errors.shape)
        bandwidth, prior_weight = float(_BANDWIDTHS[best[0]]), _PRIOR_WEIGHTS[best[1]]
        parts = []
        for half, (_, test) in enumerate(halves):
            sums = left_out(half, test, np.array([bandwidth]))[:, 0]
            parts.append((test, task.output.from_means(references[half].means(sums, prior_weight))))
        reference = self._reference_for(task, ranks, kept, np.arange(len(ranks)))
        model = Neighbors(scaling, reference, bandwidth, prior_weight, task.output)
        return Learned(model, task.out_of_fold(parts))

    def _reference_for(
        self, task: Task, ranks: np.ndarray, kept: np.ndarray, metric_rows: np.ndarray
    ) -> ReferenceRows:
        """The `kept` rows, under the metric and the prior that are learned from `metric_rows`."""
        targets, weights = task.objective.targets(task.y[metric_rows]), task.weights[metric_rows]
        shares = relevance(ranks[metric_rows], targets, weights)
        features = np.argsort(-shares, kind="stable")[
            : check_count("max_features", self.max_features)
        ]
        scales = shares[features] ** 0.25
        # Independent uniform ranks differ by 1/3 on average, so this makes the mean distance 1.
        scales *= 3 / scales.sum()
        payload = np.column_stack([np.ones(len(kept)), task.objective.targets(task.y[kept])])
        return ReferenceRows(
            features,
            scales,
            as_native(ranks[np.ix_(kept, features)] * scales),
            as_native(payload * task.weights[kept, None]),
            np.append(1.0, np.average(targets, axis=0, weights=weights)),
        )
