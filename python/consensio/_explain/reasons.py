"""`explain` and the importances, as functions of a model."""

import weakref
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils import Bunch

from consensio._core.inputs import Table
from consensio._explain.shapley import as_scores, shapley_values
from consensio._model.examples import Examples
from consensio._model.model import Model
from consensio._model.table import PreparedTable

# Importances take as long as explaining 100 rows, so they are computed on first use.
_IMPORTANCES: weakref.WeakKeyDictionary[Model, np.ndarray] = weakref.WeakKeyDictionary()


def explain(model: Model, table: PreparedTable) -> Bunch:
    """As `TableModel.explain` describes it."""
    baseline, contributions, extra = _split(model, table)
    if model.encoder is not None and table.scenarios is not None:
        _credit_unknown_levels(model, table, baseline, contributions)
    return Bunch(
        **extra,
        baseline=float(baseline[0]) if len(baseline) == 1 else baseline.copy(),
        contributions=contributions[:, :, 0] if len(baseline) == 1 else contributions,
        columns=model.labels or [f"x{place}" for place in range(contributions.shape[1])],
    )


def importances(model: Model) -> np.ndarray:
    """Each input column's share of the mean absolute contribution, over the model's examples."""
    if model not in _IMPORTANCES:
        table = _as_table(model, _examples(model).sample.for_model())
        sizes = np.abs(_split(model, table)[1]).mean(axis=(0, 2))
        # A constant model treats its columns alike.
        sizes = sizes if sizes.any() else np.ones(len(sizes))
        _IMPORTANCES[model] = sizes / sizes.sum()
    return _IMPORTANCES[model].copy()


def _split(
    model: Model, table: PreparedTable
) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """The baseline (outputs,), the contributions (rows, columns, outputs), and any clusters."""
    if model.encoder is None or (found := model.predictor.break_down(table)) is None:
        background: Any = _examples(model).background

        def predict(rows: Table) -> np.ndarray:
            return model.predict(_as_table(model, rows))

        return *shapley_values(predict, background.like(table), background, model.tree_sums()), {}
    joined = np.zeros((len(model.encoder.names), *found.contributions.shape[1:]))
    for sources, contribution in zip(model.encoder.sources, found.contributions, strict=True):
        # The two columns of a pair get half each.
        for source in set(sources):
            joined[source] += contribution / len(set(sources))
    return found.baseline, joined.transpose(1, 0, 2), {"clusters": found.clusters.astype(np.intp)}


def _credit_unknown_levels(
    model: Model, table: PreparedTable, baseline: np.ndarray, contributions: np.ndarray
) -> None:
    """A row's unknown levels share what averaging over the known ones adds to its score."""
    encoder = model.encoder
    assert encoder is not None and encoder.unknown_levels is not None
    unknown = encoder.unknown_levels.find(table.values)
    rows = np.flatnonzero(unknown.any(axis=1))
    rest = as_scores(model.predict(table.take(rows))) - baseline - contributions[rows].sum(axis=1)
    rest -= rest.mean(axis=1, keepdims=True) * (rest.shape[1] > 1)
    shares = unknown[rows] / unknown[rows].sum(axis=1, keepdims=True)
    columns = encoder.sources[encoder.unknown_levels.starts, 0]
    contributions[np.ix_(rows, columns)] += shares[:, :, None] * rest[:, None]


def _as_table(model: Model, rows: Table) -> PreparedTable:
    return rows if isinstance(rows, PreparedTable) else model.read(rows)


def _examples(model: Model) -> Examples:
    if model.examples is None:
        raise NotFittedError(
            "This model kept no training rows to explain itself by. If an earlier release saved "
            "it, it must be fitted again. An expert inside an ensemble keeps none, nor does a "
            "model of sparse matrices, documents or images."
        )
    return model.examples
