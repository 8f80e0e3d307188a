"""Converters for the intervals of the ordinary model and of a forecast."""

import numpy as np
from scipy import special

from consensio._model.quantiles import BLUR, LARGEST_LOG, LEVELS, Quantiles, Support
from consensio._onnx.graph import NoConverterError, Value, join
from consensio._onnx.table import interpolate


def quantiles(
    part: object, levels: np.ndarray, prediction: Value, experts: Value | None, inputs: Value
) -> Value:
    """Add the nodes that compute the quantiles as `Quantiles.at` does, as (rows, levels)."""
    if not isinstance(part, Quantiles):
        raise NoConverterError("These intervals are of an earlier release. Fit the model again.")
    terms, shapes, prediction = part.prediction_terms, part.shapes, prediction / part.unit
    ranks = interpolate(prediction, [terms.knots], [np.linspace(0, 1, len(terms.knots))])
    distance = prediction.zeros(1)
    if experts is not None:
        distance = abs(experts / part.unit - prediction).indexed("ReduceMean", [1])
    logs = (join([abs(prediction), distance]) + BLUR * terms.typical).log().clip(*terms.bounds)
    design = [_ramps(ranks, 6), logs - terms.bounds[0]]
    if len(columns := part.scale.columns):
        design.append(
            _ramps(interpolate(inputs.take(columns, 1), part.input_knots, part.input_ranks), 4)
        )
    coefficients = part.scale.coefficients[0]
    logs = (join(design) @ coefficients[1:, None] + coefficients[0]).clip(-LARGEST_LOG, LARGEST_LOG)
    scale = (logs * 2).exp() * terms.typical

    estimates = [
        prediction + scale * shapes.errors,
        prediction + scale * _at_ranks(shapes.local_errors, ranks),
        prediction.like(shapes.targets),
        _at_ranks(shapes.local_targets, ranks),
    ]
    grid = scale * part.shifts
    for estimate, weights in zip(estimates, part.mixture, strict=True):
        grid += estimate.clip(*part.support.bounds) * weights
    grid = grid.top(len(LEVELS), largest=False)[0]
    return _snap(part.support, _at_levels(grid, levels)) * part.unit


def _ramps(ranks: Value, count: int) -> Value:
    return ((ranks * count).expand_dims(2) - np.arange(count)).clip(0, 1).op("Flatten")


def _at_ranks(table: np.ndarray, ranks: Value) -> Value:
    """Interpolate linearly in the table's rows, as a product with hat functions."""
    return (1 - abs(ranks * (len(table) - 1) - np.arange(len(table)))).at_least(0) @ table


def _at_levels(grid: Value, levels: np.ndarray) -> Value:
    known, wanted = special.logit(LEVELS), special.logit(levels)
    below = (np.searchsorted(known, wanted, side="right") - 1).clip(0, len(known) - 2)
    low, high = grid.take(below, 1), grid.take(below + 1, 1)
    return low + (wanted - known[below]) / np.diff(known)[below] * (high - low)


def _snap(support: Support, found: Value) -> Value:
    found = found.clip(*support.bounds)
    if not len(support.atoms):
        return found
    nearest = ((found.expand_dims(2) >= support.reach[0]).count(2) - 1).at_least(0)
    near = (found >= nearest.rows_of(support.reach[0])) & (
        found <= nearest.rows_of(support.reach[1])
    )
    return near.where(nearest.rows_of(support.atoms), found)
