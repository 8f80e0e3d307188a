"""Choosing a combiner, fitting it, and judging it on rows that it has not seen."""

import warnings

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import has_fit_parameter

from consensio._core import (
    Estimator,
    TooFewRowsError,
    average_held_out,
    fit_accepts,
    make_folds,
    may_number_rows,
    seeded_clone,
)
from consensio._ensemble._equal_inputs import combiner_groups, shuffled_rows
from consensio._ensemble._experts import HeldOut
from consensio._ensemble._training import Training
from consensio._table import PreparedTable
from consensio.combiners import BY_NAME, Combiner

# Cross-fitting only estimates a loss, so it may cost about as much as one more fit.
_ROWS_FOR_TWO_FOLDS = 2000
_MOST_FOLD_ROWS = 5000
_PART_FOLDS = 3


def new_combiner(given: BaseEstimator, task: str, random: np.random.RandomState) -> BaseEstimator:
    """A seeded clone of the user's combiner, set to the task."""
    if isinstance(given, type) or not hasattr(given, "fit"):
        raise TypeError(f"combiner={given!r} must be an instance, or one of {list(BY_NAME)}.")
    combiner = seeded_clone(given, random)
    if getattr(combiner, "task", None) == "auto":
        combiner.task = task
    if isinstance(combiner, Combiner) and combiner._known_task() != task:
        suitable = [name for name, kind in BY_NAME.items() if task in kind._tasks]
        raise ValueError(f"combiner={given!r} is not for {task}. Use one of {suitable}.")
    if not fit_accepts(combiner, "inputs"):
        raise TypeError(
            f"{type(combiner).__name__} is not a combiner: its fit takes no `inputs`. Wrap a "
            "scikit-learn estimator in Stacking(final_estimator=...)."
        )
    return combiner


def inputs_for(combiner: BaseEstimator, table: PreparedTable) -> object:
    """The prepared table if the combiner can share it, and otherwise X as it came."""
    return table if vars(type(combiner)).get("_shares_table") else table.X


def reads_raw_inputs(combiner: BaseEstimator) -> bool:
    """Whether its answers may depend on X as it came."""
    return not type(combiner).__module__.startswith("consensio.")


def fit_combiner(
    unfitted: BaseEstimator, held_out: HeldOut, rows: Training, **extra: object
) -> BaseEstimator:
    """A clone, fitted to the experts' held-out predictions for those `rows`."""
    combiner, y = clone(unfitted, safe=False), rows.y
    if rows.classes is not None:
        y = rows.classes[y]
        # Told the classes, our combiners do not judge again whether y looks like classes.
        needed = isinstance(combiner, Combiner) or len(np.unique(rows.y)) < len(rows.classes)
        if needed and has_fit_parameter(combiner, "classes"):
            extra["classes"] = rows.classes
    inputs = inputs_for(combiner, rows.table)
    predictions = held_out.predictions[shuffled_rows(combiner, held_out, rows)]
    # The user's experts may read columns in which those rows differ.
    own = ~held_out.shares_table
    predictions[:, own] = held_out.predictions[:, own]
    groups = combiner_groups(combiner, rows)
    combiner.fit(predictions, y, inputs=inputs, sample_weight=rows.weights, groups=groups, **extra)
    return combiner


def combine(combiner: BaseEstimator, predictions: np.ndarray, table: PreparedTable) -> np.ndarray:
    """Values from (rows, experts), or probabilities from (rows, experts, classes)."""
    inputs = inputs_for(combiner, table)
    if predictions.ndim == 3:
        return combiner.predict_proba(predictions, inputs=inputs)
    return np.ravel(combiner.predict(predictions, inputs=inputs))


def cross_fit_combiner(
    unfitted: BaseEstimator, held_out: HeldOut, rows: Training
) -> np.ndarray | None:
    """Each row's combination by a combiner that was fitted without it.

    None if a part of the rows is too few for the combiner, or it gives classes no probabilities.
    """
    if rows.classes is not None and not hasattr(unfitted, "predict_proba"):
        return None
    try:
        splits = make_folds(
            2 if len(rows.y) >= _ROWS_FOR_TWO_FOLDS else 3,
            None,
            rows.y,
            weights=rows.weights,
            groups=combiner_groups(unfitted, rows),
            stratify=rows.classes is not None,
            random=rows.random,
        )
        parts = []
        for train, test in splits:
            train = np.sort(rows.random.permutation(train)[:_MOST_FOLD_ROWS])
            part = held_out.take(train), rows.take(train)
            asked = held_out.predictions[test], rows.table.take(test)
            parts.append((test, combine_by_part(unfitted, *part, *asked)))
    except TooFewRowsError as error:
        if _delegates(unfitted):
            warnings.warn(
                f"{unfitted!r} cannot be fitted on a part of the rows ({error}). So held_out_loss_ "
                "is NaN, and intervals may be too narrow. Use more rows, or another combiner.",
                stacklevel=2,
            )
        return None
    return average_held_out(len(rows.y), parts)


def combine_by_part(
    unfitted: BaseEstimator,
    held_out: HeldOut,
    part: Training,
    predictions: np.ndarray,
    table: PreparedTable,
) -> np.ndarray:
    """The `predictions` for `table`, combined by a clone that is fitted to a part of the rows."""
    # Splits that number all the rows cannot split a part, so a number of folds stands in.
    folds = {
        name: _PART_FOLDS
        for name, value in _parameters(unfitted).items()
        if name.rpartition("__")[2] == "cv" and may_number_rows(value)
    }
    if folds:
        unfitted = clone(unfitted).set_params(**folds)
    try:
        return combine(fit_combiner(unfitted, held_out, part), predictions, table)
    except ValueError as error:
        # scikit-learn has only this error to refuse a part of the rows that it has just accepted.
        if _delegates(unfitted):
            raise TooFewRowsError(str(error)) from error
        raise


def _delegates(combiner: BaseEstimator) -> bool:
    """Whether it is one of our combiners, with an estimator or a metric that the user chose."""
    return isinstance(combiner, Combiner) and any(
        (hasattr(value, "fit") and not isinstance(value, Estimator))
        or (name == "scoring" and value is not None)
        or (name == "loss" and callable(value))
        for name, value in combiner.get_params().items()
    )


def _parameters(combiner: BaseEstimator) -> dict[str, object]:
    return combiner.get_params() if hasattr(combiner, "get_params") else {}
