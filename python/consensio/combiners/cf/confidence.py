"""How much each entry counts in CF-Ensemble's reconstruction.

Confidence has shape (rows, experts), or (1, experts) if it is the same for every row.
"""

from collections.abc import Callable
from typing import Required, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from consensio._core.delegation import seeded_clone
from consensio._core.inputs import Table
from consensio._core.memory import chunks
from consensio._core.numerics import as_native
from consensio.combiners.base import Sample
from consensio.combiners.cf.base import Unlabeled
from consensio.combiners.cf.learned_confidence import LearnedConfidence
from consensio.combiners.predictions import (
    brier_scores,
    of_class,
    over_rows,
    spread,
    with_class_axis,
)
from consensio.factorization.entries import check_confidence

NAMES = ("uniform", "certainty", "calibration", "adaptive", "label_aware", "learned")
_LEAST_CALIBRATION = 0.1


class Strategy(TypedDict, total=False):
    """A fitted confidence strategy: its `name`, and the fields which that strategy uses."""

    name: Required[str]
    model: LearnedConfidence
    function: Callable[[np.ndarray], ArrayLike]
    #: One minus each expert's Brier score.
    calibration: np.ndarray
    largest_spread: float


def _by_chunks(
    formula: Callable[..., np.ndarray], predictions: np.ndarray, *others: np.ndarray
) -> np.ndarray:
    parts = chunks(len(predictions), predictions[:1].size)
    return np.concatenate(
        [formula(with_class_axis(predictions[rows]), *(o[rows] for o in others)) for rows in parts]
    )


def _certainty(probabilities: np.ndarray) -> np.ndarray:
    return np.maximum(probabilities.max(axis=2) - 1 / probabilities.shape[2], 0)


def _disagreement(probabilities: np.ndarray) -> np.ndarray:
    return spread(probabilities).mean(axis=1)


def fit_strategy(
    confidence: object, sample: Sample, unlabeled: Unlabeled, random: np.random.RandomState
) -> tuple[Strategy, np.ndarray]:
    """The fitted strategy, and the labelled rows' confidence with no trace of their own labels."""
    if isinstance(confidence, str) and confidence == "learned":
        confidence = LearnedConfidence()
    if isinstance(confidence, LearnedConfidence):
        model = seeded_clone(confidence, random)
        given = [sample.inputs, *[unlabeled.inputs][: len(unlabeled.predictions)]]
        reliability = model._cross_fit(sample, all(one is not None for one in given))
        return {"name": "learned", "model": model}, reliability
    strategy: Strategy
    if callable(confidence):
        strategy = {"name": "callable", "function": confidence}
    elif isinstance(confidence, str) and confidence in NAMES:
        strategy = {"name": confidence}
    else:
        raise ValueError(
            f"confidence={confidence!r} is unknown. Use one of {list(NAMES)}, a function, or "
            "LearnedConfidence(regressor)."
        )
    if strategy["name"] in ("calibration", "adaptive"):
        errors = _by_chunks(brier_scores, sample.predictions, sample.y)
        skill = 1 - over_rows(errors, sample.weights, default=1.0)
        strategy["calibration"] = np.maximum(skill, _LEAST_CALIBRATION)
    if strategy["name"] == "adaptive":
        tables = sample.predictions, unlabeled.predictions
        largest = max(_by_chunks(_disagreement, table).max(initial=0) for table in tables)
        strategy["largest_spread"] = max(float(largest), 1e-12)
    return strategy, apply_strategy(strategy, sample.predictions, sample.inputs)


def apply_strategy(strategy: Strategy, predictions: np.ndarray, inputs: Table) -> np.ndarray:
    """The confidence of rows whose labels are unknown."""
    name = strategy["name"]
    if name == "uniform" or not len(predictions):
        return np.ones((1, predictions.shape[1]))
    if name == "calibration":
        return strategy["calibration"][None]
    if name == "adaptive":
        return _by_chunks(lambda part: _adaptive(strategy, part), predictions)
    if name == "learned":
        return strategy["model"]._reliability(predictions, inputs)
    if name == "callable":
        return _from_function(strategy["function"], with_class_axis(predictions))
    return _by_chunks(_certainty, predictions)


def with_labels(strategy: Strategy, sample: Sample, label_free: np.ndarray) -> np.ndarray:
    """The labelled rows' confidence in training. Only "label_aware" makes use of the labels."""
    if strategy["name"] != "label_aware":
        return label_free
    informed = _by_chunks(of_class, sample.predictions, sample.y)
    return np.where(sample.weights[:, None] > 0, informed, label_free)


def _adaptive(strategy: Strategy, probabilities: np.ndarray) -> np.ndarray:
    agreement = np.maximum(1 - _disagreement(probabilities) / strategy["largest_spread"], 0)
    return (
        0.5 * _certainty(probabilities) + 0.3 * strategy["calibration"] + 0.2 * agreement[:, None]
    )


def _from_function(
    function: Callable[[np.ndarray], ArrayLike], probabilities: np.ndarray
) -> np.ndarray:
    shape = probabilities.shape[:2]
    confidence = as_native(np.atleast_2d(function(probabilities.copy())))
    if confidence.shape not in (shape, (1, shape[1])):
        raise ValueError(
            f"The confidence function got probabilities of shape {probabilities.shape} and "
            f"returned {confidence.shape}. It must return (rows, experts) or (experts,)."
        )
    check_confidence(confidence, probabilities[:, :, 0])
    return confidence
