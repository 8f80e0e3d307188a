"""Splitting clusterwise linear scores among the input columns."""

from collections.abc import Callable

import numpy as np
from sklearn.utils import Bunch

from consensio._table import TableEncoder, TargetScale

# Closer than this to the baseline, a secant is mostly rounding.
_LEAST_STEP = 1e-9


def add_local_models(
    contributions: np.ndarray,
    models: np.ndarray,
    inputs: np.ndarray,
    input_columns: np.ndarray,
    clustered: np.ndarray,
    relevance: np.ndarray,
) -> None:
    """Add each row's model, of `models` (rows, outputs, terms), to (columns, rows, outputs).

    A slope's product belongs to its column. The intercept comes from being in this cluster, so
    the `clustered` columns share it by their relevance.
    """
    for term, column in enumerate(input_columns):
        contributions[column] += models[:, :, 1 + term] * inputs[:, term, None]
    shares = relevance[clustered] + np.finfo(float).tiny
    for column, share in zip(clustered, shares / shares.sum(), strict=True):
        contributions[column] += share * models[:, :, 0]


def through(
    function: Callable[[np.ndarray], np.ndarray], baseline: np.ndarray, contributions: np.ndarray
) -> np.ndarray:
    """Contributions rescaled to add up to what `function` makes of their sum, such as a clip."""
    step = contributions.sum(axis=0)
    step = np.where(np.abs(step) < _LEAST_STEP, _LEAST_STEP, step)
    return contributions * ((function(baseline + step) - function(baseline)) / step)


def in_target_units(
    target: TargetScale, baseline: np.ndarray, contributions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The split of standardised scores, as a split of the clipped values."""
    bounds = target.to_scores(target.bounds)
    clipped = through(lambda scores: scores.clip(*bounds), baseline, contributions)
    return target.to_values(baseline), clipped * target.spread * target.unit


def explanation(
    encoder: TableEncoder, clusters: np.ndarray, baseline: np.ndarray, contributions: np.ndarray
) -> Bunch:
    """Sum by input column, halving a pair's part. A single output loses its axis."""
    joined = np.zeros((encoder.n_features_in_, *contributions.shape[1:]))
    for sources, contribution in zip(encoder.sources, contributions, strict=True):
        for source in set(sources):
            joined[source] += contribution / len(set(sources))
    joined, single = joined.transpose(1, 0, 2), len(baseline) == 1
    return Bunch(
        clusters=clusters.astype(np.intp),
        baseline=float(baseline[0]) if single else baseline.copy(),
        contributions=joined[:, :, 0] if single else joined,
        columns=encoder.column_names,
    )
