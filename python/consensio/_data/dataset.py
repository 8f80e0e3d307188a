"""The training rows, checked and read once."""

import contextlib
import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from consensio._core.checks import check_choice, check_number, draw_seed
from consensio._core.inputs import Table, as_rows, count_rows, take_rows
from consensio._core.numerics import subsample, unit_weights
from consensio._core.targets import read_labels, read_target, read_weights
from consensio._data.scaling import fit_scaling, rank_table, relevance
from consensio._model.model import TargetLabel
from consensio._model.scaling import Scaling, to_ranks
from consensio._model.table import Header, PreparedTable
from consensio._objective.losses import LogLoss, SquaredError
from consensio._objective.objective import Objective, TargetScale

#: Whatever only needs an estimate (quantiles, clusterings, a combiner) looks at this many rows.
SAMPLE_ROWS = 20_000
_MIN_DRAWN_ROWS, _MIN_WIDE_COLUMNS = 500, 30

ClassWeight = dict[object, float] | str | None


def sample_size(n_rows: int) -> int:
    return min(n_rows, SAMPLE_ROWS)


def sample_rows(n_rows: int) -> np.ndarray:
    """Every row, or a sorted draw of `SAMPLE_ROWS` of them."""
    return subsample(n_rows, SAMPLE_ROWS, np.random.default_rng(0))


class TrainingTable(PreparedTable):
    """Training rows, which also know their columns' scales and relevance.

    `targets` gives (rows, outputs) for some rows, since many classes make it wide.
    """

    def __init__(
        self,
        table: PreparedTable,
        targets: Callable[[np.ndarray], np.ndarray],
        y: np.ndarray,
        weights: np.ndarray | None,
    ):
        super().__init__(table.X, table.encoder, table.values)
        rows = np.arange(len(y)) if weights is None else np.flatnonzero(weights)
        #: At most `SAMPLE_ROWS` rows of positive weight.
        self.sample = rows[sample_rows(len(rows))]
        self._targets, self._y, self._weights = targets, y, weights
        self._scalings: dict[bool, Scaling] = {}

    @cached_property
    def _sample_weights(self) -> np.ndarray:
        weights = None if self._weights is None else self._weights[self.sample]
        return unit_weights(weights, len(self.sample))

    @cached_property
    def _rank_table(self) -> tuple[np.ndarray, np.ndarray]:
        weights = self._sample_weights
        return rank_table(self.values[self.sample], weights if np.ptp(weights) else None)

    def scaling(self, clip: bool) -> Scaling:
        if (clip := bool(clip)) not in self._scalings:
            self._scalings[clip] = fit_scaling(
                self.values[self.sample], self._sample_weights, self._rank_table, clip=clip
            )
        return self._scalings[clip]

    @cached_property
    def relevance(self) -> np.ndarray:
        """Each encoded column's share in explaining the target."""
        ranks = to_ranks(self.values[self.sample], self._rank_table)
        return relevance(ranks, self._targets(self._y[self.sample]), self._sample_weights)


class EncodedBlock(NamedTuple):
    """A block of training rows on a Dask cluster. It includes rows of zero weight."""

    values: np.ndarray
    y: np.ndarray
    weights: np.ndarray


class BoostingPasses(Protocol):
    """KFCBoost's passes over all the rows of a `WholeTable`."""

    def mean_target(self, n_classes: int) -> tuple[np.ndarray, np.ndarray]:
        """A few weighted targets that have the same mean, or class frequencies, as all the rows."""

    def passes(self, loss: tuple[str, float], start: np.ndarray) -> Callable[..., np.ndarray]:
        """Reset the rows' scores to `start`, and return a function that makes one round's pass.

        The native core calls that function as `Remote::visit`.
        """


class WholeTable(Protocol):
    """All the training rows, where a `Dataset` holds only a sample of them."""

    @property
    def n_rows(self) -> int:
        """The number of rows with non-zero weight."""

    @property
    def bounds(self) -> np.ndarray:
        """A regression's least and greatest target."""

    def total(self, statistics: Callable[..., tuple], /, *arguments: Any) -> tuple:
        """Call `statistics(block, *arguments)` on every `EncodedBlock`, and sum the results."""

    def boosting(
        self, scaling: Scaling, target: TargetScale | None
    ) -> contextlib.AbstractContextManager[BoostingPasses]:
        """A context in which each row's features and running scores stay on the row's worker."""


@dataclass(frozen=True)
class Dataset:
    #: The rows as they came.
    X: Table
    #: The targets as float64, or each row's position in `classes`.
    y: np.ndarray
    #: None for regression.
    classes: np.ndarray | None
    objective: Objective
    weights: np.ndarray | None
    #: Whether `weights` come from `class_weight` alone. If so, an expert that takes no sample
    #: weights may be fitted unweighted.
    only_class_weights: bool = False
    #: What `class_weight` has multiplied each class's weights by.
    class_factors: np.ndarray | None = None
    label: TargetLabel | None = None
    #: If these rows are a subset of the user's, this is the position of each in the user's X.
    positions: np.ndarray | None = None
    #: Further rows with no target, for the combiners that learn from them.
    unlabeled: Table = None
    #: The positions of the time and of the subject, for the experts that read X themselves.
    keys: tuple[int | None, int | None] = (None, None)
    #: Both are set once the columns have been read.
    header: Header | None = None
    prepared: TrainingTable | None = None
    whole: WholeTable | None = None

    @classmethod
    def read(
        cls, X: Table, y: ArrayLike, sample_weight: ArrayLike | None, *, classify: bool
    ) -> Self:
        X = as_rows(X)
        if (n_rows := count_rows(X)) < 2:
            raise ValueError(f"Holding rows out needs 2 samples or more, got {n_rows} sample(s).")
        if classify:
            classes, target = read_labels(y, n_rows)
            if len(classes) < 2:
                raise ValueError(f"y has only one class, {classes.tolist()}. Give two or more.")
        else:
            classes, target = None, read_target(y, n_rows)
        objective = SquaredError() if classes is None else LogLoss(len(classes))
        return cls(X, target, classes, objective, read_weights(sample_weight, n_rows))

    def __len__(self) -> int:
        return len(self.y)

    @property
    def numbers(self) -> np.ndarray:
        """Each row's position in the X given to `fit`, in rising order."""
        return np.arange(len(self.y)) if self.positions is None else self.positions

    @property
    def table(self) -> TrainingTable:
        assert self.prepared is not None
        return self.prepared

    @property
    def is_wide(self) -> bool:
        """Whether the columns are so many that the best of them would seem useful by chance."""
        n_columns = self.table.values.shape[1]
        return n_columns > max(np.count_nonzero(self.unit_weights) / 4, _MIN_WIDE_COLUMNS)

    @cached_property
    def unit_weights(self) -> np.ndarray:
        return unit_weights(self.weights, len(self.y))

    def with_objective(self, objective: Objective) -> Self:
        objective.check_target(self.y, self.weights)
        return replace(self, objective=objective)

    def with_class_weight(self, class_weight: ClassWeight) -> Self:
        """Each row's weight multiplied by its class's, as scikit-learn reads `class_weight`."""
        assert self.classes is not None
        weights = np.ones(len(self.y)) if self.weights is None else self.weights
        if isinstance(class_weight, dict):
            labels = self.classes.tolist()
            # A cross-validation fold may lack a class, so extra keys are an error only if a class
            # also has no weight.
            if class_weight.keys() - labels and labels - class_weight.keys():
                raise ValueError(
                    f"class_weight names {list(class_weight)}, but the classes are {labels}."
                )
            factors = np.array(
                [check_number("A class_weight", class_weight.get(label, 1)) for label in labels]
            )
        else:
            check_choice("class_weight, if not a dict,", class_weight, ("balanced",))
            totals = np.bincount(self.y, weights, len(self.classes))
            factors = totals.mean() / np.where(totals > 0, totals, np.inf)
        product = read_weights(weights * factors[self.y], len(self.y))
        return replace(
            self, weights=product, only_class_weights=self.weights is None, class_factors=factors
        )

    def with_table(self, table: PreparedTable) -> Self:
        prepared = TrainingTable(table, self.objective.targets, self.y, self.weights)
        return replace(self, X=table.X, prepared=prepared)

    def encoded(self) -> Self:
        """The dataset with the encoded columns as X, for estimators that need numbers."""
        table = copy.copy(self.table)
        table.X = table.values
        return replace(self, X=table.X, prepared=table)

    def take(self, rows: np.ndarray) -> Self:
        """The dataset of these rows, whose scales and relevance are computed afresh."""
        weights, positions = (
            None if a is None else a[rows] for a in (self.weights, self.positions)
        )
        some = replace(self, y=self.y[rows], weights=weights, positions=positions, whole=None)
        if self.prepared is None:
            return replace(some, X=take_rows(self.X, rows))
        return some.with_table(self.prepared.take(rows))

    def draw_among(
        self, rows: np.ndarray, most: float, state: np.random.RandomState
    ) -> np.ndarray | None:
        """Draw about `most` positions in `rows` with non-zero weight, or None if all are kept."""
        most = max(most, _MIN_DRAWN_ROWS)
        if len(rows) <= most or len(places := np.flatnonzero(self.unit_weights[rows])) <= most:
            return None
        random = np.random.default_rng(draw_seed(state))
        kept = random.choice(places, int(most), replace=False)
        if self.classes is not None:
            # A class that the draw missed gets one row, so that it stays possible.
            y = self.y[rows]
            missed = places[np.bincount(y[kept], minlength=len(self.classes))[y[places]] == 0]
            kept = np.append(kept, missed[np.unique(y[missed], return_index=True)[1]])
        return np.sort(kept)

    def draw_rows(self, most: float, state: np.random.RandomState) -> np.ndarray:
        """Draw up to `most` rows of positive weight, always including the table's whole sample."""
        rows, sample = np.flatnonzero(self.unit_weights), self.table.sample
        if len(rows) <= max(most, len(sample)):
            return rows
        others = np.setdiff1d(rows, sample, assume_unique=True)
        random = np.random.default_rng(draw_seed(state))
        return np.union1d(sample, random.choice(others, max(int(most) - len(sample), 0), False))
