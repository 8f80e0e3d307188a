"""Conditional quantiles of the target, from a model's held-out predictions.

The manual's page on intervals gives the method.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from consensio._core import Split, serial_blas
from consensio._intervals._levels import LEVELS, at_levels, conformal_quantiles
from consensio._intervals._scale import ErrorScale, PredictionTerms, cross_fit_scale
from consensio._intervals._shapes import Shapes, choose_mixture, mix
from consensio._intervals._support import Support
from consensio._loss import typical_error, weighted_quantile
from consensio._table import Scaling, to_ranks

_FOLDS = 4


class Predicted(NamedTuple):
    """What is known of some rows."""

    prediction: np.ndarray
    #: (rows, experts), which a single model lacks. Their spread says how sure an ensemble is.
    experts: np.ndarray | None
    #: The encoded columns, of which there may be none.
    inputs: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Predicted":
        experts = None if self.experts is None else self.experts[rows]
        return Predicted(self.prediction[rows], experts, self.inputs[rows])


@dataclass(frozen=True, eq=False)
class Quantiles:
    #: The held-out rows that it learned from.
    n_rows: int
    #: A power of two that divides predictions and targets, so that any magnitude is safe.
    unit: float
    prediction_terms: PredictionTerms
    scale: ErrorScale
    #: The `rank_table` of the inputs that `scale` reads.
    input_knots: np.ndarray
    input_ranks: np.ndarray
    shapes: Shapes
    #: (4, levels): the weights of the shapes' estimates.
    mixture: np.ndarray
    #: For each level, the multiple of the scale that calibration adds.
    shifts: np.ndarray
    support: Support

    def at(self, levels: np.ndarray, rows: Predicted) -> np.ndarray:
        """Of shape (rows, levels)."""
        prediction, experts = _in_unit(rows, self.unit)
        ranks = rows.inputs[:, self.scale.columns]
        if ranks.size:
            ranks = to_ranks(ranks, (self.input_knots, self.input_ranks))
        terms = self.prediction_terms
        scale = terms.typical * np.exp(
            2 * self.scale.logs(terms.terms(prediction, experts), ranks)[0]
        )
        estimates = self.shapes.estimates(prediction, scale, terms.ranks(prediction))
        grid = mix(estimates, self.mixture, self.support) + scale[:, None] * self.shifts
        # Sorting a quantile function never raises its error (Chernozhukov et al. 2010).
        with np.errstate(over="ignore"):
            return self.support.snap(at_levels(np.sort(grid, axis=1), levels)) * self.unit


def _in_unit(rows: Predicted, unit: float) -> tuple[np.ndarray, np.ndarray | None]:
    def scaled(values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return (values / unit).clip(-1e300, 1e300)

    return scaled(rows.prediction), None if rows.experts is None else scaled(rows.experts)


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
    """Learns from `most_rows` of the rows that have weight and a prediction; None if none have.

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
    y, (prediction, experts) = y[rows] / unit, _in_unit(held_out, unit)
    support, splits = Support.fit(y, groups, extremes / unit), _splits(groups, random)

    errors = y - prediction
    typical = max(typical_error(errors, weights), 1e-100)
    terms = PredictionTerms.fit(prediction, experts, typical, random)
    table, input_ranks = (np.empty((0, 1)),) * 2, held_out.inputs[:, :0]
    if scaling is not None:
        table = scaling.knots, scaling.ranks
        input_ranks = scaling.midranks(held_out.inputs)
    scale_model, scale = cross_fit_scale(
        terms.terms(prediction, experts), input_ranks, np.abs(errors) / typical, weights, splits
    )
    scale, ranks = scale * typical, terms.ranks(prediction)

    estimates = np.empty((4, len(y), len(LEVELS)))
    for train, test in splits:
        shapes = Shapes.fit(y[train], (errors / scale)[train], ranks[train], weights[train])
        estimates[:, test] = shapes.estimates(prediction[test], scale[test], ranks[test])
    mixture = choose_mixture(estimates, y, weights, support)
    scores = (y[:, None] - mix(estimates, mixture, support)) / scale[:, None]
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
        Shapes.fit(y, errors / scale, ranks, weights),
        mixture,
        np.array(shifts),
        support,
    )


def _splits(groups: np.ndarray, random: np.random.Generator) -> list[Split]:
    """Folds of whole groups. A single group, or a single row, is fitted and judged whole."""
    folds = random.permutation(groups.max() + 1)[groups] % _FOLDS
    tests = [folds == fold for fold in np.unique(folds)]
    return [(np.flatnonzero(~test | test.all()), np.flatnonzero(test)) for test in tests]


def _independent_rows(errors: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> float:
    """Kish's effective sample size, over the design effect of errors that agree within groups."""
    terms = weights * np.sign(errors - weighted_quantile(errors, 0.5, weights))
    totals = np.bincount(groups, terms)
    design_effect = max(totals @ totals / (terms @ terms or 1.0), 1.0)
    return float(weights.sum() ** 2 / (weights @ weights) / design_effect)
