"""Any scikit-learn estimator as an expert."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator

from consensio._core import class_probabilities, count_rows, fit_arguments
from consensio._ensemble._training import Training


def classes_for(expert: BaseEstimator, training: Training) -> np.ndarray | None:
    """Experts learn classes numbered from 0, as some demand, unless they already name labels."""
    if training.classes is None or isinstance(expert, FrozenEstimator):
        return training.classes
    parameters = expert.get_params() if hasattr(expert, "get_params") else {}
    names_labels = any(
        (isinstance(value, FrozenEstimator) and hasattr(value, "classes_"))
        or (name.endswith("class_weight") and isinstance(value, dict))
        for name, value in parameters.items()
    )
    searched = {key for grid in _grids(parameters) for key in _weighted_classes(grid)}
    names_labels |= bool(searched) and searched <= set(training.classes.tolist())
    return training.classes if names_labels else np.arange(len(training.classes))


def _grids(parameters: dict[str, Any]) -> Iterator[dict[str, object]]:
    """The candidates of any parameter search among an estimator's parameters."""
    for name, grids in parameters.items():
        if name.endswith(("param_grid", "param_distributions")):
            yield from grids if isinstance(grids, list) else [grids]


def _weighted_classes(grid: dict[str, object]) -> Iterator[object]:
    for name, options in grid.items():
        if name.endswith("class_weight") and isinstance(options, list | tuple | np.ndarray):
            yield from (key for option in options if isinstance(option, dict) for key in option)


def fit_expert(
    expert: BaseEstimator, training: Training, classes: np.ndarray | None
) -> BaseEstimator:
    y = training.y if classes is None else classes[training.y]
    # Holding out a rare class can leave a single one, which most classifiers refuse.
    one_class = classes is not None and np.ptp(training.y) == 0
    model = DummyClassifier() if one_class else clone(expert, safe=False)
    try:
        arguments = fit_arguments(model, training.weights, training.given_groups)
    except ValueError:
        if not training.only_class_weights:
            raise
        arguments = fit_arguments(model, None, training.given_groups)
    model.fit(training.X, y, **arguments)
    return model


def predict_expert(model: BaseEstimator, X: object, classes: np.ndarray | None) -> np.ndarray:
    if classes is not None:
        return class_probabilities(model, X, classes)
    return np.asarray(model.predict(X), dtype=np.float64).reshape(count_rows(X))


@contextlib.contextmanager
def blamed_on(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        kinds = (ValueError, TypeError, MemoryError)
        kind = next((kind for kind in kinds if isinstance(error, kind)), RuntimeError)
        raise kind(f"Expert {name!r} failed with {type(error).__name__}: {error}") from error
