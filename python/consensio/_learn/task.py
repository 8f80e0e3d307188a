"""An expert's training data: a subset of the rows, with a rescaled target."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from consensio._core.folds import Split, average_held_out
from consensio._core.memory import chunks
from consensio._core.numerics import unit_weights
from consensio._data.dataset import Dataset
from consensio._data.validation import Validation
from consensio._model.experts import Output
from consensio._model.trees import MAX_TREE_FEATURES
from consensio._objective.objective import Objective


@dataclass(frozen=True)
class Task:
    dataset: Dataset
    validation: Validation
    #: The training rows in use, all of positive weight. The other arrays follow them.
    rows: np.ndarray
    #: Class numbers, or the scaled target.
    y: np.ndarray
    #: The rows' weights, which average 1.
    weights: np.ndarray
    output: Output

    @classmethod
    def of(
        cls, dataset: Dataset, validation: Validation, most_rows: float, margin: float = 0
    ) -> Self:
        """Draw at most `most_rows` rows, but always the table's sample, which the combiner needs.

        Regression stays within the range of the target, widened by `margin` times its width.
        """
        rows = dataset.draw_rows(most_rows, validation.random)
        y, objective, scale = dataset.y[rows], dataset.objective, None
        weights = _rounded(unit_weights(dataset.unit_weights[rows], len(rows)))
        if dataset.classes is None:
            scale = objective.target_scale(y, weights, clip=True)
            scale = replace(scale, bounds=widened(scale.bounds, margin))
            y = scale.to_scores(y)
            objective = objective.scaled_to(y - np.median(y), weights)
        output = Output(objective, objective.baseline(y, weights), scale)
        return cls(dataset, validation, rows, y, weights, output)

    @property
    def objective(self) -> Objective:
        return self.output.objective

    @property
    def splits(self) -> list[Split]:
        """The validation's splits, as positions in `rows`."""
        places = np.full(len(self.dataset), -1)
        places[self.rows] = np.arange(len(self.rows))
        pairs = [(places[train], places[test]) for train, test in self.validation.splits]
        pairs = [(train[train >= 0], test[test >= 0]) for train, test in pairs]
        return [(train, test) for train, test in pairs if len(train) and len(test)]

    def out_of_fold(self, parts: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        """From (positions, predictions) pairs, a prediction or NaN for every training row."""
        in_table = [(self.rows[test], predictions) for test, predictions in parts]
        return average_held_out(len(self.dataset), in_table)

    def tree_inputs(self, *, blank_missing: bool) -> np.ndarray:
        """The rows' midranks in float32, with or without NaN for the missing values."""
        table = self.dataset.table
        assert table.encoder is not None
        if (n_features := table.values.shape[1]) > MAX_TREE_FEATURES:
            raise ValueError(
                f"The table makes {n_features:,} features, and trees take {MAX_TREE_FEATURES:,} at "
                "most. Select columns first, or drop the experts 'forest' and 'boosting'."
            )
        inputs = np.empty((len(self.rows), n_features), np.float32)
        for some in chunks(*inputs.shape):
            ranks = table.scaling(clip=True).midranks(values := table.values[self.rows[some]])
            inputs[some] = table.encoder.blank_missing(ranks, values) if blank_missing else ranks
        return inputs


def _rounded(weights: np.ndarray) -> np.ndarray:
    """Round to 24 bits, so that rounding error from the weights' scale breaks no ties in a tree."""
    fractions, exponents = np.frexp(weights)
    return np.ldexp(fractions.astype(np.float32).astype(float), exponents)


def widened(bounds: np.ndarray, margin: float) -> np.ndarray:
    """The least and greatest values, each moved outward by `margin` times their distance."""
    low, high = bounds
    with np.errstate(over="ignore"):
        reach = margin * high - margin * low
        return np.array([low - reach, high + reach])


def round_down(thresholds: NDArray[np.float64]) -> NDArray[np.float32]:
    """The float32 thresholds that split float32 values exactly as the given ones do."""
    # Clip first, since LightGBM splits off missing values at 1e300, which overflows float32.
    nearest = thresholds.clip(max=np.finfo(np.float32).max).astype(np.float32)
    return np.where(nearest > thresholds, np.nextafter(nearest, np.float32(-np.inf)), nearest)
