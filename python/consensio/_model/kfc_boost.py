"""KFCBoost's rounds: adding them up, and splitting their sum among the columns."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from consensio._consensio_native import kfc_boost as native
from consensio._core.estimator import part
from consensio._core.memory import batches
from consensio._core.numerics import as_native
from consensio._core.threads import thread_count
from consensio._model.predictor import Breakdown, EncodedPredictor
from consensio._model.scaling import Scaling
from consensio._model.table import PreparedTable
from consensio._objective.losses import LogLoss
from consensio._objective.objective import TargetScale

LOG_SCORES = -100, 100
_BLOCK_ROWS = 7680

# `through` divides by a step of at least this size, as a smaller one gives mostly rounding error.
_LEAST_STEP = 1e-9


@part("stages")
class Stages:
    """The clusterings and local models. Clusters are numbered consecutively across the rounds."""

    #: For each round, the features that it clusters and then the inputs of its local models.
    features: np.ndarray
    #: For each round, its number of clusters.
    sizes: np.ndarray
    #: (clusters, 1 + clustered features). A row joins the cluster whose affine score is highest.
    discriminants: np.ndarray
    #: (clusters, outputs, 1 + inputs).
    coefficients: np.ndarray


@part("kfc_boost")
class Rounds(EncodedPredictor):
    scaling: Scaling
    #: Each column's relevance. A cluster's intercept is divided among the clustered columns in
    #: this proportion.
    relevance: np.ndarray
    #: The scores before the first round, of shape (outputs,).
    start: np.ndarray
    stages: Stages
    #: The scale of the target, or None for classes.
    target: TargetScale | None
    log_link: bool
    #: The out-of-fold loss at the start, and after each round tried.
    loss_curve: np.ndarray

    @classmethod
    def mean(cls, parts: Sequence[Self]) -> Self:
        """One model that averages the scores of the `parts`, which share their training rows."""
        stages = [part.stages for part in parts]
        merged = Stages(
            np.concatenate([one.features for one in stages]),
            np.concatenate([one.sizes for one in stages]),
            np.concatenate([one.discriminants for one in stages]),
            np.concatenate([one.coefficients for one in stages]) / len(parts),
        )
        start = np.mean([part.start for part in parts], axis=0)
        return replace(parts[0], start=start, stages=merged)

    def scores(self, table: PreparedTable) -> np.ndarray:
        """The scores on the scale of the link, of shape (rows, outputs)."""
        features = table.features(self.scaling)
        blocks = (
            as_native(features[rows].T, np.float32) for rows in batches(len(table), _BLOCK_ROWS)
        )
        sums = [native.sum_rounds(self.stages, block, thread_count()) for block in blocks]
        return self.start + np.concatenate(sums)

    def from_scores(self, scores: np.ndarray) -> np.ndarray:
        if self.target is None:
            return LogLoss(max(scores.shape[1], 2)).inverse_link(scores)
        return self.target.to_values(self._inverse_link(scores[:, 0]))

    def _inverse_link(self, scores: np.ndarray) -> np.ndarray:
        return np.exp(scores.clip(*LOG_SCORES)) if self.log_link else scores

    def predict_encoded(self, table: PreparedTable) -> np.ndarray:
        return self.from_scores(self.scores(table))

    def break_down(self, table: PreparedTable) -> Breakdown:
        stages, features = self.stages, feature_table(table.values, self.scaling)
        clusters, n_columns = (
            native.round_clusters(stages, features, thread_count()),
            len(self.relevance),
        )
        contributions = np.zeros((n_columns, len(table), len(self.start)))
        by_round = np.split(stages.coefficients, np.cumsum(stages.sizes, dtype=np.intp)[:-1])
        for drawn, labels, models in zip(stages.features, clusters.T, by_round, strict=True):
            clustered, inputs = np.split(drawn, [native.N_CLUSTERED])
            terms = models[labels], features[inputs].T, inputs % n_columns
            add_local_models(contributions, *terms, np.unique(clustered), self.relevance)
        if self.target is None:
            return Breakdown(clusters, self.start, contributions)
        if self.log_link:
            contributions = through(self._inverse_link, self.start, contributions)
        start = self._inverse_link(self.start)
        return Breakdown(clusters, *in_target_units(self.target, start, contributions))


def feature_table(X: np.ndarray, scaling: Scaling) -> np.ndarray:
    """The features as the native core reads them: (features, rows), in single precision."""
    table = np.empty((2 * X.shape[1], len(X)), np.float32)
    for start in range(0, len(X), _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        table[:, rows] = scaling.standardize(X[rows]).T
    return table


def add_local_models(
    contributions: np.ndarray,
    models: np.ndarray,
    inputs: np.ndarray,
    input_columns: np.ndarray,
    clustered: np.ndarray,
    relevance: np.ndarray,
) -> None:
    """Add the terms of `models` (rows, outputs, terms) to `contributions` (columns, rows, outputs).

    A slope times its input goes to that input's column. The intercept comes from being in this
    cluster, so the `clustered` columns share it in proportion to their relevance.
    """
    for term, column in enumerate(input_columns):
        contributions[column] += models[:, :, 1 + term] * inputs[:, term, None]
    shares = relevance[clustered] + np.finfo(float).tiny
    for column, share in zip(clustered, shares / shares.sum(), strict=True):
        contributions[column] += share * models[:, :, 0]


def through(
    function: Callable[[np.ndarray], np.ndarray], baseline: np.ndarray, contributions: np.ndarray
) -> np.ndarray:
    """Rescale contributions so that they add up to the change in `function`, such as a clip."""
    step = contributions.sum(axis=0)
    step = np.where(np.abs(step) < _LEAST_STEP, _LEAST_STEP, step)
    return contributions * ((function(baseline + step) - function(baseline)) / step)


def in_target_units(
    target: TargetScale, baseline: np.ndarray, contributions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Convert a baseline and contributions from standard scores to the clipped target's units."""
    bounds = target.to_scores(target.bounds)
    clipped = through(lambda scores: scores.clip(*bounds), baseline, contributions)
    return target.to_values(baseline), clipped * target.spread * target.unit
