"""The forms of the experts' predictions, and summaries of them that skip missing answers."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from consensio._core.inputs import Table, find_missing
from consensio._core.numerics import as_native

# Rounding in float32 can put a probability this far outside [0, 1].
_RANGE_SLACK = 1e-6
# Probabilities that were rounded to two decimals may miss a sum of 1 by this much.
_SUM_SLACK = 0.05


def as_probabilities(predictions: Table, classes: ArrayLike | None = None) -> np.ndarray:
    """Put classifiers' predictions in the form (rows, experts, classes).

    Parameters
    ----------
    predictions : array-like of shape (rows, experts) or (rows, experts, classes)
        Labels, the second class's probabilities, or whole probabilities. NaN means no answer.
    classes : array-like, optional
        Every class. If it is given, two-axis predictions are labels. Otherwise they are labels
        only if they are text or whole numbers beyond 0 and 1, and the classes are those that occur.

    Returns
    -------
    ndarray of shape (rows, experts, classes)
        Classes are in sorted order, and a missing answer is NaN for all of them.

    Examples
    --------
    >>> from consensio.combiners import as_probabilities
    >>> as_probabilities([[0.25, 1.0]]).tolist()
    [[[0.75, 0.25], [0.0, 1.0]]]
    >>> as_probabilities([["b", "a"]], classes=["a", "b", "c"]).tolist()
    [[[0.0, 1.0, 0.0], [1.0, 0.0, 0.0]]]
    """
    values = read_array(predictions)
    if values.ndim == 2:
        if classes is None and _are_labels(values):
            classes = values[~find_missing(values)]
        if classes is not None:
            return from_labels(values, np.unique(classes))
    return with_class_axis(check_probabilities(as_numbers(values)))


def _are_labels(values: np.ndarray) -> bool:
    present = values[~find_missing(values)]
    if any(isinstance(value, str | bytes) for value in present[:1]):
        return True
    present = as_numbers(present)
    return bool((present == present.round()).all() and ((present < 0) | (present > 1)).any())


def read_array(predictions: Table) -> np.ndarray:
    if sparse.issparse(predictions):
        raise TypeError("Predictions cannot be sparse. Pass an array, with NaN for no answer.")
    if isinstance(predictions, np.ma.MaskedArray):
        predictions = np.ma.filled(predictions.astype(object), np.nan)
    try:
        values = np.asarray(predictions)
    except ValueError:
        shapes = sorted({np.shape(np.asarray(one, object)) for one in predictions})
        raise ValueError(
            f"Predictions have parts of different shapes, such as {shapes[0]} and {shapes[-1]}. "
            "Every expert must predict the same rows and classes. Join them with "
            "numpy.stack(parts, axis=1)."
        ) from None
    if values.dtype.kind == "U" and isinstance(predictions, list | tuple):
        values = np.array(predictions, dtype=object)  # NumPy would turn NaN into "nan".
    if values.ndim not in (2, 3) or not values.size:
        raise ValueError(
            "Predictions must have shape (rows, experts) or (rows, experts, classes), with at "
            f"least one of each, not {values.shape}. For a single expert, use predictions[:, None]."
        )
    return values


def as_numbers(values: np.ndarray) -> np.ndarray:
    """Convert to float64 in C order, with NaN for no answer."""
    if values.dtype == object:
        values = np.where(find_missing(values), np.nan, values)
    try:
        if values.dtype.kind in "cmM":
            raise TypeError(f"their type is {values.dtype}")
        values = as_native(values)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"Predictions must be real numbers ({error}). Convert labels with as_probabilities."
        ) from None
    if np.isinf(_extremes(values)).any():
        raise ValueError(
            f"Predictions contain infinity, {first_entry(np.isinf(values))}. Mend or drop the "
            "expert."
        )
    return values


def _extremes(values: np.ndarray) -> tuple[float, float]:
    """The least and greatest value besides NaN, found with no temporary array."""
    return np.fmin.reduce(values, None, initial=np.nan), np.fmax.reduce(
        values, None, initial=np.nan
    )


def first_entry(flags: np.ndarray) -> str:
    row, expert, *_ = np.unravel_index(flags.argmax(), flags.shape)
    return f"first in row {row}, expert {expert}"


def check_probabilities(values: np.ndarray) -> np.ndarray:
    low, high = _extremes(values)
    if low < -_RANGE_SLACK or high > 1 + _RANGE_SLACK:
        outside = (values < -_RANGE_SLACK) | (values > 1 + _RANGE_SLACK)
        raise ValueError(
            f"Probabilities must lie in [0, 1], but these run from {low:g} to {high:g}, "
            f"{first_entry(outside)}. Pass predict_proba's output, or labels through "
            "as_probabilities."
        )
    if low < 0 or high > 1:
        values = values.clip(0, 1)
    if values.ndim == 2:
        return values
    totals = np.einsum("nmk->nm", values)
    errors = np.abs(totals - 1)
    if (errors > _SUM_SLACK).any():
        raise ValueError(
            f"Probabilities must sum to 1 over the last axis, {first_entry(errors > _SUM_SLACK)}. "
            "Normalise them, and check that the axes are (rows, experts, classes)."
        )
    # A NaN total spreads to all of that expert's classes. Probabilities that already sum to 1 are
    # left exactly as they are, so a row's result does not depend on its batch.
    sound = errors < 1e-12
    return values if sound.all() else values / np.where(sound, 1.0, totals)[..., None]


def with_class_axis(probabilities: np.ndarray) -> np.ndarray:
    if probabilities.ndim == 3:
        return probabilities
    return np.stack([1 - probabilities, probabilities], axis=2)


def from_labels(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    missing = find_missing(labels)
    hits = (
        np.where(missing, classes[0], labels)[..., None] == classes
        if missing.any()
        else labels[..., None] == classes
    )
    if (unknown := ~hits.any(axis=2)).any():
        raise ValueError(
            f"The label {labels[unknown].tolist()[0]!r} ({first_entry(unknown)}) is not one of the "
            f"classes {classes.tolist()}. List every class in `classes`, or pass probabilities "
            "through as_probabilities."
        )
    return np.where(missing[..., None], np.nan, hits)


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
    """Each expert's probability for the class that `codes` names in each row."""
    return probabilities[np.arange(len(codes)), :, codes]


def brier_scores(probabilities: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Half the squared distance to the one-hot label: for two classes, the usual Brier score."""
    return (np.einsum("nuk,nuk->nu", probabilities, probabilities) + 1) / 2 - of_class(
        probabilities, y
    )


def hits(probabilities: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.where(answered(probabilities), probabilities.argmax(axis=2) == y[:, None], np.nan)
