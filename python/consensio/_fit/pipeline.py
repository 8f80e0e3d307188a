"""From training rows to a model."""

import warnings

from consensio._core.memory import check_room
from consensio._data.budget import Budget
from consensio._data.dataset import Dataset
from consensio._data.validation import Validation
from consensio._fit.examples import with_examples
from consensio._fit.reading import (
    encode_columns,
    read_columns,
    sample_for_fitting,
    sample_for_reading,
)
from consensio._learn.intervals import calibrate
from consensio._learn.learner import Learner
from consensio._model.model import Model

MAX_CLASSES = 1000
# About how many numbers a fit holds for each row and class.
_VALUES_PER_CLASS = 24
# The share of its time limit by which a fit may be late without a warning.
_TOLERATED_OVERRUN = 0.15


def fit_model(learner: Learner, dataset: Dataset, validation: Validation, budget: Budget) -> Model:
    """Read, validate, fit the experts, combine and calibrate."""
    # Dask brings a sample of its table, which it has read and split already.
    if dataset.prepared is None:
        learner.check()
        if learner.reads_table:
            _check_classes(dataset)
        dataset, validation = sample_for_reading(learner, dataset, validation, budget)
        raw = read_columns(learner, dataset)
        validation = validation.with_duplicates(raw.columns.values()) if raw else validation
        validation = learner.validate(dataset, validation)
        dataset = encode_columns(learner, dataset, validation, raw)
        dataset, validation = sample_for_fitting(learner, dataset, validation, budget)

    learned = learner.fit(dataset, validation, budget)
    combined = learner.combine(learned, dataset, validation)
    intervals = calibrate(combined, in_ensemble=False)
    model = with_examples(combined.model(intervals), dataset)
    _warn_if_late(learner.time_limit, budget)
    return model


def _check_classes(dataset: Dataset) -> None:
    n_rows, n_classes = len(dataset), dataset.objective.n_classes
    if n_classes > MAX_CLASSES:
        raise ValueError(
            f"y has {n_classes} classes, and this model takes at most {MAX_CLASSES}. "
            "Merge the rare ones, or give ConsensusClassifier experts of your own."
        )
    what = f"Out-of-fold predictions for {n_rows} rows and {n_classes} classes"
    check_room(_VALUES_PER_CLASS * n_rows * n_classes, what, "Use fewer rows or classes.")


def _warn_if_late(limit: float | None, budget: Budget) -> None:
    if limit is not None and (overrun := budget.overrun) > _TOLERATED_OVERRUN * limit:
        warnings.warn(
            f"fit took {limit + overrun:.3g} s. time_limit={limit:g} is below what reading the "
            "table and the shortest fit take. Raise it, or use fewer rows, columns or experts.",
            stacklevel=4,
        )
