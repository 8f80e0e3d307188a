"""Ridge regression and its generalisations, on the ranks and values of the columns."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from scipy import linalg, optimize

from consensio._core.checks import check_number
from consensio._core.folds import Split
from consensio._core.threads import workers
from consensio._data.budget import Budget, Pace
from consensio._data.dataset import Dataset
from consensio._data.validation import Validation
from consensio._learn.learner import Learned, Learner
from consensio._learn.task import Task, widened
from consensio._model.experts import Linear
from consensio._objective.objective import Objective

_PENALTIES = np.logspace(-3, 5, 17)
_MAX_FEATURES = 400
_MAX_ROWS, _MAX_VALUES = 200_000, 4e6
# L-BFGS takes `_MAX_SCORES` / (rows * outputs) steps, clipped to `_STEPS`, to bound its time.
_STEPS, _MAX_SCORES = (8, 60), 2e7
# Extrapolation stops at this share of the training range beyond each end. That is far enough to
# follow a trend, and bounds the harm of one outlier.
_MARGIN = 0.5


@dataclass(frozen=True, eq=False, kw_only=True)
class LinearLearner(Learner):
    cost = 0.3

    alpha: float | None

    def fit(self, dataset: Dataset, validation: Validation, budget: Budget) -> Learned:
        signs, values = self.encoded_signs(dataset), dataset.table.values
        width = max(values.shape[1], dataset.objective.n_outputs)
        most_rows = min(_MAX_VALUES, budget.affords(Pace.LINEAR_VALUES)) / width
        task = Task.of(dataset, validation, min(_MAX_ROWS, most_rows), _MARGIN)
        values, scaling = values[task.rows], dataset.table.scaling(dataset.classes is not None)
        if dataset.classes is None:
            extremes = np.array([values.min(axis=0), values.max(axis=0)])
            scaling = replace(scaling, bounds=widened(extremes, _MARGIN))
        # A binary column's rank is collinear with its value, so the rank is left out.
        useful = np.flatnonzero(np.append(~scaling.binary, np.ones(values.shape[1], bool)))
        X = scaling.standardize(values)[:, useful]
        signs = None if signs is None else np.tile(signs, 2)[useful]
        # The response is the negative gradient at the baseline, or for least squares the centred y.
        response = -task.objective.derivatives(task.y, np.tile(task.output.baseline, (len(X), 1)))[
            0
        ]
        with workers() as executor:
            folds = list(executor.map(partial(_Fold.of, X, response, task.weights), task.splits))
            if self.alpha is None:
                errors = executor.map(lambda fold: fold.errors(X, response, task.weights), folds)
                alpha = float(_PENALTIES[np.argmin(sum(errors))])
            else:
                alpha = check_number("alpha", self.alpha, above=True)
            solutions = list(executor.map(partial(_solve, task, X, alpha, signs, budget), folds))
        mean_slopes, parts = np.zeros((task.objective.n_outputs, 2 * values.shape[1])), []
        for fold, (slopes, _, scores) in zip(folds, solutions, strict=True):
            mean_slopes[:, useful[fold.features]] += slopes.T / len(folds)
            parts.append((fold.test, task.output.from_scores(scores)))
        intercept = np.mean([intercept for _, intercept, _ in solutions], axis=0)
        model = Linear(scaling, mean_slopes, intercept, task.output, alpha)
        return Learned(model, task.out_of_fold(parts))


@dataclass(frozen=True)
class _Fold:
    """The least-squares problem of one fold, in the eigenvectors of its Gram matrix."""

    train: np.ndarray
    test: np.ndarray
    #: The features in use, with their means, and the mean response.
    features: np.ndarray
    means: np.ndarray
    level: np.ndarray
    eigenvalues: np.ndarray
    eigenvectors: np.ndarray
    #: The products of the eigenvectors' scores with the response.
    products: np.ndarray

    @classmethod
    def of(cls, X: np.ndarray, response: np.ndarray, weights: np.ndarray, split: Split) -> Self:
        train, test = split
        design, weights = X[train], weights[train]
        means, level = weights @ design / weights.sum(), weights @ response[train] / weights.sum()
        roots = np.sqrt(weights)[:, None]
        design -= means
        design *= roots
        products = design.T @ ((response[train] - level) * roots)
        strength = np.sum(products**2, axis=1)
        features = np.sort(np.argsort(-strength, kind="stable")[:_MAX_FEATURES])
        design = design[:, features]
        eigenvalues, eigenvectors = linalg.eigh(design.T @ design, driver="evd")
        products = eigenvectors.T @ products[features]
        return cls(
            train,
            test,
            features,
            means[features],
            level,
            eigenvalues.clip(0),
            eigenvectors,
            products,
        )

    def centered(self, X: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return X[np.ix_(rows, self.features)] - self.means

    def ridge(self, alpha: float) -> np.ndarray:
        return self.eigenvectors @ (self.products / (self.eigenvalues + alpha)[:, None])

    def errors(self, X: np.ndarray, response: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The squared error on the fold's test rows under each penalty."""
        design, wanted = self.centered(X, self.test), response[self.test] - self.level
        squares = [np.sum((design @ self.ridge(a) - wanted) ** 2, axis=1) for a in _PENALTIES]
        return np.array(squares) @ weights[self.test]


def _solve(
    task: Task, X: np.ndarray, alpha: float, signs: np.ndarray | None, budget: Budget, fold: _Fold
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One fold's slopes, its intercept, and the scores of its test rows."""
    if task.objective.is_quadratic and signs is None:
        slopes, level = fold.ridge(alpha), fold.level
    else:
        design = fold.centered(X, fold.train)
        descend = partial(_descend, task, fold, design, alpha, signs, budget)
        slopes, level = descend(task.objective)
        if not task.objective.n_classes:
            fitted = task.objective.inverse_link(design @ slopes + level + task.output.baseline)
            rescaled = task.objective.scaled_to(
                task.y[fold.train] - fitted, task.weights[fold.train]
            )
            if rescaled != task.objective:
                slopes, level = descend(rescaled)
    return slopes, level - fold.means @ slopes, fold.centered(X, fold.test) @ slopes + level


def _descend(
    task: Task,
    fold: _Fold,
    design: np.ndarray,
    alpha: float,
    signs: np.ndarray | None,
    budget: Budget,
    loss: Objective,
) -> tuple[np.ndarray, np.ndarray]:
    """Slopes and intercept by L-BFGS-B, in coordinates that make the first Hessian the identity.

    Under sign constraints the coordinates are only scaled, so that the constraints stay bounds.
    """
    y, weights, baseline = task.y[fold.train], task.weights[fold.train], task.output.baseline
    hessian = loss.derivatives(y, np.tile(baseline, (len(y), 1)))[1]
    curvature = float(np.average(hessian.mean(axis=1), weights=weights))
    shape, bounds = (len(fold.features) + 1, loss.n_outputs), None
    if signs is None:
        basis = fold.eigenvectors / np.sqrt(curvature * (fold.eigenvalues + alpha))
    else:
        basis = np.diag(1 / np.sqrt(curvature * (fold.eigenvectors**2 @ fold.eigenvalues + alpha)))
        signs = np.append(signs[fold.features], 0)
        bounds = optimize.Bounds(np.where(signs > 0, 0, -np.inf), np.where(signs < 0, 0, np.inf))
    level_unit = 1 / np.sqrt(curvature * weights.sum())

    def unpack(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        point = point.reshape(shape)
        return basis @ point[:-1], level_unit * point[-1]

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        slopes, level = unpack(point)
        scores = design @ slopes + (level + baseline)
        gradient = loss.derivatives(y, scores)[0] * weights[:, None]
        pull = alpha * curvature * slopes
        value = weights @ loss.smoothed(y, scores) + np.sum(pull * slopes) / 2
        slope = basis.T @ (design.T @ gradient + pull)
        return value, np.append(slope, level_unit * gradient.sum(axis=0))

    def check_time(_: np.ndarray) -> None:
        if budget.passed:
            raise StopIteration

    n_steps = int(np.clip(_MAX_SCORES / hessian.size, *_STEPS))
    found = optimize.minimize(
        objective,
        np.zeros(shape).ravel(),
        jac=True,
        method="L-BFGS-B",
        bounds=bounds,
        callback=check_time,
        options={"maxiter": n_steps, "ftol": 1e-5},
    )
    return unpack(found.x)
