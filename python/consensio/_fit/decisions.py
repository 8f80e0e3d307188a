"""Learning thresholds and prediction sets from the out-of-fold probabilities."""

import numbers
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
from scipy.ndimage import gaussian_filter1d
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.metrics import get_scorer

from consensio._core.delegation import is_scorer
from consensio._core.numerics import unit_weights, weighted_quantile
from consensio._data.dataset import Dataset
from consensio._fit.rows import Judged
from consensio._model.decisions import Costs, Diagnostics, SetBounds, Threshold
from consensio._model.model import Model, TargetLabel

_N_THRESHOLDS, _MAX_SET_BOUNDS = 80, 512
# The curve of scores is smoothed over this share of the thresholds, times n^(-1/3), where n is the
# number of rows in the rarer class.
_SMOOTHING = 0.3
_MIN_BIN_ROWS, _MAX_BINS, _MAX_CONFUSED_CLASSES = 25, 12, 20

#: A function that scores the chosen class numbers: `score(true, chosen, weights)`.
_Score = Callable[[np.ndarray, np.ndarray, np.ndarray], float]


def read_decision(
    given: object, classes: np.ndarray | None, label: TargetLabel | None
) -> np.ndarray | _Score | None:
    """The `decision` parameter, checked: a matrix of costs, or a score to maximise."""
    if given is None or classes is None:
        return None
    if isinstance(given, Mapping):
        return _read_costs(given, classes.tolist())
    if not is_scorer(given):
        raise ValueError(
            f"decision={given!r} is unknown. Give a scorer or its name, such as 'f1' or "
            "'balanced_accuracy', or costs as {(true, predicted): cost}."
        )
    if len(classes) > 2:
        raise ValueError(
            f"A scorer as decision is for two classes, but y has {len(classes)}. Give costs, as "
            "{(true, predicted): cost}."
        )
    # A scorer that is given by name takes 1 for the positive class.
    positive = 1 if label is None else label.positive
    labels = np.array([1 - positive, positive]) if isinstance(given, str) else classes
    scorer, chooser = get_scorer(given), _Chooser(np.sort(labels))

    def score(y: np.ndarray, chosen: np.ndarray, weights: np.ndarray) -> float:
        keywords = {"sample_weight": weights} if np.ptp(weights) > 1e-9 * weights.max() else {}
        return float(scorer(chooser, labels[chosen], labels[y], **keywords))

    try:
        score(np.arange(4) % 2, np.arange(4) // 2, np.ones(4))
    except (AttributeError, TypeError, ValueError) as error:
        raise ValueError(
            f"decision={given!r} cannot score predicted labels ({error}). Use a scorer that a "
            "threshold changes, such as 'f1', or make_scorer(metric, pos_label=...)."
        ) from error
    return score


class _Chooser(ClassifierMixin, BaseEstimator):
    """A dummy classifier to give to a scorer. It returns its input as the predicted labels."""

    def __init__(self, classes: np.ndarray) -> None:
        self.classes = self.classes_ = classes

    def predict(self, labels: np.ndarray) -> np.ndarray:
        return labels


def _read_costs(given: Mapping[object, object], labels: list[object]) -> np.ndarray:
    """The cost matrix, by true and predicted class. A mistake that is not listed costs 1."""
    costs = 1 - np.eye(len(labels))
    for pair, cost in given.items():
        if not (isinstance(pair, tuple) and len(pair) == 2 and all(one in labels for one in pair)):
            raise ValueError(
                f"decision has the key {pair!r}. Each must be a pair (true, predicted) of the "
                f"classes, {labels[:30]}."
            )
        if not (isinstance(cost, numbers.Real) and np.isfinite(float(cost))):
            raise ValueError(f"decision gives {pair!r} the cost {cost!r}. Give a finite number.")
        costs[labels.index(pair[0]), labels.index(pair[1])] = cost
    if len(labels) == 2 and (costs.diagonal() > costs[[0, 1], [1, 0]]).any():
        raise ValueError(
            "decision makes a right answer cost more than a wrong one. Its keys are (true, "
            "predicted), and a gain is a negative cost."
        )
    return costs


def with_decisions(
    model: Model, given: object, judged: list[Judged], main: Judged, dataset: Dataset
) -> Model:
    """Add the decision rule, the bounds of prediction sets and the diagnostics to the model.

    `judged` has the out-of-fold predictions of the ordinary case, and then of each other case.
    `main` is the one that sets the rule and the diagnostics.
    """
    factors = dataset.class_factors
    rule, rows = read_decision(given, model.classes, model.target), _as_they_come(main, factors)
    if isinstance(rule, np.ndarray):
        model = replace(model, decision=_least_cost(rule, factors))
    elif rule is not None:
        model = replace(model, decision=_best_threshold(rule, rows))
    if not len(rows.y):
        return model
    if model.classes is not None:
        bounds = [_fit_set_bounds(_as_they_come(one, factors)) for one in judged]
        model = replace(model, set_bounds=bounds)
    return replace(model, diagnostics=diagnose(model, rows.predictions, rows.y, rows.weights))


def _as_they_come(judged: Judged, class_factors: np.ndarray | None) -> Judged:
    """Keep the rows with a prediction and weight, and undo class weights, which new rows lack."""
    answered = ~np.isnan(judged.predictions.reshape(len(judged.y), -1)).any(axis=1)
    judged = judged.take(np.flatnonzero(answered & (judged.weights > 0)))
    if class_factors is None:
        return judged
    return replace(judged, weights=judged.weights / class_factors[judged.y])


def _least_cost(costs: np.ndarray, class_factors: np.ndarray | None) -> Threshold | Costs:
    costs = costs / (np.abs(costs).max() or 1)
    if class_factors is not None:
        # The probabilities reflect the class weights, so dividing the costs by those undoes them.
        costs = costs / np.where(class_factors > 0, class_factors, 1)[:, None]
    if len(costs) > 2:
        return Costs(costs)
    false_alarm, miss = costs[0, 1] - costs[0, 0], costs[1, 0] - costs[1, 1]
    return Threshold(float(false_alarm / (false_alarm + miss)) if false_alarm + miss else 0.5)


def _best_threshold(score: _Score, rows: Judged) -> Threshold:
    """Maximise the smoothed curve of scores, since the peak of the raw curve is partly noise."""
    if not (n_rarer := np.bincount(rows.y, minlength=2).min()):
        raise ValueError(
            "decision needs out-of-fold probabilities for rows of both classes. Use more rows or "
            "a combiner that gives probabilities, or give costs in place of a scorer."
        )
    chances = rows.predictions[:, 1]
    thresholds = _thresholds(chances, rows.y, rows.weights)
    distinct, places = np.unique(thresholds, return_inverse=True)
    with warnings.catch_warnings(action="ignore", category=UndefinedMetricWarning):
        scores = np.array([score(rows.y, 1 * (chances > one), rows.weights) for one in distinct])
    scores = np.where(np.isfinite(scores), scores, scores[np.isfinite(scores)].min(initial=0))
    width = _SMOOTHING * _N_THRESHOLDS / n_rarer ** (1 / 3)
    smooth = gaussian_filter1d(scores[places], width, mode="nearest")
    # Smoothing shifts a peak that lies beside a sharp drop, as when the classes are separable. So a
    # candidate's unsmoothed score must also be within the curve's noise of the best.
    noise = np.median(np.abs(np.diff(scores[places], 2))) * np.sqrt(width)
    near = scores[places] >= scores.max() - 3 * noise
    best = thresholds[np.where(near, smooth, -np.inf).argmax()]
    return Threshold(float(best + chances[chances > best].min(initial=1)) / 2)


def _thresholds(chances: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Candidate thresholds: quantiles of the probabilities, with both classes weighted equally."""
    balanced = weights / np.bincount(y, weights)[y]
    levels = np.linspace(0, 1, _N_THRESHOLDS + 1)
    found = np.quantile(chances, levels, weights=balanced, method="inverted_cdf")
    # If the classes are separable, the middle threshold is set to separate them exactly.
    first, second = chances[y == 0].max(initial=0), chances[y == 1].min(initial=1)
    found[_N_THRESHOLDS // 2] = first if first < second else found[_N_THRESHOLDS // 2]
    return found


def _fit_set_bounds(rows: Judged) -> SetBounds:
    """Conformal quantiles of the true class's probability, where it is not the likeliest."""
    wrong = np.flatnonzero(rows.predictions.argmax(axis=1) != rows.y)
    chances, weights = (
        rows.predictions[wrong, rows.y[wrong]],
        unit_weights(rows.weights, len(rows.y)),
    )
    order = np.argsort(chances)
    # The finite-sample conformal correction counts the new row as one more possible miss.
    misses = np.cumsum(np.append(weights[wrong[order]], 1)) / (len(weights) + 1)
    kept = np.unique(np.linspace(0, len(wrong), _MAX_SET_BOUNDS).astype(np.intp))
    return SetBounds(np.append(0, misses[kept]), np.r_[0, np.append(chances[order], 1)[kept]])


def diagnose(
    model: Model, predictions: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> Diagnostics:
    """Summarise the calibration and the errors of out-of-fold `predictions`."""
    weights, said, truth = unit_weights(weights, len(y)), predictions, y
    n_classes = 0 if model.classes is None else len(model.classes)
    if n_classes:
        shown = np.full(len(y), model.positive) if n_classes == 2 else predictions.argmax(axis=1)
        said, truth = predictions[np.arange(len(y)), shown], y == shown
    n_bins = int(np.clip(len(y) // _MIN_BIN_ROWS, 1, _MAX_BINS))
    # Ties go in random order, since the rows may be sorted by their target.
    shuffled = np.random.default_rng(0).permutation(len(y))
    bins = np.array_split(shuffled[np.argsort(said[shuffled], kind="stable")], n_bins)
    predicted, observed = (
        np.array([weights[rows] / weights[rows].sum() @ one[rows] for rows in bins])
        for one in (said, truth)
    )
    if not n_classes:
        errors = y / 2 - said / 2
        band = [
            [2 * weighted_quantile(errors[rows], level, weights[rows]) for rows in bins]
            for level in (0.1, 0.9)
        ]
        return Diagnostics(predicted, observed, error_band=np.array(band))
    shares, confusion, trade_off = weights / weights.sum(), None, None
    if n_classes <= _MAX_CONFUSED_CLASSES:
        pairs = y * n_classes + model.choose(predictions)
        confusion = np.bincount(pairs, shares, n_classes**2).reshape(n_classes, n_classes)
    if n_classes == 2:
        thresholds = np.unique(np.append(_thresholds(said, 1 * truth, weights), 0))
        above = [np.bincount(truth, shares * (said > one), 2) for one in thresholds]
        trade_off = np.column_stack([thresholds, above])
    return Diagnostics(predicted, observed, confusion=confusion, trade_off=trade_off)
