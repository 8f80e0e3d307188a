"""Standardised inputs and targets, on which the penalties of the built-in models are set."""

from typing import Any

import numpy as np

from consensio._table._ranks import rank_table, to_ranks
from consensio._table._relevance import relevance

#: Plain saved state: arrays by name.
Scaling = dict[str, Any]

#: Whatever only needs an estimate (quantiles, clusterings, a combiner) looks at this many rows.
SAMPLE_ROWS = 20_000
_TAIL = 0.005
# The largest feature, with clipping and without. A row of negligible weight can lie any number of
# standard deviations away, and scores must stay finite in single precision.
_FARTHEST = {True: 1e3, False: 1e15}


def sample_rows(n_rows: int) -> np.ndarray:
    """Every row, or a sorted draw of `SAMPLE_ROWS` of them."""
    if n_rows <= SAMPLE_ROWS:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(0).choice(n_rows, SAMPLE_ROWS, replace=False))


def unit_weights(weights: np.ndarray | None, n_rows: int) -> np.ndarray:
    """Weights with a mean of 1, so that a penalty means the same whatever their unit."""
    if weights is None:
        return np.ones(n_rows)
    # A positive weight must not underflow to none.
    return np.maximum(weights / weights.mean(), np.finfo(float).tiny * (weights > 0))


def _units(values: np.ndarray) -> np.ndarray:
    """A power of two near each column's size: dividing by it is exact, and keeps squares finite."""
    return np.ldexp(1.0, np.frexp(np.abs(values).max(axis=0))[1] - 1)


def _center_and_spread(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    shares = weights / weights.sum()
    # Measured from a row, a constant column centres to exactly zero.
    anchor = values[shares.argmax()]
    center = anchor + np.einsum("n,n...->...", shares, values - anchor)
    return center, np.sqrt(np.einsum("n,n...->...", shares, (values - center) ** 2))


def describe(
    X: np.ndarray, y: np.ndarray, n_classes: int, weights: np.ndarray, *, clip: bool
) -> tuple[Scaling, np.ndarray]:
    """The scaling of the columns, and their relevance to `y`: numbers or class indices."""
    scaling = _fit_inputs(X, weights, clip=clip)
    targets = output_targets(y, n_classes) if n_classes else y
    return scaling, relevance(midranks(X, scaling), targets, weights)


def _fit_inputs(X: np.ndarray, weights: np.ndarray, *, clip: bool) -> Scaling:
    """What `standardize` needs. With `clip`, values are winsorised."""
    knots, ranks = rank_table(X, weights if np.ptp(weights) else None)
    least, most = knots[:, 0], knots[:, -1]
    binary = ((knots == least[:, None]) | (knots == most[:, None])).all(axis=1)
    low = np.where(ranks >= _TAIL, knots, most[:, None]).min(axis=1)
    high = np.where(ranks <= 1 - _TAIL, knots, least[:, None]).max(axis=1)
    # A column that varies only in its tails keeps them.
    bounds = np.where(low < high, [low, high], [least, most])
    scaling = {"knots": knots, "ranks": ranks, "binary": binary, "clip": bool(clip)}
    scaling["bounds"] = bounds if clip else np.array([[-np.inf], [np.inf]])
    scaling["units"] = _units(X.clip(*scaling["bounds"]))
    raw = _ranks_and_values(X, scaling)
    center, spread = _center_and_spread(raw, weights)
    # A rare indicator would be huge at unit variance, and so escape the penalty.
    spread = np.where(np.tile(binary, 2), np.ptp(raw, axis=0) / 2, spread)
    gain = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
    return scaling | {"center": center, "gain": gain}


def _ranks_and_values(X: np.ndarray, scaling: Scaling) -> np.ndarray:
    with np.errstate(over="ignore"):
        values = X.clip(*scaling["bounds"]) / scaling["units"]
    if not scaling["clip"]:
        values = values.clip(-_FARTHEST[False], _FARTHEST[False])
    return np.concatenate([to_ranks(X, (scaling["knots"], scaling["ranks"])), values], axis=1)


def standardize(X: np.ndarray, scaling: Scaling) -> np.ndarray:
    """The *features*: the standardised ranks of every column, then their standardised values."""
    features = _ranks_and_values(X, scaling)
    features -= scaling["center"]
    features *= scaling["gain"]
    farthest = _FARTHEST[scaling["clip"]]
    return features.clip(-farthest, farthest, out=features)


def midranks(X: np.ndarray, scaling: Scaling) -> np.ndarray:
    return to_ranks(X, (scaling["knots"], scaling["ranks"]))


def fit_target(y: np.ndarray, weights: np.ndarray, bounds: Any, *, clip: bool) -> Scaling:
    """The scale of a regression target, whose least and greatest values are `bounds`."""
    unit = _units(np.asarray(bounds))
    center, spread = _center_and_spread(y / unit, weights)
    return {
        "unit": float(unit),
        "center": float(center),
        "spread": float(spread) or 1.0,
        "bounds": np.array(bounds if clip else [-np.inf, np.inf], dtype=float),
    }


def to_scores(y: np.ndarray, target: Scaling) -> np.ndarray:
    return (y / target["unit"] - target["center"]) / target["spread"]


def to_values(scores: np.ndarray, target: Scaling) -> np.ndarray:
    with np.errstate(over="ignore"):
        values = (scores * target["spread"] + target["center"]) * target["unit"]
    values = values.clip(*target["bounds"])
    if np.isinf(values).any():
        raise ValueError("A prediction overflows. Rescale y, or keep clip=True.")
    return values


def output_targets(codes: np.ndarray, n_classes: int) -> np.ndarray:
    """An indicator for each class, or only for the second of two, as (rows, outputs)."""
    return (codes[:, None] == np.arange(n_classes == 2, n_classes)).astype(float)
