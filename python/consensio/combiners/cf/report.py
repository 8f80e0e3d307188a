"""A report on a pool of classifiers, to read before choosing a combiner."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from consensio._core.inputs import Table
from consensio._core.threads import serial_blas
from consensio.combiners.cf.factor_pool import FactorPool
from consensio.combiners.predictions import (
    answered,
    brier_scores,
    hits,
    of_class,
    over_experts,
    over_rows,
    with_class_axis,
)


@serial_blas
def pool_report(
    predictions: Table,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    classes: ArrayLike | None = None,
) -> dict[str, dict[str, Any]]:
    """How good each classifier is, how much they differ, and how their plain mean compares.

    Weighting helps when some classifier beats the mean. Any combiner needs diversity.

    Parameters
    ----------
    predictions, y, sample_weight, classes
        As in `FactorPool.fit`.

    Returns
    -------
    dict
        "experts" holds one array a column, ready for a data frame: "expert" (names or numbers),
        "coverage" (the share of rows answered), "accuracy", "log_loss" and "brier" on those rows,
        and `FactorPool`'s "confidence" and "weight". "mean" holds the same four scores for the
        plain mean. "diversity" holds "disagreement" (how often two classifiers choose different
        classes) and "error_correlation", both averaged over pairs. A figure with no rows to
        measure it on is NaN.

    Examples
    --------
    >>> from consensio.combiners import pool_report
    >>> report = pool_report([[0.1, 0.6], [0.9, 0.4], [0.2, None], [0.8, 0.7]], [0, 1, 0, 1])
    >>> report["experts"]["coverage"], report["mean"]["accuracy"]
    (array([1.  , 0.75]), 1.0)
    """
    pool = FactorPool()
    sample = pool._read_sample(predictions, y, None, sample_weight, None, classes)
    pool._fit(sample)
    probabilities, y, weights = with_class_axis(sample.predictions), sample.y, sample.weights
    covered = answered(probabilities).any(axis=1, keepdims=True)
    mean = np.where(covered, over_experts(probabilities), np.nan)[:, None]
    return {
        "experts": {
            "expert": getattr(pool, "feature_names_in_", np.arange(pool.n_features_in_)),
            **_scores(probabilities, y, weights),
            "confidence": pool.confidence_,
            "weight": pool.weights_,
        },
        "mean": {name: score.item() for name, score in _scores(mean, y, weights).items()},
        "diversity": _diversity(probabilities, y, weights / weights.sum()),
    }


def _scores(probabilities: np.ndarray, y: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
    cells = {
        "coverage": answered(probabilities).astype(float),
        "accuracy": hits(probabilities, y),
        "log_loss": -np.log(np.maximum(of_class(probabilities, y), np.finfo(float).eps)),
        "brier": brier_scores(probabilities, y),
    }
    return {name: over_rows(values, weights, np.nan) for name, values in cells.items()}


def _diversity(probabilities: np.ndarray, y: np.ndarray, shares: np.ndarray) -> dict[str, float]:
    """Each pair of experts is compared on the rows that both answered."""
    given = answered(probabilities)
    shared = (given.T * shares) @ given

    def pair_means(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return (left.T * shares) @ right / np.where(shared > 0, shared, np.nan)

    choices = np.where(given, probabilities.argmax(axis=2), -1)
    agreement = np.sum(
        [pair_means(choices == k, choices == k) for k in range(probabilities.shape[2])], axis=0
    )
    errors = np.nan_to_num(1 - of_class(probabilities, y))
    means = pair_means(errors, given)
    variances = pair_means(errors**2, given) - means**2
    scales = np.sqrt(np.where(variances > 1e-12, variances, np.nan))
    correlations = (pair_means(errors, errors) - means * means.T) / (scales * scales.T)
    return {
        "disagreement": _over_pairs(1 - agreement),
        "error_correlation": _over_pairs(correlations),
    }


def _over_pairs(table: np.ndarray) -> float:
    pairs = table[np.triu_indices(len(table), 1)]
    return float("nan") if np.isnan(pairs).all() else float(np.nanmean(pairs))
