"""Interventional Shapley values, with the input columns as players.

A coalition's worth is the mean score when its columns come from the explained row and the others
from a background row. With few columns, every coalition is scored. With more, each background row
is turned into the explained row one column at a time, in a random order and in its reverse. That
antithetic pair is exact for additive effects and for interactions of two columns. Trees have exact
values, which serve as a control variate: their sampled values are replaced by those.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np
from scipy import sparse

from consensio._core.inputs import Table
from consensio._core.memory import batches
from consensio._model.examples import EncodedRows, RawRows
from consensio._model.predictor import TreeSum

_MAX_EXACT_COLUMNS, _MAX_COLUMNS = 5, 2000
# A batch scores at most this many mixed rows, and this many entries.
_BATCH_ROWS, _BATCH_CELLS = 8192, 2**21

_Rows = TypeVar("_Rows", EncodedRows, RawRows)


class TooWideError(ValueError, AttributeError):
    """Also an AttributeError, so that `hasattr(model, "feature_importances_")` is False."""


@dataclass(frozen=True)
class _Design:
    """The coalitions to score, and the steps between them that each add one column."""

    #: (coalitions, columns), and each one's background row.
    members: np.ndarray
    background: np.ndarray
    before: np.ndarray
    after: np.ndarray
    #: (columns, steps): a column's value is this weighted sum of the steps' gains.
    weights: sparse.csr_array
    #: The columns that the rows of `weights` stand for.
    columns: list[int] | slice

    @classmethod
    def of(cls, n_columns: int, n_background: int, wanted: list[int] | slice) -> Self:
        exact = n_columns <= _MAX_EXACT_COLUMNS
        members, before, after, columns, weights = (
            _every_coalition(n_columns, n_background) if exact else _walks(n_columns, n_background)
        )
        background = np.arange(len(members)) * n_background // len(members)
        by_column = sparse.csr_array((weights / n_background, (columns, np.arange(len(columns)))))
        steps = np.flatnonzero(np.isin(columns, np.arange(n_columns)[wanted]))
        used, ends = np.unique([before[steps], after[steps]], return_inverse=True)
        return cls(
            members[used], background[used], ends[0], ends[1], by_column[wanted][:, steps], wanted
        )

    def values(self, scores: np.ndarray) -> np.ndarray:
        """From (rows, coalitions, outputs) to (rows, columns, outputs)."""
        gains = scores[:, self.after] - scores[:, self.before]
        return np.array([self.weights @ row for row in gains])


def _every_coalition(n: int, n_background: int) -> tuple[np.ndarray, ...]:
    """List all coalitions. A column that joins s others has the weight s! (n - s - 1)! / n!."""
    members = np.tile(np.arange(2**n)[:, None] >> np.arange(n) & 1 > 0, (n_background, 1))
    before, columns = np.nonzero(~members)
    by_size = np.array([1 / (n * math.comb(n - 1, size)) for size in range(n)])
    return members, before, before + (1 << columns), columns, by_size[members[before].sum(axis=1)]


def _walks(n: int, n_background: int) -> tuple[np.ndarray, ...]:
    # A fixed seed keeps the draws independent of the batch.
    orders = np.random.default_rng(0).permuted(np.tile(np.arange(n), (n_background, 1)), axis=1)
    orders = np.hstack([orders, orders[:, ::-1]]).reshape(-1, n)
    members = (orders.argsort(axis=1)[:, None] < np.arange(n + 1)[:, None]).reshape(-1, n)
    before = np.flatnonzero(~members.all(axis=1))
    return members, before, before + 1, orders.ravel(), np.full(orders.size, 0.5)


def as_scores(predictions: np.ndarray) -> np.ndarray:
    """(rows, outputs): values, the log odds of two classes, or centred log-probabilities."""
    if predictions.ndim == 1:
        return predictions[:, None]
    logs = np.log(np.where(predictions > 0, predictions, np.finfo(float).eps))
    return np.diff(logs) if logs.shape[1] == 2 else _centered(logs)


def _centered(outputs: np.ndarray) -> np.ndarray:
    return outputs if outputs.shape[-1] == 1 else outputs - outputs.mean(axis=-1, keepdims=True)


def shapley_values(
    predict: Callable[[Table], np.ndarray],
    rows: _Rows,
    background: _Rows,
    tree_sums: Sequence[TreeSum] = (),
    columns: list[int] | slice = slice(None),
) -> tuple[np.ndarray, np.ndarray]:
    """The background's mean score (outputs,), and the contributions (rows, columns, outputs)."""
    if (n_columns := background.n_columns) > _MAX_COLUMNS:
        raise TooWideError(
            f"explain takes up to {_MAX_COLUMNS:,} columns, and this model has {n_columns:,}. "
            "Select columns first, or use KFCBoost, which splits its predictions directly."
        )
    design = _Design.of(n_columns, len(background), columns)
    sampled = n_columns > _MAX_EXACT_COLUMNS and isinstance(rows, EncodedRows)
    controls: Sequence[TreeSum] = tree_sums if sampled else ()
    size = min(_BATCH_ROWS, _BATCH_CELLS // n_columns)
    contributions = []
    for batch in batches(len(rows), max(size // len(design.members), 1)):
        some = rows.take(np.arange(len(rows))[batch])
        mixtures, places = _distinct_mixtures(design, some.differs(background))
        scores, sums = [], []
        for part in batches(len(mixtures[0]), size):
            row, other, own = (array[part] for array in mixtures)
            table: Table = some.mix(row, background, other, own).for_model()
            scores.append(as_scores(predict(table)))
            sums.append([one.trees.predict(one.inputs(table)) for one in controls])
        values = design.values(np.concatenate(scores)[places])
        for one, own_sums in zip(controls, zip(*sums, strict=True), strict=True):
            values += _correction(one, np.concatenate(own_sums), places, design, some, background)
        contributions.append(values)
    baseline = as_scores(predict(background.for_model())).mean(axis=0)
    return baseline, np.concatenate(contributions)


def _distinct_mixtures(
    design: _Design, differs: np.ndarray
) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    """The distinct mixed rows, and the position among them of each row's coalitions.

    A mixed row is given by its explained row, its background row, and a mask of its own columns.
    """
    own = design.members & differs[:, design.background]
    rows, coalitions = np.indices(own.shape[:2])
    others = design.background[coalitions]
    pairs = (rows * differs.shape[1] + others).astype(np.uint32)[..., None].view(np.uint8)
    keys = np.ascontiguousarray(np.concatenate([pairs, np.packbits(own, axis=2)], axis=2))
    _, first, places = np.unique(keys.view(f"V{keys.shape[2]}").ravel(), True, True)
    at = np.unravel_index(first, rows.shape)
    return (rows[at], others[at], own[at]), places.reshape(rows.shape)


def _correction(
    part: TreeSum,
    sums: np.ndarray,
    places: np.ndarray,
    design: _Design,
    rows: Table,
    background: Table,
) -> np.ndarray:
    """The trees' exact values less their sampled ones, in the score's units. They add up to 0."""
    inputs = (part.inputs(rows.for_model()), part.inputs(background.for_model()))
    exact = part.trees.shapley_values(*inputs, rows.encoder.sources[:, 0], rows.n_columns)
    scores, sums = as_scores(part.output(sums))[places], _centered(sums)[places]
    # For each row, a least-squares slope converts the trees' raw sum to the units of the score.
    offsets = sums - sums.mean(axis=1, keepdims=True)
    moments = np.sum(offsets * (scores - scores[:, :1]), axis=1), np.sum(offsets**2, axis=1)
    slopes = np.divide(*moments, out=np.zeros_like(moments[0]), where=moments[1] > 1e-20)
    return (
        part.weight * slopes[:, None] * (_centered(exact[:, design.columns]) - design.values(sums))
    )
