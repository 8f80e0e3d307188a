"""Choosing a combiner, fitting it, and judging it on rows that it has not seen."""

import contextlib

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import has_fit_parameter

from consensio._core import average_held_out, fit_accepts, make_folds, seeded_clone
from consensio._ensemble._equal_inputs import combiner_groups, shuffled_rows
from consensio._ensemble._experts import HeldOut
from consensio._ensemble._training import Training
from consensio._table import PreparedTable
from consensio.combiners import BY_NAME, Combiner

# Cross-fitting only estimates a loss, so it may cost about as much as one more fit.
_ROWS_FOR_TWO_FOLDS = 2000
_MOST_FOLD_ROWS = 5000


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

    None if the combiner cannot be fitted to a part of the rows, or gives classes no probabilities.
    """
    if rows.classes is not None and not hasattr(unfitted, "predict_proba"):
        return None
    # Too few rows or groups, or splits of the combiner's own that number all the rows.
    with contextlib.suppress(ValueError, IndexError):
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
            combiner = fit_combiner(unfitted, held_out.take(train), rows.take(train))
            asked = held_out.predictions[test]
            parts.append((test, combine(combiner, asked, rows.table.take(test))))
        return average_held_out(len(rows.y), parts)
    return None
