"""Learning conditional quantiles from a model's out-of-fold errors."""

import itertools

import numpy as np
from scipy import special

from consensio._core.folds import Split
from consensio._core.numerics import first_unless_beaten, typical_error, weighted_quantile
from consensio._core.threads import serial_blas
from consensio._data.validation import group_folds
from consensio._learn.learner import Combined
from consensio._model.quantiles import (
    BLUR,
    LEVELS,
    ErrorScale,
    Predicted,
    PredictionTerms,
    Quantiles,
    Shapes,
    Support,
    error_design,
    in_unit,
    mix_estimates,
)
from consensio._model.scaling import Scaling

#: Intervals learn from at most this many rows.
MAX_ROWS = 6144
_FOLDS = 4
# A tail's slope is taken over this many of the most extreme rows.
_TAIL_ROWS = 8

# A value is an atom if this many rows have it, and this share of them.
_ATOM_ROWS, _ATOM_SHARE = 3, 0.004
# The least or greatest target is taken as a bound if this many rows have that value.
_END_ROWS = 10

_MAX_INPUTS = 12
#: Candidate ridge penalties on the prediction's terms and on the inputs', simplest model first.
_PENALTIES = np.array([[1e9, 1e9], [30, 1e9], [3, 1e9], [10, 100], [3, 10]])
_STEPS = 7
# A response counts as at most this multiple of its fitted mean, which bounds an outlier's pull.
_WINSOR = 3.0

_KNOTS = np.linspace(0, 1, 21)
# A knot's local quantiles are shrunk toward the overall ones, with the weight of this many rows.
_PRIOR_ROWS = 3.0
#: The quantile levels at which the mixtures are scored, for the lower and for the upper half.
_JUDGED = [np.flatnonzero(np.isin(LEVELS.round(3), half)) for half in ([0.05, 0.2], [0.8, 0.95])]
#: Every mixture of the four `Shapes.estimates`, with weights in thirds. The first mixture uses only
#: the overall quantiles of the scaled errors.
_MIXTURES = np.array(
    [np.bincount(c, minlength=4) / 3 for c in itertools.combinations_with_replacement(range(4), 3)]
)


def calibrate(combined: Combined, *, in_ensemble: bool) -> Quantiles | None:
    """Fit a regression's intervals. Those of an ensemble's expert ignore the inputs, for speed."""
    dataset, validation = combined.dataset, combined.validation
    if dataset.classes is not None:
        return None
    by_inputs = not in_ensemble and dataset.table.encoder is not None
    return fit_quantiles(
        combined.judged,
        dataset.y,
        dataset.unit_weights,
        validation.groups,
        dataset.table.scaling(clip=True) if by_inputs else None,
        most_rows=512 if in_ensemble else MAX_ROWS,
        seed=validation.seed(),
    )


@serial_blas
def fit_quantiles(
    held_out: Predicted,
    y: np.ndarray,
    weights: np.ndarray,
    groups: np.ndarray | None,
    scaling: Scaling | None,
    most_rows: int,
    seed: int,
) -> Quantiles | None:
    """Fit quantiles on up to `most_rows` rows with weight and a prediction; None if none exist.

    `scaling` ranks the inputs. Without it they are not used.
    """
    random = np.random.default_rng(seed)
    rows = np.flatnonzero(np.isfinite(held_out.prediction) & (weights > 0))
    if not len(rows):
        return None
    extremes = np.array([y[weights > 0].min(), y[weights > 0].max()])
    rows = random.choice(rows, min(len(rows), most_rows), replace=False)
    held_out = held_out.take(rows)
    # A fold may hold only the lightest rows, and their squared weights must not underflow.
    weights = np.maximum(weights[rows] / weights[rows].mean(), 1e-100)
    groups = np.unique(rows if groups is None else groups[rows], return_inverse=True)[1]
    largest = max(np.abs(extremes).max(), np.abs(held_out.prediction).max())
    unit = float(np.ldexp(1.0, np.frexp(largest)[1] - 1))
    y, (prediction, experts) = y[rows] / unit, in_unit(held_out, unit)
    support, splits = _fit_support(y, groups, extremes / unit), group_folds(groups, _FOLDS, random)

    errors = y - prediction
    typical = max(typical_error(errors, weights), 1e-100)
    terms = _fit_prediction_terms(prediction, experts, typical, random)
    table, input_ranks = (np.empty((0, 1)),) * 2, held_out.inputs[:, :0]
    if scaling is not None:
        table = scaling.knots, scaling.ranks
        input_ranks = scaling.midranks(held_out.inputs)
    scale_model, scale = _cross_fit_scale(
        terms.terms(prediction, experts), input_ranks, np.abs(errors) / typical, weights, splits
    )
    scale, ranks = scale * typical, terms.ranks(prediction)

    estimates = np.empty((4, len(y), len(LEVELS)))
    for train, test in splits:
        shapes = _fit_shapes(y[train], (errors / scale)[train], ranks[train], weights[train])
        estimates[:, test] = shapes.estimates(prediction[test], scale[test], ranks[test])
    mixture = _choose_mixture(estimates, y, weights, support)
    scores = (y[:, None] - mix_estimates(estimates, mixture, support)) / scale[:, None]
    n_independent = _independent_rows(errors, weights, groups)
    shifts = [
        conformal_quantiles(own, weights, n_independent, level)
        for own, level in zip(scores.T, LEVELS, strict=True)
    ]
    return Quantiles(
        len(y),
        unit,
        terms,
        scale_model,
        table[0][scale_model.columns],
        table[1][scale_model.columns],
        _fit_shapes(y, errors / scale, ranks, weights),
        mixture,
        np.array(shifts),
        support,
    )


def _independent_rows(errors: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> float:
    """Kish's effective sample size, divided by the design effect of errors correlated in groups."""
    terms = weights * np.sign(errors - weighted_quantile(errors, 0.5, weights))
    totals = np.bincount(groups, terms)
    design_effect = max(totals @ totals / (terms @ terms or 1.0), 1.0)
    return float(weights.sum() ** 2 / (weights @ weights) / design_effect)


def conformal_quantiles(
    scores: np.ndarray, weights: np.ndarray, n_rows: float, levels: np.ndarray
) -> np.ndarray:
    """The quantiles at `levels` of a new score, given `n_rows` effectively independent scores.

    The k-th smallest stands at k / (n + 1). Beyond the extremes the tails are exponential.
    """
    order = np.argsort(scores)
    scores, weights = scores[order], weights[order]
    midranks = (np.cumsum(weights) - weights / 2) / weights.sum()
    positions = (n_rows * midranks + 0.5) / (n_rows + 1)
    inner = min(_TAIL_ROWS / (n_rows + 1), 0.45)
    starts = np.interp([inner, 1 - inner], positions, scores)
    last = special.logit(max(n_rows, 2) / (max(n_rows, 2) + 1))
    slopes = np.abs(scores[[0, -1]] - starts) / (last + special.logit(inner))
    logits = special.logit(levels)
    tails = slopes[1] * (logits - last).clip(0) - slopes[0] * (-logits - last).clip(0)
    return np.interp(levels, positions, scores) + tails


def _fit_support(y: np.ndarray, groups: np.ndarray, extremes: np.ndarray) -> Support:
    """Find the target's bounds and atoms from a sample `y`. `extremes` is the range of all rows."""
    # Rows of one group, such as duplicates, count once, so they cannot make an atom by themselves.
    values, counts = np.unique(np.unique(y + 1j * groups).real, return_counts=True)
    bounds = np.where([extremes[0] >= 0, extremes[1] <= 0], 0.0, [-np.inf, np.inf])
    at_end = (counts[[0, -1]] >= _END_ROWS) & (values[[0, -1]] == extremes)
    middles = values[:-1] / 2 + values[1:] / 2
    reach = np.array([np.append(values[0], middles), np.append(middles, values[-1])])
    tied = counts >= max(_ATOM_ROWS, _ATOM_SHARE * counts.sum())
    return Support(np.where(at_end, extremes, bounds), values[tied], reach[:, tied])


def _fit_prediction_terms(
    prediction: np.ndarray, experts: np.ndarray | None, typical: float, random: np.random.Generator
) -> PredictionTerms:
    blurred = prediction + BLUR * typical * random.normal(size=len(prediction))
    knots = np.quantile(blurred, np.linspace(0, 1, 41))
    logs = PredictionTerms(typical, knots, np.array([-np.inf, np.inf])).logs(prediction, experts)
    return PredictionTerms(typical, knots, np.array([logs.min(axis=0), logs.max(axis=0)]))


def _cross_fit_scale(
    summary: np.ndarray,
    ranks: np.ndarray,
    errors: np.ndarray,
    weights: np.ndarray,
    splits: list[Split],
) -> tuple[ErrorScale, np.ndarray]:
    """The scale model of least out-of-fold deviance, and each row's out-of-fold scale.

    The absolute `errors` are scaled so that a typical one is 1.
    """
    roots = np.sqrt(errors) + 0.05
    logs = np.empty((len(_PENALTIES), len(roots)))
    for train, test in splits:
        model = _fit_scale(summary[train], ranks[train], roots[train], weights[train], _PENALTIES)
        logs[:, test] = model.logs(summary[test], ranks[np.ix_(test, model.columns)])
    ratios = roots * np.exp(-logs)
    capped = np.minimum(ratios, _WINSOR)
    best = first_unless_beaten(weights * (logs + capped + _WINSOR * np.log(ratios / capped)))
    model = _fit_scale(summary, ranks, roots, weights, _PENALTIES[[best]])
    return model, np.exp(2 * logs[best])


def _fit_scale(
    summary: np.ndarray,
    ranks: np.ndarray,
    roots: np.ndarray,
    weights: np.ndarray,
    penalties: np.ndarray,
) -> ErrorScale:
    shares = weights / weights.sum()
    mean = shares @ roots
    columns, strengths = _screen(ranks, np.minimum(roots / mean, _WINSOR), shares)
    design = error_design(summary, ranks[:, columns])
    by_term = [
        np.zeros((len(penalties), 1)),
        np.repeat(penalties[:, :1], summary.shape[1], axis=1),
        np.repeat(penalties[:, 1:] / strengths, 4, axis=1),
    ]
    ridge, weighted = np.hstack(by_term), design * weights[:, None]
    # A gamma regression's Fisher information is constant, so one inverse serves every scoring step.
    inverses = np.linalg.inv(weighted.T @ design + ridge[:, None] * np.eye(ridge.shape[1]))
    coefficients = np.zeros_like(ridge)
    coefficients[:, 0] = np.log(mean)
    for _ in range(_STEPS):
        ratios = np.minimum(roots * np.exp(-coefficients @ design.T), _WINSOR)
        gradients = (ratios - 1) @ weighted - ridge * coefficients
        coefficients += np.einsum("cij,cj->ci", inverses, gradients)
    return ErrorScale(columns, coefficients)


def _screen(
    ranks: np.ndarray, response: np.ndarray, shares: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The columns most correlated with the response, linearly or as a V, and how strongly."""
    response, squares = shares * (response - shares @ response), np.full(ranks.shape[1], 1e-100)
    for shape in ranks, np.abs(ranks - 0.5):
        variances = shares @ shape**2 - (shares @ shape) ** 2
        squares += (response @ shape) ** 2 / np.maximum(variances, 1e-9)
    columns = np.argsort(-squares, kind="stable")[:_MAX_INPUTS]
    return columns, np.sqrt(squares[columns] / squares.max(initial=0)).clip(1e-3)


def _fit_shapes(
    y: np.ndarray, errors: np.ndarray, ranks: np.ndarray, weights: np.ndarray
) -> Shapes:
    def overall(values: np.ndarray) -> np.ndarray:
        return np.quantile(values, LEVELS, weights=weights, method="inverted_cdf")

    local_errors, local_y = (_local_quantiles(values, ranks, weights) for values in (errors, y))
    return Shapes(overall(errors), local_errors, overall(y), local_y)


def _local_quantiles(values: np.ndarray, ranks: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Quantiles of `values` as (knots, `LEVELS`), under a triangular kernel in the `ranks`."""
    order = np.argsort(values, kind="stable")
    n_rows = weights.sum() ** 2 / (weights @ weights)
    bandwidth = 2 * n_rows ** (-1 / 3)
    kernel = np.maximum(1 - np.abs(ranks[order] - _KNOTS[:, None]) / bandwidth, 0)
    cumulative = np.cumsum((kernel + _PRIOR_ROWS / n_rows) * weights[order], axis=1)
    # Extreme local quantiles are too noisy, so clip the levels. Conformal shifts widen them later.
    least = min(2 / (n_rows * bandwidth), 0.5)
    levels = LEVELS.clip(least, 1 - least)
    return values[order[[np.searchsorted(row, levels * row[-1]) for row in cumulative]]]


def _choose_mixture(
    estimates: np.ndarray, y: np.ndarray, weights: np.ndarray, support: Support
) -> np.ndarray:
    """For each half of the levels, the mixture of least out-of-fold pinball loss."""
    halves = []
    for judged in _JUDGED:
        chosen = estimates[:, :, judged].clip(*support.bounds).transpose(0, 2, 1)
        errors = y - np.tensordot(_MIXTURES, chosen, 1)
        levels = LEVELS[judged, None]
        losses = errors * (levels - (errors < 0)) / np.sqrt(levels * (1 - levels))
        halves.append(_MIXTURES[first_unless_beaten(weights * losses.sum(axis=1))])
    return np.array([np.interp(LEVELS, [0.3, 0.7], pair) for pair in zip(*halves, strict=True)])
