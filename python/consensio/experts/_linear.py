"""Ridge regression and its generalisations, on the ranks and values of the columns."""

from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np
from scipy import linalg, optimize

from consensio._core import Seed, Split, check_number
from consensio._ensemble import TableClassifier, TableModel, TableRegressor, Training
from consensio._loss import Loss, SquaredError
from consensio._table import Kinds, PreparedTable
from consensio.experts._task import Task, widened
from consensio.experts._workers import workers

_PENALTIES = np.logspace(-3, 5, 17)
_MOST_FEATURES = 400
_MOST_ROWS, _MOST_CELLS, _CELLS_A_SECOND = 200_000, 4e6, 5e5
# Hundreds of classes get fewer steps of descent, which bounds the scores computed in all.
_STEPS, _MOST_SCORES = (8, 60), 2e7
# Far enough to follow a trend, and near enough that one wild value does bounded harm.
_MARGIN = 0.5

_SHARED_DOC = """
    It minimises Σ weight · loss + alpha / 2 · h · ‖slopes‖² on standardised features, where h is
    the loss's mean curvature. One model is fitted for each fold, and their mean is kept. Of more
    than 400 features, each keeps those most correlated with the target.

    Parameters
    ----------
    alpha : float, optional
        By default the folds choose it, by least squares.
    monotonic_cst : dict or array-like, optional
        1 for a column in which predictions never fall, and -1 for one in which they never rise.
    columns : dict, optional
        How to read the named columns.
    random_state : int or RandomState, optional

    Attributes
    ----------
    alpha_ : float
"""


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
        features = np.sort(np.argsort(-strength, kind="stable")[:_MOST_FEATURES])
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
        """The held-out squared error under each penalty."""
        design, wanted = self.centered(X, self.test), response[self.test] - self.level
        squares = [np.sum((design @ self.ridge(a) - wanted) ** 2, axis=1) for a in _PENALTIES]
        return np.array(squares) @ weights[self.test]


class _Linear(TableModel):
    _relative_cost: ClassVar[float] = 0.3

    def __init__(
        self,
        *,
        alpha: float | None = None,
        monotonic_cst: object = None,
        columns: Kinds | None = None,
        random_state: Seed = None,
    ) -> None:
        self.alpha = alpha
        self.monotonic_cst = monotonic_cst
        self.columns = columns
        self.random_state = random_state

    def _fit_prepared(self, training: Training) -> np.ndarray:
        values = training.table.values
        cells = min(_MOST_CELLS, training.deadline.remaining * _CELLS_A_SECOND)
        most_rows = min(_MOST_ROWS, cells / max(values.shape[1], training.loss.n_outputs))
        task = Task.of(training, most_rows, margin=_MARGIN)
        values, self._output = values[task.rows], task.output
        self._scaling = training.scaling(clip=training.classes is not None)
        if training.classes is None:
            extremes = np.array([values.min(axis=0), values.max(axis=0)])
            self._scaling = replace(self._scaling, bounds=widened(extremes, _MARGIN))
        # The rank of a two-valued column repeats its value.
        useful = np.flatnonzero(np.append(~self._scaling.binary, np.ones(values.shape[1], bool)))
        X = self._scaling.standardize(values)[:, useful]
        signs = training.monotonic
        signs = None if signs is None else np.tile(signs, 2)[useful]
        # The gradient at the baseline: the centred target, for least squares.
        start = np.tile(task.output.baseline, (len(X), 1))
        response = -task.loss.derivatives(task.y, start)[0]
        with workers() as executor:
            folds = list(executor.map(partial(_Fold.of, X, response, task.weights), task.splits))
            if self.alpha is None:
                errors = executor.map(lambda fold: fold.errors(X, response, task.weights), folds)
                self.alpha_ = float(_PENALTIES[np.argmin(sum(errors))])
            else:
                self.alpha_ = check_number("alpha", self.alpha, above=True)
            solutions = list(executor.map(partial(_solve, task, X, self.alpha_, signs), folds))
        self._slopes = np.zeros((task.loss.n_outputs, 2 * values.shape[1]))
        self._intercept = np.mean([intercept for _, intercept, _ in solutions], axis=0)
        parts = []
        for fold, (slopes, _, scores) in zip(folds, solutions, strict=True):
            self._slopes[:, useful[fold.features]] += slopes.T / len(folds)
            parts.append((fold.test, task.output.from_scores(scores)))
        return task.held_out(parts)

    def _predict_prepared(self, table: PreparedTable) -> np.ndarray:
        # Unlike BLAS, einsum adds a row's terms in one order, whatever the batch.
        scores = np.einsum("nf,of->no", table.features(self._scaling), self._slopes)
        return self._output.from_scores(scores + self._intercept)


def _solve(
    task: Task, X: np.ndarray, alpha: float, signs: np.ndarray | None, fold: _Fold
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One fold's slopes, its intercept, and its held-out scores."""
    if isinstance(task.loss, SquaredError) and signs is None:
        slopes, level = fold.ridge(alpha), fold.level
    else:
        design = fold.centered(X, fold.train)
        descend = partial(_descend, task, fold, design, alpha, signs)
        slopes, level = descend(task.loss)
        if not task.loss.n_classes:
            fitted = task.loss.inverse_link(design @ slopes + level + task.output.baseline)
            rescaled = task.loss.scaled_to(task.y[fold.train] - fitted, task.weights[fold.train])
            if rescaled != task.loss:
                slopes, level = descend(rescaled)
    return slopes, level - fold.means @ slopes, fold.centered(X, fold.test) @ slopes + level


def _descend(
    task: Task, fold: _Fold, design: np.ndarray, alpha: float, signs: np.ndarray | None, loss: Loss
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
        value = weights @ loss.objective(y, scores) + np.sum(pull * slopes) / 2
        slope = basis.T @ (design.T @ gradient + pull)
        return value, np.append(slope, level_unit * gradient.sum(axis=0))

    def check_time(_: np.ndarray) -> None:
        if task.training.deadline.passed:
            raise StopIteration

    n_steps = int(np.clip(_MOST_SCORES / hessian.size, *_STEPS))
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


class LinearRegressor(_Linear, TableRegressor):
    __doc__ = f"""A linear model, which follows a trend past the training range by half its width.
    {_SHARED_DOC}"""


class LinearClassifier(_Linear, TableClassifier):
    __doc__ = f"Logistic regression.\n{_SHARED_DOC}"
