"""The training rows between reading and encoding, from which each case fits a model of its own."""

import copy
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from consensio._core.checks import draw_seed
from consensio._core.numerics import center_and_spread
from consensio._data.budget import Budget
from consensio._data.dataset import Dataset, sample_rows
from consensio._data.encoding import RawTable
from consensio._data.kinds import DROP, Reading
from consensio._data.validation import Validation
from consensio._fit.examples import with_examples
from consensio._fit.reading import encode_columns, sample_for_fitting
from consensio._learn.ensemble import loss_where_answered
from consensio._learn.intervals import calibrate
from consensio._learn.learner import Combined, Learner
from consensio._model.blocks import Batch
from consensio._model.model import CaseLoss, Model
from consensio._model.table import PreparedTable
from consensio._objective.objective import Objective

_BLOCKS = 20


@dataclass(frozen=True)
class Judged:
    """Predictions for the training rows of one case, each by a model that had not seen the row."""

    case: str
    #: The rows' positions in the X given to `fit`.
    positions: np.ndarray
    predictions: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    #: The errors of rows in one block may depend on each other.
    blocks: np.ndarray

    def take(self, rows: np.ndarray) -> "Judged":
        arrays = self.positions, self.predictions, self.y, self.weights, self.blocks
        return Judged(self.case, *(array[rows] for array in arrays))

    def loss(self, objective: Objective, among: np.ndarray | bool = True) -> float:
        weights = self.weights * among
        return loss_where_answered(self.predictions, self.y, weights, objective)

    def score(self, objective: Objective) -> CaseLoss:
        """The loss, its block-jackknife standard error, and the loss of the best constant."""
        blocks = np.unique(self.blocks, return_inverse=True)[1] % _BLOCKS
        others = np.array([self.loss(objective, blocks != one) for one in range(blocks.max() + 1)])
        error = np.nan
        if len(others) > 1 and np.isfinite(others).all():
            error = center_and_spread(others, np.ones(len(others)))[1] * np.sqrt(len(others) - 1)
        unit = objective.unit_of(self.y)
        best = objective.baseline(self.y if unit == 1 else self.y / unit, self.weights)
        constant = np.repeat(unit * objective.inverse_link(best[None]), len(self.y), axis=0)
        baseline = loss_where_answered(constant, self.y, self.weights, objective)
        return CaseLoss(self.case, self.loss(objective), float(error), baseline)


class Fitted(NamedTuple):
    #: The encoded rows that the model was fitted to.
    dataset: Dataset
    validation: Validation
    combined: Combined

    def model(self) -> Model:
        """The model, with its intervals and the training rows that its explanations use."""
        intervals = calibrate(self.combined, in_ensemble=False)
        return with_examples(self.combined.model(intervals), self.dataset)

    def judged(self, case: str) -> Judged:
        combined, every = self.combined, self.dataset.numbers
        rows = np.searchsorted(every, combined.dataset.numbers)
        units = combined.validation.units
        if combined.summary is None:
            answered = ~np.isnan(combined.out_of_fold.reshape(len(every), -1)[:, 0])
            kept = np.flatnonzero(answered)
            rows = kept[sample_rows(len(kept))]
            units = units[rows]
        weights = self.dataset.unit_weights[rows]
        return Judged(
            case, every[rows], combined.out_of_fold[rows], self.dataset.y[rows], weights, units
        )


@dataclass(frozen=True)
class Rows:
    #: The parsed table. It is None if X is no table, or if Dask has encoded it already.
    raw: RawTable | None
    dataset: Dataset
    validation: Validation

    def __len__(self) -> int:
        return len(self.dataset)

    @property
    def table(self) -> RawTable:
        assert self.raw is not None
        return self.raw

    def fit(self, learner: Learner, budget: Budget) -> Fitted:
        """Validate, encode, fit the experts and combine them."""
        dataset, validation = self.dataset, self.validation
        if dataset.prepared is None:
            validation = learner.validate(dataset, validation)
            dataset = encode_columns(learner, dataset, validation, self.raw)
            dataset, validation = sample_for_fitting(learner, dataset, validation, budget)
        learned = learner.fit(dataset, validation, budget)
        return Fitted(dataset, validation, learner.combine(learned, dataset, validation))

    def predicted_by(self, fitted: Fitted, held_day: tuple[int, float] | None = None) -> np.ndarray:
        """Predict these rows. `held_day` has the arguments of `PreparedTable.on_day_of_year`."""
        model = fitted.combined.model(None)
        if model.encoder is None:
            return model.predict(PreparedTable(self.dataset.X, None))
        values = model.encoder.encode(Batch(dict(self.table.columns), None), len(self))
        table = PreparedTable(self.dataset.X, model.encoder, values)
        return model.predict(table if held_day is None else table.on_day_of_year(*held_day))

    def aside(self) -> Self:
        """Copy the rows of positive weight for extra fits, with no warnings and a separate RNG."""
        random = np.random.RandomState(draw_seed(copy.deepcopy(self.validation.random)))
        dataset = replace(self.dataset, positions=self.dataset.numbers, unlabeled=None)
        validation = replace(self.validation, random=random)
        quiet = type(self)(replace(self.table, quiet=True), dataset, validation)
        return quiet.take(validation.weighted_rows)

    def take(self, rows: np.ndarray) -> Self:
        if len(rows) == len(self):
            return self
        dataset = self.dataset.take(rows)
        raw = replace(self.table, X=dataset.X, columns=self.table.rows(rows))
        return type(self)(raw, dataset, self.validation.take(rows))

    def without(self, positions: Collection[int]) -> Self:
        return self.reading(dict.fromkeys(positions, Reading(DROP)))

    def reading(self, changes: dict[int, Reading]) -> Self:
        readings = [changes.get(place, one) for place, one in enumerate(self.table.readings)]
        return replace(self, raw=replace(self.table, readings=readings))

    def grouped_by(self, groups: np.ndarray) -> Self:
        return replace(self, validation=self.validation.with_groups(groups))

    def with_target(self, y: np.ndarray, objective: Objective) -> Self:
        dataset = replace(self.dataset, y=y, objective=objective)
        return replace(self, dataset=dataset, validation=replace(self.validation, y=y))
