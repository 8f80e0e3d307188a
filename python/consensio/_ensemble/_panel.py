"""Cross-fitting named estimators."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.utils.parallel import Parallel, delayed

from consensio._core import class_probabilities, count_rows, fit_arguments, progress, seeded_clone
from consensio._ensemble._training import Split, Training, take_rows

#: Fitted experts by name, as plain saved state. Each has `models`, whose predictions are averaged
#: (one, unless the folds' models are kept), and the `classes` that those know, if any.
Panel = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class HeldOut:
    """Predictions for some training rows, by experts that had not seen them."""

    rows: np.ndarray
    predictions: np.ndarray


def cross_fit(
    experts: list[tuple[str, Any]],
    training: Training,
    splits: list[Split],
    *,
    refit: bool,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> tuple[Panel, HeldOut]:
    """Fit each expert on each split, and with `refit` on all rows. Frozen ones only predict.

    A row that several splits hold out gets the mean of their predictions.
    """
    seeded = {name: seeded_clone(expert, training.random) for name, expert in experts}
    panel: Panel = {
        name: {"models": [], "classes": classes_for(expert, training)}
        for name, expert in seeded.items()
    }
    times_held = np.bincount(
        np.concatenate([test for _, test in splits]), minlength=len(training.y)
    )
    rows = np.flatnonzero(times_held)
    # Each job is a name, rows to fit on, rows to predict, and whether to keep the model.
    jobs: list[tuple[str, np.ndarray | None, np.ndarray | None, bool]] = []
    for name, expert in seeded.items():
        if isinstance(expert, FrozenEstimator):
            jobs.append((name, None, rows, True))
        else:
            jobs += [(name, train, test, not refit) for train, test in splits]
            jobs += [(name, None, None, True)] * refit
    results = Parallel(n_jobs, return_as="generator" if verbose else "list")(
        delayed(_run)(seeded[job[0]], training, panel[job[0]]["classes"], *job) for job in jobs
    )
    per_class = () if training.classes is None else training.classes.shape
    held_out = np.zeros((len(rows), len(seeded), *per_class))
    finished = progress(results, verbose=verbose, label="Fitting experts", total=len(jobs))
    for (model, predicted), (name, train, test, keep) in zip(finished, jobs, strict=True):
        panel[name]["models"] += [model] * keep
        if test is not None:
            shares = predicted if train is None else (predicted.T / times_held[test]).T
            np.add.at(held_out[:, list(seeded).index(name)], np.searchsorted(rows, test), shares)
    return panel, HeldOut(rows, held_out)


def predict_panel(panel: Panel, X: Any) -> np.ndarray:
    """Predictions of shape (rows, experts) or (rows, experts, classes)."""
    columns = []
    for name, expert in panel.items():
        with blamed_on(name):
            answers = [predict_expert(model, X, expert["classes"]) for model in expert["models"]]
        columns.append(sum(answer / len(answers) for answer in answers))
    return np.stack(columns, axis=1)


def classes_for(expert: Any, training: Training) -> np.ndarray | None:
    """Experts learn classes numbered from 0, as some demand, unless they already name labels."""
    if training.classes is None or isinstance(expert, FrozenEstimator):
        return training.classes
    parameters = expert.get_params() if hasattr(expert, "get_params") else {}
    names_labels = any(
        (isinstance(value, FrozenEstimator) and hasattr(value, "classes_"))
        or (name.endswith("class_weight") and isinstance(value, dict))
        for name, value in parameters.items()
    )
    return training.classes if names_labels else np.arange(len(training.classes))


def _run(
    expert: Any,
    training: Training,
    classes: np.ndarray | None,
    name: str,
    train: np.ndarray | None,
    test: np.ndarray | None,
    keep: bool,
) -> tuple[Any, Any]:
    with blamed_on(name):
        if not isinstance(expert, FrozenEstimator):
            expert = fit_expert(
                expert, training if train is None else training.take(train), classes
            )
        predicted = (
            None if test is None else predict_expert(expert, take_rows(training.X, test), classes)
        )
    return expert if keep else None, predicted


def fit_expert(expert: Any, training: Training, classes: np.ndarray | None) -> Any:
    y = training.y if classes is None else classes[training.y]
    # Holding out a rare class can leave a single one, which most classifiers refuse.
    one_class = classes is not None and np.ptp(training.y) == 0
    model = DummyClassifier() if one_class else clone(expert, safe=False)
    model.fit(training.X, y, **fit_arguments(model, training.weights, training.groups))
    return model


def predict_expert(model: Any, X: Any, classes: np.ndarray | None) -> np.ndarray:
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
