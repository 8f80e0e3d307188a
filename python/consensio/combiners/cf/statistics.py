"""Summaries of probabilities of shape (rows, experts, classes) with missing answers."""

import numpy as np


def answered(probabilities: np.ndarray) -> np.ndarray:
    return ~np.isnan(probabilities[:, :, 0])


def over_experts(values: np.ndarray) -> np.ndarray:
    """Each row's mean over the experts that answered, and 0 if none did."""
    return np.nansum(values, axis=1) / np.maximum((~np.isnan(values)).sum(axis=1), 1)


def over_rows(values: np.ndarray, weights: np.ndarray, default: float) -> np.ndarray:
    """Each expert's weighted mean over the rows that it answered, and `default` if it has none."""
    totals = weights @ ~np.isnan(values)
    means = np.full(len(totals), default)
    return np.divide(weights @ np.nan_to_num(values), totals, out=means, where=totals > 0)


def spread(values: np.ndarray) -> np.ndarray:
    """The standard deviation over experts."""
    return np.sqrt(over_experts((values - over_experts(values)[:, None]) ** 2))


def of_class(probabilities: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """What each expert gave to one class a row."""
    return probabilities[np.arange(len(codes)), :, codes]


def brier_scores(probabilities: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Half the squared distance to the truth, which for two classes is the usual score."""
    return (np.einsum("nuk,nuk->nu", probabilities, probabilities) + 1) / 2 - of_class(
        probabilities, y
    )


def hits(probabilities: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.where(answered(probabilities), probabilities.argmax(axis=2) == y[:, None], np.nan)
