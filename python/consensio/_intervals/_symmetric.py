"""Prediction intervals whose width follows the held-out errors of similar rows."""

import warnings
from typing import Any

import numpy as np

from consensio._core import as_native, check_number, draw_seed, serial_blas
from consensio._smoothing import (
    GAUSSIAN,
    Pairs,
    fit_rank_axes,
    place,
    place_ranks,
    standard_axes,
    subsample,
    terms_over,
)

Intervals = dict[str, Any]

# This runs in every regressor's fit, so its time and its state are bounded.
_MOST_REFERENCE = 2048
_MOST_TUNING = 1024
_MOST_CALIBRATION = 6144
_MOST_INPUTS = 12

#: Bandwidths of the prediction and of the inputs, in an order that lets some be squares.
_BANDWIDTHS = np.array([[3.0, 0], [12, 0], [3, 4], [12, 4], [3, 12], [12, 12]])
_SHRINKAGES = (3.0, 30.0)
_TUNING_COVERAGE = 0.9


@serial_blas
def fit_intervals(
    held_out_prediction: np.ndarray,
    y: np.ndarray,
    *,
    experts: np.ndarray | None = None,
    inputs: np.ndarray | None = None,
    sample_weight: np.ndarray | None = None,
    groups: np.ndarray | None = None,
    random_state: Any,
) -> Intervals:
    """Plain state for `interval_half_width`. Rows with a NaN prediction or no weight are skipped.

    `experts` (rows, experts) and `inputs` are finite matrices, and `groups` are numbers.
    """
    random = np.random.default_rng(draw_seed(random_state))
    weights = np.ones(len(y)) if sample_weight is None else sample_weight
    usable = np.flatnonzero(np.isfinite(held_out_prediction) & (weights > 0))
    if not len(usable):
        return {}
    # Shuffled, so that any leading rows are a fair sample.
    rows = random.permutation(usable[subsample(len(usable), _MOST_CALIBRATION, random)])
    prediction, weights = held_out_prediction[rows], weights[rows] / weights[rows].mean()
    errors = np.abs(y[rows] - prediction)
    unit = float(weights / len(rows) @ errors)
    errors /= unit or 1.0
    experts, inputs = (None if table is None else table[rows] for table in (experts, inputs))
    state: Intervals = {"unit": unit, "uses_experts": experts is not None and experts.shape[1] > 1}
    state["least_spread"] = 1e-6 * unit + np.finfo(float).tiny
    state["summary_axes"] = standard_axes(_summary(state, prediction, experts), weights)
    near = slice(_MOST_REFERENCE)
    if inputs is not None:
        targets = [prediction[near], errors[near]]
        state["input_axes"] = fit_rank_axes(inputs[near], targets, weights[near], _MOST_INPUTS)
    blocks = _blocks(state, prediction, experts, inputs)
    points = np.hstack(blocks)
    state["terms"], state["points"] = terms_over(blocks, "sqeuclidean"), points[near].copy()
    state["payload"] = np.column_stack([weights, weights * errors])[near].copy()
    own = (rows if groups is None else groups[rows]).astype(float)
    bandwidths = _BANDWIDTHS if inputs is not None else _BANDWIDTHS[:2, :1].copy()
    pairs = _pairs(state, points, bandwidths, (own, own[near]))
    state["bandwidths"], state["shrinkage"] = _tune(pairs, errors, weights)
    scores = errors / _scales(pairs.at(state["bandwidths"]).sums()[:, 0], state["shrinkage"])
    state["scores"], state["counts"] = _ranked(scores, weights)
    return state


def interval_half_width(
    state: Intervals,
    prediction: np.ndarray,
    coverage: float,
    *,
    experts: np.ndarray | None = None,
    inputs: np.ndarray | None = None,
) -> np.ndarray:
    """Half the width of each row's interval. Pass the tables that `fit_intervals` was given."""
    if check_number("coverage", coverage, 0, 1, above=True) == 1:
        raise ValueError("coverage must be below 1. For a 90% interval, pass 0.9.")
    if not state:
        raise ValueError("No row was held out in fit, so there are no errors to size intervals by.")
    n_rows = len(state["scores"])
    if coverage * (n_rows + 1) > n_rows + 1e-9:
        warnings.warn(
            f"{n_rows} held-out rows support a coverage of at most {n_rows / (n_rows + 1):.4g}, so "
            f"these intervals may cover less than {coverage:g}. Fit on more rows, or ask for less.",
            stacklevel=3,
        )
    points = np.hstack(_blocks(state, prediction, experts, inputs))
    scales = _scales(_pairs(state, points, state["bandwidths"]).sums()[:, 0], state["shrinkage"])
    return state["unit"] * _quantile(state["scores"], state["counts"], coverage) * scales


def _summary(state: Intervals, prediction: np.ndarray, experts: Any) -> np.ndarray:
    """The prediction, and the logarithm of how far the experts spread."""
    if not state["uses_experts"]:
        return prediction[:, None]
    answers = as_native(experts)
    mean = (answers / answers.shape[1]).sum(axis=1)
    spread = np.hypot.reduce(answers - mean[:, None], axis=1) / np.sqrt(answers.shape[1])
    return np.column_stack([prediction, np.log(spread + state["least_spread"])])


def _blocks(
    state: Intervals, prediction: np.ndarray, experts: Any, inputs: Any
) -> list[np.ndarray]:
    blocks = [place(state["summary_axes"], _summary(state, prediction, experts))]
    if "input_axes" in state:
        blocks.append(place_ranks(state["input_axes"], inputs))
    return blocks


def _pairs(state: Intervals, queries: np.ndarray, bandwidths: Any, groups: Any = None) -> Pairs:
    points, payload, terms = state["points"], state["payload"], state["terms"]
    return Pairs(queries, points, payload, terms, GAUSSIAN, bandwidths, groups)


def _scales(sums: np.ndarray, shrinkage: float) -> np.ndarray:
    """The neighbours' mean error, drawn toward the overall mean, which is 1."""
    return (sums[:, 1] + shrinkage) / (sums[:, 0] + shrinkage)


def _ranked(scores: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rising scores, and the weighted count of rows up to each."""
    order = np.argsort(scores, kind="stable")
    return scores[order], np.cumsum(weights[order] / weights.mean())


def _quantile(scores: np.ndarray, counts: np.ndarray, coverage: float) -> float:
    position = np.searchsorted(counts, coverage * (len(scores) + 1) - 1e-6)
    return float(scores[min(int(position), len(scores) - 1)])


def _tune(pairs: Pairs, errors: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, float]:
    """The bandwidths and shrinkage of least leave-one-out interval score."""
    rows = np.arange(min(len(errors), _MOST_TUNING))
    sums, errors, weights = pairs.of_queries(rows).sums(), errors[rows], weights[rows]

    def interval_score(choice: tuple[int, float]) -> float:
        scales = _scales(sums[:, choice[0]], choice[1])
        half_widths = scales * _quantile(*_ranked(errors / scales, weights), _TUNING_COVERAGE)
        misses = np.maximum(errors - half_widths, 0)
        return float(weights @ (half_widths + misses / (1 - _TUNING_COVERAGE)))

    choices = [(index, value) for index in range(len(pairs.bandwidths)) for value in _SHRINKAGES]
    index, shrinkage = min(choices, key=interval_score)
    return pairs.bandwidths[[index]], shrinkage
