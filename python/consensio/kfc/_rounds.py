"""The rounds of a boosted model, as plain arrays: fitting them, adding them up, splitting them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from consensio._consensio_native import clusterwise as native
from consensio._core import Split, as_native, progress, thread_count
from consensio._ensemble import Training
from consensio._table import Scaling
from consensio.kfc._explanation import add_local_models

#: `scaling`, `relevance`, the scores at the `start`, and the native core's `stages`.
Rounds = dict[str, Any]

# Tempered far more than a share of variance: the rounds themselves find what else matters.
_RELEVANCE_POWER = 0.25
_BLOCK_ROWS = 7680


def fold_roles(splits: list[Split], n_rows: int) -> np.ndarray:
    """Whether each fold's model learns from each row and is scored on it, as (rows, folds, 2)."""
    roles = np.zeros((n_rows, len(splits), 2), bool)
    for fold, (train, test) in enumerate(splits):
        roles[train, fold, 0] = roles[test, fold, 1] = True
    return roles


def _tables(X: np.ndarray, scaling: Scaling) -> Iterator[np.ndarray]:
    for start in range(0, len(X), _BLOCK_ROWS):
        features = scaling.standardize(X[start : start + _BLOCK_ROWS])
        yield as_native(features.T, np.float32)


def _starts(y: np.ndarray, n_classes: int, weights: np.ndarray, roles: np.ndarray) -> np.ndarray:
    """Each fold's mean target or log-frequencies, as (folds, outputs)."""
    learned = roles[:, :, 0].T
    if not n_classes:
        return np.array([[np.average(y[rows], weights=weights[rows])] for rows in learned])
    # Half a row of every class keeps one that a fold lacks finite.
    logs = np.log([0.5 + np.bincount(y[rows], weights[rows], n_classes) for rows in learned])
    return np.diff(logs) if n_classes == 2 else logs - logs.mean(axis=1, keepdims=True)


def fit_rounds(
    training: Training,
    y: np.ndarray,
    roles: np.ndarray,
    plan: dict[str, Any],
    *,
    clip: bool,
    verbose: bool,
) -> tuple[Rounds, np.ndarray, np.ndarray]:
    """The rounds up to the best, the loss after each one tried, and every row's held-out scores.

    `y` is standardised or class indices, and every row has weight.
    """
    X, weights, n_classes = training.table.values, training.unit_weights, training.loss.n_classes
    scaling, shares = training.scaling(clip), training.relevance
    table = np.empty((2 * X.shape[1], len(X)), np.float32)
    for start, block in zip(range(0, len(X), _BLOCK_ROWS), _tables(X, scaling), strict=True):
        table[:, start : start + _BLOCK_ROWS] = block
    starts = _starts(y, n_classes, weights, roles)
    sample = {
        "table": table,
        "targets": as_native(y),
        "weights": weights,
        "n_classes": n_classes,
        "roles": as_native(roles, bool),
        "start": starts,
    }
    chances = shares**_RELEVANCE_POWER + 1e-9
    plan = plan | {"chances": chances, "domain": _domain(scaling), "ranked_inputs": bool(clip)}
    with progress(None, verbose=verbose, label="Boosting", total=plan["max_rounds"]) as bar:
        fitted = native.fit_rounds(sample, plan, bar.update if verbose else None, thread_count())
    start, losses = starts.mean(axis=0), fitted["losses"]
    stages = _first_stages(fitted, max(1, int(losses.argmin())), len(start))
    rounds = {"scaling": scaling, "relevance": shares, "start": start, "stages": stages}
    with np.errstate(invalid="ignore"):
        held_out = fitted["held_out"].reshape(len(X), -1) / roles[:, :, 1].sum(axis=1)[:, None]
    return rounds, losses, held_out


def _domain(scaling: Scaling) -> list[list[float]]:
    """For each column, the offset and factor that take its rank feature to 0.05 + 0.9 midrank."""
    center, gain = np.split(scaling.center, 2)[0], np.split(scaling.gain, 2)[0]
    spread = np.divide(1, gain, out=np.zeros_like(gain), where=gain > 0)
    return np.column_stack([0.05 + 0.9 * center, 0.9 * spread]).tolist()


def _first_stages(fitted: dict[str, Any], n_rounds: int, n_outputs: int) -> dict[str, np.ndarray]:
    sizes = fitted["sizes"][:n_rounds]
    stages = {
        "features": fitted["features"].reshape(len(fitted["sizes"]), -1)[:n_rounds],
        "sizes": sizes,
        "cuts": fitted["cuts"].reshape(-1, 1 + native.N_CLUSTERED)[: sizes.sum()],
        "coefficients": fitted["coefficients"].reshape(-1, n_outputs, native.N_TERMS)[
            : sizes.sum()
        ],
    }
    return {name: array.copy() for name, array in stages.items()}


def predict_scores(rounds: Rounds, X: np.ndarray) -> np.ndarray:
    """Standardised values or logits, as (rows, outputs)."""
    tables = _tables(X, rounds["scaling"])
    sums = [native.sum_rounds(rounds["stages"], table, thread_count()) for table in tables]
    return rounds["start"] + np.concatenate(sums)


def split_scores(rounds: Rounds, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's cluster in each round, and what each column adds, as (columns, rows, outputs)."""
    stages, table = rounds["stages"], np.hstack(list(_tables(X, rounds["scaling"])))
    clusters = native.round_clusters(stages, table, thread_count())
    contributions = np.zeros((X.shape[1], len(X), len(rounds["start"])))
    by_round = np.split(stages["coefficients"], np.cumsum(stages["sizes"], dtype=np.intp)[:-1])
    for features, labels, models in zip(stages["features"], clusters.T, by_round, strict=True):
        clustered, inputs = np.split(features, [native.N_CLUSTERED])
        add_local_models(
            contributions,
            models[labels],
            table[inputs].T,
            inputs % X.shape[1],
            np.unique(clustered),
            rounds["relevance"],
        )
    return clusters, contributions
