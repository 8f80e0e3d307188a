"""`explain` and the importances, as functions of a model."""

import weakref
from dataclasses import replace
from functools import singledispatch
from typing import Any, cast

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils import Bunch

from consensio._core.inputs import Table
from consensio._explain.shapley import as_scores, shapley_values
from consensio._model.cases import Future, NewSubjects
from consensio._model.encoder import Encoder
from consensio._model.examples import Examples
from consensio._model.model import Case, Model
from consensio._model.table import PreparedTable

# Importances take as long as explaining 100 rows, so they are computed on first use.
_IMPORTANCES: weakref.WeakKeyDictionary[Model, np.ndarray] = weakref.WeakKeyDictionary()


#: The baseline (outputs,), the contributions (rows, columns, outputs), and any clusters.
_Split = tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]


def explain(model: Model, table: PreparedTable) -> Bunch:
    """As `TableModel.explain` describes it."""
    baseline, contributions, extra = _split_by_case(model, table)
    return Bunch(
        **extra,
        baseline=float(baseline[0]) if len(baseline) == 1 else baseline.copy(),
        contributions=contributions[:, :, 0] if len(baseline) == 1 else contributions,
        columns=model.labels or [f"x{place}" for place in range(contributions.shape[1])],
    )


def importances(model: Model, most_rows: int | None = None) -> np.ndarray:
    """Each input column's share of the mean absolute contribution, over the model's examples."""
    sample = _examples(model).sample
    rows = _evenly_spaced(len(sample), most_rows or len(sample))
    whole = len(rows) == len(sample)
    if whole and model in _IMPORTANCES:
        return _IMPORTANCES[model].copy()
    some = sample.take(rows)
    contributions = _split(replace(model, cases=()), _as_table(model, some.for_model()))[1]
    sizes = np.abs(contributions).mean(axis=(0, 2))
    # If every contribution is zero, the columns get equal importances.
    sizes = sizes if sizes.any() else np.ones(len(sizes))
    if whole:
        _IMPORTANCES[model] = sizes / sizes.sum()
    return sizes / sizes.sum()


def _evenly_spaced(n_rows: int, most: int) -> np.ndarray:
    """Evenly spaced positions. The examples are sorted by their target, so these span its range."""
    return ((np.arange(size := min(n_rows, most)) + 0.5) * n_rows / size).astype(np.intp)


def partial_dependence(model: Model, column: int, donors: np.ndarray, most_rows: int) -> np.ndarray:
    """The ordinary model's partial dependence, at the column's values in the examples `donors`."""
    sample: Any = _examples(model).sample
    others = _evenly_spaced(len(sample), most_rows)
    own = np.tile(np.arange(sample.n_columns) == column, (len(donors) * len(others), 1))
    mixed = sample.mix(donors.repeat(len(others)), sample, np.tile(others, len(donors)), own)
    answers = replace(model, cases=()).predict(_as_table(model, mixed.for_model()))
    return (answers / len(others)).reshape(len(donors), len(others), *answers.shape[1:]).sum(axis=1)


def column_contributions(model: Model, table: PreparedTable, column: int) -> np.ndarray:
    """One column's part of the ordinary model's `explain`, as (rows, outputs), in less time."""
    model = replace(model, cases=())
    if model.encoder is not None and model.predictor.break_down(table.take(np.arange(1))):
        return _split_by_case(model, table)[1][:, column]
    return _shapley_values(model, table, [column])[1][:, 0]


def _split_by_case(model: Model, table: PreparedTable) -> _Split:
    """Decompose each row's score by its case. All cases share the ordinary model's baseline."""
    if not model.cases:
        baseline, contributions, extra = _split(model, table)
        if model.encoder is not None and table.scenarios is not None:
            _credit_unknown_levels(model, table, baseline, contributions)
        return baseline, contributions, extra
    ordinary, first = replace(model, cases=()), table.take(np.arange(1))
    baseline, _, extra = _split(ordinary, table if ordinary.predictor.break_down(first) else first)

    def special(case: Case, rest: Model, rows: PreparedTable, keys: np.ndarray) -> np.ndarray:
        contributions, shares = _reasons_in(case, rest, rows, keys)
        left = _unexplained(case.predict(rest, rows, keys), baseline, contributions)
        return contributions + shares[:, :, None] * left[:, None]

    return baseline, model.by_case(table, lambda *both: _split_by_case(*both)[1], special), extra


def _unexplained(
    predicted: np.ndarray, baseline: np.ndarray, contributions: np.ndarray
) -> np.ndarray:
    left = as_scores(predicted) - baseline - contributions.sum(axis=1)
    return left - left.mean(axis=1, keepdims=True) * (left.shape[1] > 1)


@singledispatch
def _reasons_in(
    case: Case, rest: Model, table: PreparedTable, keys: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The contributions of the case's models, and each column's share of the unexplained rest.

    This default is for duplicates. A match depends on every column in use, so all get equal shares.
    """
    contributions, encoder = _split_by_case(rest, table)[1], cast(Encoder, rest.encoder)
    used = np.isin(np.arange(contributions.shape[1]), encoder.sources)
    return contributions, used[None] / used.sum()


@_reasons_in.register
def _(
    case: NewSubjects, rest: Model, table: PreparedTable, keys: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    contributions = _split_by_case(case.model, table.under(case.model.encoder))[1]
    if case.ordinary_share:
        contributions += case.ordinary_share * (_split_by_case(rest, table)[1] - contributions)
    return contributions, np.arange(contributions.shape[1])[None] == case.column


@_reasons_in.register
def _(
    case: Future, rest: Model, table: PreparedTable, keys: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The series columns get the series' offset from the mean level. The time gets the growth."""
    forecast, series = case.forecast, keys[:, 1].astype(np.intp)
    contributions = _split_by_case(rest, case.as_at_end(table))[1]
    if case.shape is not None:
        usual, own, _ = _split_by_case(case.shape, table.under(case.shape.encoder))
        if rest.classes is None:
            every = np.arange(len(case.series))
            level, levels = (forecast.moves(one, 0.0 * one)[1] for one in (series, every))
            above = level - levels.mean()
            if forecast.multiplies:
                own, above = own * level[:, None], above * usual
            for column in case.reader.levels:
                own[:, column] += above / len(case.reader.levels)
        contributions += forecast.shares(series)[:, None, None] * (own - contributions)
    return contributions, np.arange(contributions.shape[1])[None] == case.column


def _split(model: Model, table: PreparedTable) -> _Split:
    """Decompose the scores of a model that has no cases."""
    if model.encoder is None or (found := model.predictor.break_down(table)) is None:
        return *_shapley_values(model, table, slice(None)), {}
    joined = np.zeros((len(model.encoder.names), *found.contributions.shape[1:]))
    for sources, contribution in zip(model.encoder.sources, found.contributions, strict=True):
        # The two columns of a pair get half each.
        for source in set(sources):
            joined[source] += contribution / len(set(sources))
    return found.baseline, joined.transpose(1, 0, 2), {"clusters": found.clusters.astype(np.intp)}


def _shapley_values(
    model: Model, table: PreparedTable, columns: list[int] | slice
) -> tuple[np.ndarray, np.ndarray]:
    background: Any = _examples(model).background

    def predict(rows: Table) -> np.ndarray:
        return model.predict(_as_table(model, rows))

    return shapley_values(predict, background.like(table), background, model.tree_sums(), columns)


def _credit_unknown_levels(
    model: Model, table: PreparedTable, baseline: np.ndarray, contributions: np.ndarray
) -> None:
    """Credit the effect of averaging over known levels to the columns whose level is unknown."""
    encoder = model.encoder
    assert encoder is not None and encoder.unknown_levels is not None
    unknown = encoder.unknown_levels.find(table.values)
    rows = np.flatnonzero(unknown.any(axis=1))
    rest = _unexplained(model.predict(table.take(rows)), baseline, contributions[rows])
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
