"""Fitting, tuning and predicting with a kernel-weighted mean: the body of Cobra and MixCobra."""

import math
from abc import abstractmethod

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from consensio._consensio_native import cobra as native
from consensio._core.checks import check_choice, check_number
from consensio._core.folds import TooFewRowsError
from consensio._core.inputs import Table
from consensio._core.numerics import as_native, center_and_spread, subsample
from consensio._core.threads import thread_count
from consensio._model.kernel_sums import Kernel, Term, place
from consensio.combiners.base import CLASSIFICATION, Sample
from consensio.combiners.cobra.base import KernelCombiner
from consensio.combiners.cobra.criterion import (
    Criterion,
    MeanLoss,
    OwnLoss,
    named_loss,
    weighted_means,
)
from consensio.combiners.cobra.reference import TrainingRows, common_axes, directions, unscaled_axes
from consensio.combiners.cobra.search import Search, search
from consensio.combiners.cobra.trials import (
    Folds,
    Tuning,
    held_out_rows,
    is_splitter,
    read_folds,
    splits_among,
)
from consensio.combiners.linear import least_squares

_KERNELS = [
    "gaussian",
    "exponential",
    "cauchy",
    "reverse_cosh",
    "epanechnikov",
    "biweight",
    "triweight",
    "cobra",
]
_KERNEL_ALIASES = {"rbf": "gaussian", "radial": "gaussian", "triangular": "epanechnikov"}
DISTANCES = [
    "sqeuclidean",
    "euclidean",
    "manhattan",
    "chebyshev",
    "minkowski",
    "cosine",
    "hamming",
    "agreement",
]

# The stacking weights only scale the distances, so they are fitted on at most this many targets.
_MAX_STACKED = 200_000
# Huber's usual threshold, and the median absolute error, in standard deviations of normal errors.
_HUBER_DELTA, _MEDIAN_NORMAL_ERROR = 1.345, 0.6745


class Smoother(KernelCombiner):
    """A Nadaraya-Watson smoother. Subclasses have Cobra's parameters, and define its distances."""

    @abstractmethod
    def _given_bandwidths(self) -> dict[str, np.ndarray | None]:
        """For each term, its parameter's name and the values that the user gave."""

    @abstractmethod
    def _record(self, found: Search, losses: np.ndarray) -> None:
        """Set the public attributes of the search, whose `losses` are now in the user's unit."""

    def _folds(self, sample: Sample, rows: np.ndarray, seed: int) -> Folds:
        if is_splitter(self.cv):
            return splits_among(rows, self.cv, sample, seed)
        return read_folds(self.cv)

    def _fit_space(self, pilot: Sample, random: np.random.Generator) -> None:
        self._read_options()
        self._fit_units(pilot, random)
        self._terms, start = [], 0
        first = None if pilot.inputs is None else pilot.inputs[:1]
        for block, width in self._blocks(pilot.predictions[:1], first):
            columns = range(start, start := start + self._join([(block, width)]).shape[1])
            term = read_term(self.distance, columns, width, self.minkowski_power, self.agreement)
            self._terms.append(term)

    def _read_options(self) -> None:
        check_choice("distance", self.distance, DISTANCES)
        check_choice("scale", self.scale, ["weighted", "spread", None])
        check_choice("search", self.search, ["grid", "gradient"])
        self._kernel = read_kernel(self.kernel, self.kernel_power, self.threshold)
        if self.search == "gradient" and self.kernel == "cobra":
            raise ValueError("kernel='cobra' is a step, which has no gradient. Use search='grid'.")
        self._epsilon = check_number("epsilon", self.epsilon)
        self._distance = self.distance

    def _fit_units(self, sample: Sample, random: np.random.Generator) -> None:
        """Fix the units of the target and of the distances."""
        weights, center, unit = sample.weights, 0.0, 0.0
        self._neutral = sample.mean_target if sample.n_classes else np.zeros(1)
        if not sample.n_classes:
            center, unit = map(float, center_and_spread(sample.y, weights))
        # A positive epsilon shrinks predictions toward zero, so the target is then not centred.
        self._origin = 0.0 if self._epsilon else float(center)
        self._unit = float(unit or abs(center) or 1.0)
        values = sample.predictions.reshape(len(weights), -1)
        if self.distance == "hamming":
            self._prediction_axes = None
        elif self.scale is None:
            self._prediction_axes = unscaled_axes(values)
        else:
            shares = np.repeat(self._expert_shares(sample, random), max(sample.n_classes, 1))
            self._prediction_axes = common_axes(values, weights, center, shares)

    def _expert_shares(self, sample: Sample, random: np.random.Generator) -> np.ndarray:
        n_experts = self.n_features_in_
        # An expert with no weight would always agree, so the agreement rule treats all alike.
        if self.scale == "weighted" and self.distance != "agreement":
            n_outputs = max(sample.n_classes, 1)
            rows = subsample(len(sample.y), _MAX_STACKED // n_outputs, random)
            mean = sample.mean_target
            design = (sample.predictions[rows] - mean).swapaxes(1, -1).reshape(-1, n_experts)
            truth = np.eye(n_outputs)[sample.y[rows]] if sample.n_classes else sample.y[rows]
            weights = np.repeat(sample.weights[rows], n_outputs)
            stack = least_squares(design, (truth - mean).ravel(), weights, positive=True)
            if stack.any():
                return stack / stack.sum()
        return np.full(n_experts, 1 / n_experts)

    def _blocks(self, predictions: np.ndarray, inputs: Table) -> list[tuple[np.ndarray, int]]:
        """For each term, its scaled columns and how many of them an expert has."""
        if self._prediction_axes is None:
            return [(predictions.argmax(axis=2) if predictions.ndim == 3 else predictions, 1)]
        scaled = place(self._prediction_axes, predictions.reshape(len(predictions), -1))
        return [(scaled, len(self._neutral))]

    def _join(self, blocks: list[tuple[np.ndarray, int]]) -> np.ndarray:
        parts = [directions(b) if self._distance == "cosine" else b for b, _ in blocks]
        return as_native(np.hstack(parts) if len(parts) > 1 else parts[0])

    def _points(self, predictions: np.ndarray, inputs: Table) -> np.ndarray:
        return self._join(self._blocks(predictions, inputs))

    def _training_rows(self, sample: Sample) -> TrainingRows:
        return TrainingRows(
            self._points(sample.predictions, sample.inputs),
            sample.weights,
            lambda rows: self._payload(sample.y[rows]),
            discrete=self.distance == "hamming",
        )

    def _payload(self, y: np.ndarray) -> np.ndarray:
        """The summands of each row: a one, then the standardised target or the one-hot class."""
        if self.task_ == CLASSIFICATION:
            return np.column_stack([np.ones(len(y)), y[:, None] == np.arange(len(self._neutral))])
        return np.column_stack([np.ones(len(y)), (y - self._origin) / self._unit])

    def _restore(self, means: np.ndarray) -> np.ndarray:
        if self.task_ == CLASSIFICATION:
            return means.clip(0, 1)
        return self._origin + self._unit * means[:, 0]

    def _tune(self, tuning: Tuning) -> None:
        sample, given = tuning.sample, self._given_bandwidths()
        fixed = all(values is not None and len(values) == 1 for values in given.values())
        if not fixed and sample.groups is not None and not np.ptp(sample.groups):
            raise TooFewRowsError(
                "Every row is in one group, so none can be held out to tune on. Drop `groups`, or "
                "fix the bandwidth."
            )
        trials = tuning.trials(self._terms, self._kernel, brief=fixed)
        rows = held_out_rows(trials)
        y, weights = sample.y[rows], sample.weights[rows]
        loss: MeanLoss | OwnLoss
        if callable(self.loss):
            truth = self.classes_[y] if sample.n_classes else y
            loss, degree = OwnLoss(self.loss, truth, weights, self._restore), 0
        else:
            row_loss, degree = named_loss(self.loss, bool(sample.n_classes))
            parameter = self._loss_parameter(sample, rows)
            loss = MeanLoss(row_loss, parameter, self._payload(y)[:, 1:], weights / weights.sum())
        objective = Criterion(trials, loss, self._epsilon, self._neutral)
        found = search(objective, given, self.search)
        self._bandwidths, self._shares = found.best[None].copy(), [1.0]
        with np.errstate(over="ignore", invalid="ignore"):
            factor = np.float64(self._unit) ** degree
            self._record(found, np.where(found.losses == 0, 0.0, found.losses * factor))

    def _loss_parameter(self, sample: Sample, rows: np.ndarray) -> float:
        if self.loss != "huber":
            return check_number("quantile", self.quantile, 0, 1, above=True)
        if self.huber_delta is not None:
            return check_number("huber_delta", self.huber_delta, above=True) / self._unit
        errors = np.abs(sample.predictions[rows] - sample.y[rows, None])
        typical = np.median(errors, axis=0).min() / self._unit / _MEDIAN_NORMAL_ERROR
        return _HUBER_DELTA * (typical or 1.0)

    def _predict(self, predictions: np.ndarray, inputs: Table) -> np.ndarray:
        means = weighted_means(self._pairs(predictions, inputs), self._epsilon, self._neutral)
        return self._restore(means[:, 0, 0])

    @available_if(lambda self: self._known_task() != CLASSIFICATION)
    def predict_quantiles(
        self, predictions: Table, quantiles: ArrayLike = (0.05, 0.5, 0.95), *, inputs: Table = None
    ) -> np.ndarray:
        """Quantiles of the training targets under each row's kernel weights.

        Parameters
        ----------
        predictions : array-like of shape (rows, experts)
        quantiles : float or array-like of shape (levels,), default=(0.05, 0.5, 0.95)
        inputs : table, optional

        Returns
        -------
        ndarray of shape (rows, levels), or (rows,) for one number
            The least target at which the running weight reaches each level.
        """
        levels = [check_number("quantiles", level, 0, 1) for level in np.ravel(quantiles).tolist()]
        rising, positions = np.unique(levels, return_inverse=True)
        check_is_fitted(self, "task_")
        targets, mass = self._members["targets"], self._members["mass"]
        order = np.argsort(targets, kind="stable")
        pairs = self._member_pairs(predictions, inputs, order)
        found = native.quantiles(pairs, self._shares, mass[order], rising.tolist(), thread_count())
        return targets[order[found[:, positions.reshape(np.shape(quantiles))]]]


def read_kernel(name: str, power: float, threshold: float) -> Kernel:
    check_choice("kernel", name, [*_KERNELS, *_KERNEL_ALIASES])
    power = check_number("kernel_power", power, 0.01, 100)
    threshold = check_number("threshold", threshold, above=True)
    return _KERNEL_ALIASES.get(name, name), threshold if name == "cobra" else power


def read_term(distance: str, columns: range, width: int, power: float, agreement: float) -> Term:
    """The native form of a distance over `columns`, of which each expert has `width`."""
    order = check_number("minkowski_power", power, 0.1, 1e6)
    agreement = check_number("agreement", agreement, 0, 1, above=True)
    if distance == "agreement":
        # 0.28 * 25 is a hair above 7, and must not round up to 8.
        order = max(1, math.ceil(agreement * (len(columns) // width) - 1e-9))
    # Cosine distance is the squared distance between directions.
    name = "sqeuclidean" if distance == "cosine" else distance
    return name, columns.start, columns.stop, float(order), width
