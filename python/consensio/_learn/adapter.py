"""Fitting any scikit-learn estimator to a dataset."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator

from consensio._core.delegation import fit_arguments
from consensio._data.dataset import Dataset


def classes_for(expert: BaseEstimator, dataset: Dataset) -> np.ndarray | None:
    """Experts learn classes numbered from 0, as some demand, unless they already name labels."""
    if dataset.classes is None or isinstance(expert, FrozenEstimator):
        return dataset.classes
    parameters = expert.get_params() if hasattr(expert, "get_params") else {}
    names_labels = any(
        (isinstance(value, FrozenEstimator) and hasattr(value, "classes_"))
        or (name.endswith("class_weight") and isinstance(value, dict))
        for name, value in parameters.items()
    )
    searched = {key for grid in _grids(parameters) for key in _weighted_classes(grid)}
    names_labels |= bool(searched) and searched <= set(dataset.classes.tolist())
    return dataset.classes if names_labels else np.arange(len(dataset.classes))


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
    expert: BaseEstimator, dataset: Dataset, groups: np.ndarray | None, classes: np.ndarray | None
) -> BaseEstimator:
    y = dataset.y if classes is None else classes[dataset.y]
    # Holding out a rare class can leave a single one, which most classifiers refuse.
    one_class = classes is not None and np.ptp(dataset.y) == 0
    model = DummyClassifier() if one_class else clone(expert, safe=False)
    try:
        arguments = fit_arguments(model, dataset.weights, groups)
    except ValueError:
        if not dataset.only_class_weights:
            raise
        arguments = fit_arguments(model, None, groups)
    model.fit(dataset.X, y, **arguments)
    return model
