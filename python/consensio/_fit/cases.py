"""Fitting the cases that shuffled folds do not validate: duplicates, new subjects, later dates."""

from dataclasses import replace
from functools import reduce

import numpy as np

from consensio._core.folds import is_fold_count
from consensio._core.memory import chunks
from consensio._core.numerics import power_of_two_near
from consensio._data.budget import Budget
from consensio._data.keys import fit_key_reader, level_codes
from consensio._data.kinds import DROP
from consensio._fit.future import fit_future
from consensio._fit.rows import Fitted, Judged, Rows
from consensio._fit.search import Structure
from consensio._learn.intervals import MAX_ROWS, fit_quantiles
from consensio._learn.learner import Learner
from consensio._model.cases import (
    DUPLICATE,
    NEW_SUBJECT,
    Duplicates,
    NewSubjects,
    hash_rows,
    shrunk,
)
from consensio._model.model import Case
from consensio._model.quantiles import Predicted
from consensio._objective.objective import Objective

_PRIOR_WEIGHTS = 2.0 ** np.arange(-5, 6)
_MIN_MATCHED_ROWS, _MAX_STORED_VALUES = 20, 2e7
# Encoded values are rounded to about this share of their spread.
_PRECISION = 2.0**-20


def fit_cases(
    learner: Learner,
    rows: Rows,
    structure: Structure,
    ordinary: Fitted,
    shuffled: Judged,
    budget: Budget,
) -> list[tuple[Case, Judged]]:
    """Fit and validate each case that applies. A later case overrules an earlier one."""
    if np.isnan(shuffled.predictions).all() and shuffled.predictions.ndim == 2:
        if learner.named_keys:
            raise ValueError(
                "time and subject need out-of-fold probabilities, which this combiner does not "
                "give. Use more rows or another combiner, or leave them out."
            )
        return []
    found: list[tuple[Case, Judged] | None] = []
    if learner.looks_up_duplicates and _may_recur(rows):
        found.append(_fit_duplicates(ordinary, shuffled))
    # The user's splits apply only to the ordinary model, so these cases use shuffled folds.
    learner = learner if is_fold_count(learner.cv) else replace(learner, cv=None)
    subjects = None
    if structure.subject is not None:
        own = budget.share(1.0 if structure.clock is None else 0.55)
        case, judged = _fit_new_subjects(learner, rows.aside(), structure, shuffled, own)
        found.append((case, judged))
        subjects = case.subjects
    if structure.clock is not None:
        found.append(fit_future(learner, rows.aside(), structure, subjects, budget))
        if found[-1] is None and "time" in learner.named_keys:
            raise ValueError(
                f"time names {learner.time!r}, but a backtest needs three different times, and "
                "four rows before the last. Use more rows, or leave time out."
            )
    return [one for one in found if one is not None]


def _may_recur(rows: Rows) -> bool:
    """Whether a new row may duplicate a training row. The user's groups imply that it will not."""
    if rows.raw is None or (validation := rows.validation).given_groups is not None:
        return False
    equal = validation.input_groups is not None or validation.originals is not None
    return equal or any(rows.raw.readings[one].kind == DROP for one in rows.raw.columns)


def _fit_duplicates(fitted: Fitted, shuffled: Judged) -> tuple[Duplicates, Judged] | None:
    """Fit a lookup of duplicates, or None unless they clearly lower the leave-one-out loss."""
    dataset, objective = fitted.dataset, fitted.dataset.objective
    if objective.is_robust or len(dataset) * objective.n_outputs > _MAX_STORED_VALUES:
        return None
    table, weights = dataset.table, dataset.unit_weights
    assert table.encoder is not None
    # Target encodings of the training rows are cross-fitted, so equal rows get unequal values.
    # The rows are then encoded again as `predict` would, so that duplicates hash alike.
    cross_fitted = not np.isin(table.encoder.roles, ["number", "missing", "indicator"]).all()
    values = table.encoder.transform(table.X, quiet=True) if cross_fitted else table.values
    steps = _steps(values[table.sample])
    factors = np.random.default_rng(0).integers(2**63, size=len(steps)) | 1
    every = np.concatenate(
        [hash_rows(values[some], steps, factors) for some in chunks(*values.shape)]
    )
    hashes, sets = np.unique(every, return_inverse=True)
    counts, unit = np.bincount(sets, weights), objective.unit_of(dataset.y)
    targets = objective.targets(dataset.y) / unit
    sums = np.column_stack([np.bincount(sets, weights * one) for one in targets.T])

    rows = np.searchsorted(dataset.numbers, shuffled.positions)
    others = counts[sets[rows]] - weights[rows]
    matched = (others > 1e-6 * weights[rows]) & (weights[rows] > 0)
    matched &= np.isfinite(shuffled.predictions.reshape(len(rows), -1)[:, 0])
    if matched.sum() < _MIN_MATCHED_ROWS:
        return None
    rows, others, own = rows[matched], others[matched], shuffled.predictions[matched] / unit
    means = (sums[sets[rows]] - weights[rows, None] * targets[rows]) / others[:, None]
    y = dataset.y[rows] if objective.n_classes else dataset.y[rows] / unit
    trials = [
        shrunk(own, others, means.clip(targets.min(), targets.max()), m) for m in _PRIOR_WEIGHTS
    ]
    before = objective.row_losses(y, own)
    gains = weights[rows] * (before - [objective.row_losses(y, one) for one in trials])
    best = int(gains.sum(axis=1).argmax())
    by_set = np.bincount(np.unique(sets[rows], return_inverse=True)[1], gains[best])
    if not by_set.sum() > max(
        2 * np.sqrt(len(by_set)) * by_set.std(), 0.01 * weights[rows] @ before
    ):
        return None

    judged = Judged(
        DUPLICATE,
        dataset.numbers[rows],
        trials[best] * unit,
        dataset.y[rows],
        weights[rows],
        sets[rows],
    )
    intervals = None
    if not objective.n_classes:
        left_out = Predicted(judged.predictions, None, values[rows])
        intervals = fit_quantiles(
            left_out, judged.y, judged.weights, judged.blocks, None, MAX_ROWS, 0
        )
    kept = counts > 0
    means = sums[kept] / counts[kept, None] * unit
    prior_weight = float(_PRIOR_WEIGHTS[best])
    return Duplicates(
        steps, factors, hashes[kept], counts[kept], means, prior_weight, intervals
    ), judged


def _steps(values: np.ndarray) -> np.ndarray:
    """Each column's rounding step for hashing. It is a power of two, so division by it is exact."""
    low, high = np.quantile(values, [0.1, 0.9], axis=0, method="lower") / 2
    spreads = np.where(low < high, high - low, values.max(axis=0) / 2 - values.min(axis=0) / 2)
    return np.maximum(_PRECISION * power_of_two_near(spreads[None]), np.finfo(float).tiny)


def _fit_new_subjects(
    learner: Learner, rows: Rows, structure: Structure, shuffled: Judged, budget: Budget
) -> tuple[NewSubjects, Judged]:
    """Fit a second model, whose folds hold out whole subjects."""
    position = structure.subject
    assert position is not None
    reader = fit_key_reader(rows.table, None, [position])[0]
    codes = level_codes(rows.table.columns[position])
    if not codes.any():
        raise ValueError(
            f"subject names {rows.table.names[position]!r}, which has only one value. Holding "
            "subjects out needs two or more."
        )
    rows = rows.grouped_by(codes)
    fitted = (rows if structure.subject_is_feature else rows.without([position])).fit(
        learner, budget
    )
    judged = fitted.judged(NEW_SUBJECT)
    alone = rows.dataset.numbers[np.bincount(codes)[codes] == 1]
    share = _ordinary_share(shuffled, judged, alone, fitted.combined.dataset.objective)
    return NewSubjects(position, reader, fitted.model(), share), judged


def _ordinary_share(
    shuffled: Judged, by_subject: Judged, alone: np.ndarray, objective: Objective
) -> float:
    """Choose the ordinary model's weight in the predictions for new subjects.

    A row in `alone` is its subject's only one. That subject was new to both models when the row was
    held out, so these rows compare the models fairly.
    """
    both = reduce(np.intersect1d, [alone, shuffled.positions, by_subject.positions])
    first, second = (np.searchsorted(one.positions, both) for one in (shuffled, by_subject))
    unit = objective.unit_of(shuffled.y)
    y = shuffled.y[first] if unit == 1 else shuffled.y[first] / unit
    ordinary, own = shuffled.predictions[first] / unit, by_subject.predictions[second] / unit
    if len(both) < _MIN_MATCHED_ROWS or not np.isfinite(ordinary + own).all():
        return 0.0
    shares = [0.0, 0.5, 0.9]
    losses = [objective.row_losses(y, own + share * (ordinary - own)) for share in shares]
    return shares[np.argmin(losses @ shuffled.weights[first])]
