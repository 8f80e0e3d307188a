"""A weighted mean whose weights are chosen for the user's own metric."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize, special
from sklearn.metrics import get_scorer

from consensio._core.delegation import AsClassifier, AsRegressor, is_scorer, labels_for
from consensio._core.estimator import estimator
from consensio._core.folds import make_folds
from consensio._core.numerics import subsample
from consensio._model.stacks import Stack
from consensio.combiners.base import Sample, WeightedCombiner
from consensio.combiners.linear import least_squares

# The search's budget is trials times rows, but it always allows at least `_MIN_TRIALS` trials.
_SEARCHED_ROWS, _MIN_TRIALS = 6 * 10**7, 400
_FOLDS, _MAX_CROSS_FITTED_ROWS = 3, 10_000
_STEPS = np.repeat(0.5 ** np.arange(1, 8), 3)

#: A blend's score. Higher is better.
Score = Callable[[np.ndarray], float]

# An expert whose errors are this many times the best one's gets no weight.
_HOPELESS = 1e6
_N_PAIRS = 300_000


@estimator("combiners.Blend")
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
    held_out_score_ : float
        The score to expect on new rows: the out-of-fold score of up to 10,000 rows, each blended by
        weights that were chosen without its fold or its group. Higher is better. NaN if the rows
        are too few.

    Examples
    --------
    >>> from consensio.combiners import Blend
    >>> predictions = [[0, 4, 9], [4, 0, 9], [4, 4, 0], [8, 4, 9]]
    >>> Blend(scoring="neg_mean_absolute_error").fit(predictions, [1, 3, 4, 7]).weights_.round(2)
    array([0.75, 0.25, 0.  ])
    """

    _is_weighted_mean = True

    scoring: str | Callable[..., float] | None = None
    task: str = "auto"

    def _fit(self, sample: Sample) -> None:
        live = np.flatnonzero(sample.weights)
        self.weights_ = self._best_weights(sample, live, _SEARCHED_ROWS)
        self.held_out_score_ = self._cross_fitted_score(sample, live)

    def _best_weights(self, sample: Sample, rows: np.ndarray, searched_rows: int) -> np.ndarray:
        chosen = slice(None) if len(rows) == len(sample.y) else rows
        data = sample.predictions[chosen], sample.y[chosen], sample.weights[chosen]
        metric = known_metric(self.scoring, *data)
        exact = metric is not None
        metric = metric or usual_metric(*data)
        experts = metric.experts if exact else data[0].swapaxes(0, 1)
        score = metric.score if exact else self._scorer(*data[1:])
        alone = np.array([score(expert) for expert in experts])
        if np.isnan(alone).all():
            raise ValueError(f"scoring={self.scoring!r} gives NaN for every expert. Use another.")
        order = np.argsort(-alone, kind="stable")
        starts = np.eye(len(experts))[order[0]], metric.solve()
        weights = max(starts, key=lambda weights: score(np.tensordot(weights, experts, 1)))
        return weights if exact else _search(weights, experts, score, order, searched_rows)

    def _cross_fitted_score(self, sample: Sample, live: np.ndarray) -> float:
        """The out-of-fold score, or NaN if a fold is too small or lacks a class."""
        rows = live[subsample(len(live), _MAX_CROSS_FITTED_ROWS, np.random.default_rng(0))]
        y, weights, predictions = sample.y[rows], sample.weights[rows], sample.predictions[rows]
        groups, blends = (
            None if sample.groups is None else sample.groups[rows],
            np.empty_like(predictions[:, 0]),
        )
        options: Any = {"stratify": sample.n_classes > 0, "random": np.random.RandomState(0)}
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                for train, test in make_folds(
                    _FOLDS, None, y, weights=None, groups=groups, **options
                ):
                    found = self._best_weights(sample, rows[train], 0)
                    blends[test] = np.tensordot(found, predictions[test], (0, 1))
                return self._scorer(y, weights)(blends)
        except ValueError:
            return np.nan

    def _scorer(self, y: np.ndarray, weights: np.ndarray) -> Score:
        classes = getattr(self, "classes_", None)
        usual = "neg_mean_squared_error" if classes is None else "neg_log_loss"
        scoring = usual if self.scoring is None else self.scoring
        if not is_scorer(scoring):
            raise ValueError(f"scoring must be a scorer or its name, not {self.scoring!r}.")
        scorer, estimator = get_scorer(scoring), AsRegressor()
        if classes is not None:
            classes = labels_for(scoring, classes)
            estimator, y = AsClassifier(classes), classes[y]
        keywords = {"sample_weight": weights} if np.ptp(weights) else {}

        def score(blend: np.ndarray) -> float:
            try:
                return float(scorer(estimator, blend, y, **keywords))
            except (AttributeError, TypeError, ValueError) as error:
                target = "numbers" if classes is None else f"{len(classes)} classes"
                raise ValueError(
                    f"scoring={scoring!r} cannot score a blend for {target} ({error}). Choose a "
                    "scorer for that, such as make_scorer(metric), or give the right `task`."
                ) from error

        return score

    def _combination(self) -> Stack:
        return Stack(self.weights_)


def _search(
    weights: np.ndarray, experts: np.ndarray, score: Score, order: np.ndarray, searched_rows: int
) -> np.ndarray:
    """Pattern search on the simplex, toward and away from each expert, with ever shorter steps."""
    blend = np.tensordot(weights, experts, 1)
    best, trials = score(blend), max(searched_rows // len(blend), _MIN_TRIALS)
    # With few trials, only the best experts are tried, so that the short steps get trials too.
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


class _Metric(ABC):
    """A metric with its own solver, on (rows, experts[, classes]) predictions of weighted rows."""

    #: (experts, values): what the metric needs of each expert. A blend is their weighted mean.
    experts: np.ndarray

    def __init__(self, predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> None:
        self._y, self._shares = y, weights / weights.sum()
        self.experts = np.ascontiguousarray(self._reduce(predictions).T)

    @abstractmethod
    def _reduce(self, predictions: np.ndarray) -> np.ndarray:
        """The values that the metric needs, as (values, experts). `experts` is their transpose."""

    @abstractmethod
    def score(self, blend: np.ndarray) -> float: ...

    @abstractmethod
    def solve(self) -> np.ndarray:
        """The experts' weights that optimise the metric."""


def _minimize(
    objective: Callable[[np.ndarray], tuple[float, np.ndarray]],
    experts: np.ndarray,
    start: np.ndarray,
) -> np.ndarray:
    """L-BFGS over weights v / Σv with v ≥ 0. `objective` gives a blend's loss and gradient."""

    def of_weights(raw: np.ndarray) -> tuple[float, np.ndarray]:
        total = raw.sum() or 1.0
        loss, gradient = objective(raw / total @ experts)
        slopes = experts @ gradient
        return loss, (slopes - raw / total @ slopes) / total

    bounds, options = [(0, None)] * len(start), {"maxfun": 80, "ftol": 1e-10, "gtol": 1e-8}
    raw = optimize.minimize(of_weights, start, jac=True, bounds=bounds, options=options).x
    return raw / raw.sum() if raw.any() else start


class _MeanSquare(_Metric):
    """The mean squared error, which for classes is the Brier score."""

    def _reduce(self, predictions: np.ndarray) -> np.ndarray:
        """The errors, divided by the smallest of the experts' maximum absolute errors."""
        if predictions.ndim == 2:
            errors = predictions / 2 - self._y[:, None] / 2
        else:
            errors = predictions - np.eye(predictions.shape[2])[self._y][:, None]
            errors = errors[:, :, int(predictions.shape[2] == 2) :].transpose(0, 2, 1)
            self._shares = np.repeat(self._shares, errors.shape[1])
            errors = errors.reshape(len(self._shares), -1)
        sizes = np.abs(errors).max(axis=0)
        unit = sizes[sizes > 0].min(initial=np.inf)
        self._usable = sizes / _HOPELESS <= unit
        return np.where(self._usable, errors / np.where(self._usable, unit, np.inf), _HOPELESS)

    def score(self, blend: np.ndarray) -> float:
        return -float(self._shares @ blend**2)

    def solve(self) -> np.ndarray:
        # Non-negative least squares can impose the sum of 1: with E the errors, the v ≥ 0 that
        # minimises ‖Ev‖² + (1 - Σv)² is proportional to the best convex weights.
        design = np.vstack([self.experts[self._usable].T, np.ones(self._usable.sum())])
        target, weights = np.append(np.zeros_like(self._shares), 1), np.zeros(len(self.experts))
        weights[self._usable] = least_squares(
            design, target, np.append(self._shares, 1), positive=True
        )
        return weights / weights.sum()


class _MeanAbsolute(_MeanSquare):
    def score(self, blend: np.ndarray) -> float:
        return -float(self._shares @ np.abs(blend))

    def solve(self) -> np.ndarray:
        """Minimise √(error² + δ²), a smooth |error|, with δ a twentieth of the mean |error|."""
        weights = super().solve()
        if typical := -self.score(weights @ self.experts):

            def objective(errors: np.ndarray) -> tuple[float, np.ndarray]:
                sizes = np.sqrt(errors**2 + (typical / 20) ** 2)
                return self._shares @ sizes / typical, self._shares * errors / sizes / typical

            usable = self._usable
            weights[usable] = _minimize(objective, self.experts[usable], weights[usable])
        return weights


class _MeanLog(_Metric):
    def _reduce(self, predictions: np.ndarray) -> np.ndarray:
        return predictions[np.arange(len(self._y)), :, self._y]

    def score(self, blend: np.ndarray) -> float:
        return float(self._shares @ np.log(np.maximum(blend, np.finfo(float).eps)))

    def solve(self) -> np.ndarray:
        def objective(blend: np.ndarray) -> tuple[float, np.ndarray]:
            return -self._shares @ np.log(blend + 1e-12), -self._shares / (blend + 1e-12)

        return _minimize(objective, self.experts, np.full(len(self.experts), 1 / len(self.experts)))


class _AreaUnderCurve(_Metric):
    def _reduce(self, predictions: np.ndarray) -> np.ndarray:
        return predictions[:, :, 1]

    def score(self, blend: np.ndarray) -> float:
        """A multiple of the AUC: the weight of the concordant pairs, plus half that of the ties."""
        ranks = np.unique(blend, return_inverse=True)[1]
        negative, positive = (np.bincount(ranks, self._shares * (self._y == k)) for k in (0, 1))
        return float(positive @ (np.cumsum(negative) - negative / 2))

    def solve(self) -> np.ndarray:
        """Minimise a sigmoid of the score difference in random positive-negative pairs of rows."""
        random, n_rows = np.random.default_rng(0), len(self._y)
        masses = (self._shares * (self._y == k) for k in (0, 1))
        low, high = (
            random.choice(n_rows, min(_N_PAIRS, 50 * n_rows), p=m / m.sum()) for m in masses
        )

        def objective(blend: np.ndarray) -> tuple[float, np.ndarray]:
            # Differences are divided by the blend's spread, since the AUC ignores its scale.
            centered = blend - self._shares @ blend
            spread = np.sqrt(self._shares @ centered**2) + 1e-12
            gaps = (blend[low] - blend[high]) / (0.15 * spread)
            wrong = special.expit(gaps)
            slopes = wrong * (1 - wrong) / len(gaps)
            direct = np.bincount(low, slopes, n_rows) - np.bincount(high, slopes, n_rows)
            through_spread = slopes @ gaps * self._shares * centered / spread**2
            return wrong.mean(), direct / (0.15 * spread) - through_spread

        return _minimize(objective, self.experts, np.full(len(self.experts), 1 / len(self.experts)))


_OF_VALUES = {
    "neg_mean_squared_error": _MeanSquare,
    "neg_root_mean_squared_error": _MeanSquare,
    "r2": _MeanSquare,
    "neg_mean_absolute_error": _MeanAbsolute,
}
_OF_CLASSES = {"neg_log_loss": _MeanLog, "neg_brier_score": _MeanSquare}


def usual_metric(predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> _Metric:
    return (_MeanSquare if predictions.ndim == 2 else _MeanLog)(predictions, y, weights)


def known_metric(
    scoring: object, predictions: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> _Metric | None:
    """The metric that `scoring` names, if it has a solver."""
    if scoring is None:
        return usual_metric(predictions, y, weights)
    kinds: dict[str, type[_Metric]] = dict(_OF_VALUES if predictions.ndim == 2 else _OF_CLASSES)
    if predictions.shape[2:] == (2,) and np.ptp(y):
        kinds["roc_auc"] = _AreaUnderCurve
    return (
        kinds[scoring](predictions, y, weights)
        if isinstance(scoring, str) and scoring in kinds
        else None
    )
