"""A weighted mean whose weights are chosen for the user's own metric."""

from collections.abc import Callable

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer

from consensio._core import Table
from consensio.combiners._base import Sample, WeightedCombiner
from consensio.combiners._blend._metrics import Score, known_metric, usual_metric

# The search scores this many rows in all, but never stops before it has tried so many blends.
_SEARCHED_ROWS, _FEWEST_TRIALS = 6 * 10**7, 400
_STEPS = np.repeat(0.5 ** np.arange(1, 8), 3)


class Blend(WeightedCombiner):
    """A weighted mean of the experts, with the weights that do best on a metric of your choice.

    The weights are non-negative and sum to 1. On the rows given to `fit`, the blend is never worse
    than the best single expert.

    Parameters
    ----------
    scoring : str or callable, optional
        A scikit-learn scorer, or its name. By default, squared error or log loss. Those two, the
        absolute error, the Brier score and two classes' AUC have solvers of their own when named.
        For any other, a search moves weight to and from one expert at a time.
    task : {"auto", "regression", "classification"}, default="auto"
        "auto" goes by the number of axes of the predictions.

    Attributes
    ----------
    weights_ : ndarray of shape (experts,)

    Examples
    --------
    >>> from consensio.combiners import Blend
    >>> predictions = [[0, 4, 9], [4, 0, 9], [4, 4, 0], [8, 4, 9]]
    >>> Blend(scoring="neg_mean_absolute_error").fit(predictions, [1, 3, 4, 7]).weights_.round(2)
    array([0.75, 0.25, 0.  ])
    """

    def __init__(
        self, *, scoring: str | Callable[..., float] | None = None, task: str = "auto"
    ) -> None:
        self.scoring = scoring
        self.task = task

    def _fit(self, sample: Sample) -> None:
        live = slice(None) if sample.weights.all() else sample.weights > 0
        rows = sample.predictions[live], sample.y[live], sample.weights[live]
        metric = known_metric(self.scoring, *rows)
        exact = metric is not None
        metric = metric or usual_metric(*rows)
        experts = metric.experts if exact else rows[0].swapaxes(0, 1)
        score = metric.score if exact else self._scorer(*rows[1:])
        alone = np.array([score(expert) for expert in experts])
        if np.isnan(alone).all():
            raise ValueError(f"scoring={self.scoring!r} gives NaN for every expert. Use another.")
        order = np.argsort(-alone, kind="stable")
        starts = np.eye(len(experts))[order[0]], metric.solve()
        weights = max(starts, key=lambda weights: score(np.tensordot(weights, experts, 1)))
        self.weights_ = weights if exact else _search(weights, experts, score, order)

    def _scorer(self, y: np.ndarray, weights: np.ndarray) -> Score:
        if not (isinstance(self.scoring, str) or callable(self.scoring)):
            raise ValueError(f"scoring must be a scorer or its name, not {self.scoring!r}.")
        scorer, estimator = get_scorer(self.scoring), _Values()
        if hasattr(self, "classes_"):
            estimator, y = _Probabilities(self.classes_), self.classes_[y]
        keywords = {"sample_weight": weights} if np.ptp(weights) else {}
        return lambda blend: float(scorer(estimator, blend, y, **keywords))

    def _predict(self, predictions: np.ndarray, inputs: Table) -> np.ndarray:
        return self._weighted_sum(predictions)


class _Values(RegressorMixin, BaseEstimator):
    """What a scorer asks for predictions. Its input is the blend itself."""

    def predict(self, blend: np.ndarray) -> np.ndarray:
        return blend


class _Probabilities(ClassifierMixin, BaseEstimator):
    def __init__(self, classes: np.ndarray) -> None:
        self.classes = self.classes_ = classes

    def predict_proba(self, blend: np.ndarray) -> np.ndarray:
        return blend.clip(0, 1)

    def predict(self, blend: np.ndarray) -> np.ndarray:
        return self.classes_[blend.argmax(axis=1)]


def _search(
    weights: np.ndarray, experts: np.ndarray, score: Score, order: np.ndarray
) -> np.ndarray:
    """Pattern search on the simplex, toward and away from each expert, with ever shorter steps."""
    blend = np.tensordot(weights, experts, 1)
    best, trials = score(blend), max(_SEARCHED_ROWS // len(blend), _FEWEST_TRIALS)
    # With few trials, long steps would use them all: each length gets its share.
    order, settled = order[: max(trials // 12, 1)], np.inf
    for step in _STEPS:
        if step >= settled or trials <= 0:
            continue
        before = best
        for expert in order:
            own = weights[expert]
            away = [-min(step, own / (1 - own))] if 0 < own < 1 else []
            for share in (step, *away):
                trial, trials = (1 - share) * blend + share * experts[expert], trials - 1
                if (found := score(trial)) > best:
                    best, blend, weights = found, trial, (1 - share) * weights
                    weights[expert] += share
                    break
        settled = step if best == before else settled
    weights[weights < 1e-12] = 0
    return weights / weights.sum()
