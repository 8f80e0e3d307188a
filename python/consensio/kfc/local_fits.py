"""The F step of KFC: fitting a built-in model, or the user's estimator, in every cluster.

The built-in models read the full data only through sums (a `Total`), so the rows may be in memory
or on a Dask cluster.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special
from sklearn.base import BaseEstimator

from consensio._consensio_native import kfc as native
from consensio._core.checks import progress
from consensio._core.memory import Total, batches, total_over
from consensio._core.numerics import as_native
from consensio._core.threads import serial_blas, thread_count
from consensio._data.dataset import Dataset, EncodedBlock, WholeTable, sample_rows, sample_size
from consensio._learn.learner import fit_expert
from consensio._model.adapted import blamed_on, predict_expert
from consensio._model.scaling import Scaling
from consensio._objective.losses import LogLoss
from consensio.kfc.models import LOCAL_MODEL, Layout, LinearModels, OwnFit, OwnModels
from consensio.kfc.views import Clustering

# The global model reads the values and the ranks of this many columns, the most relevant first. Its
# cost for each class is the square of their number, so many classes get fewer.
_GLOBAL_VALUES = 320
_GLOBAL_RANKS = 48
_MIN_GLOBAL_VALUES = 80
_LOCAL_INPUTS = 23

_GLOBAL_PENALTIES = (1000.0, 100.0, 10.0, 1.0, 0.1)
_GLOBAL_INTERCEPT_PENALTY = 1e-3
_LOCAL_PENALTY = {False: 0.3, True: 3.0}
_LOCAL_INTERCEPT_PENALTY = 0.1
# Newton's method takes its last step once a step promises less than this fall in the summed loss.
_TOLERANCE = 0.05
_MAX_STEPS = 30


@dataclass(frozen=True)
class DesignRows:
    """A block of training rows, with their design and their clusters."""

    layout: Layout
    #: (rows, outputs): standardised numbers, or class indicators.
    targets: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True)
class _Models:
    """The local models for one output or, if `base` is None, the global model for it."""

    output: int
    logistic: bool
    base: np.ndarray | None
    #: (clusters, terms).
    coefficients: np.ndarray

    def native_arguments(self, block: DesignRows) -> tuple[Layout, dict[str, object]]:
        layout, (n_rows, n_columns) = block.layout, block.layout["design"].shape
        if self.base is None:
            offsets = np.zeros(n_rows)
            layout = layout | {
                "labels": np.zeros((1, n_rows, 1), np.uint32),
                "shares": None,
                "inputs": np.arange(n_columns, dtype=np.uint32)[None],
                "sizes": np.ones(1, np.uint32),
            }
        else:
            offsets = np.einsum("nj,j->n", layout["design"], self.base)
        return layout, {
            "offsets": offsets,
            "targets": as_native(block.targets[:, self.output]),
            "weights": block.weights,
            "logistic": self.logistic,
            "coefficients": as_native(self.coefficients),
        }


def _moments(block: DesignRows, models: _Models, active: np.ndarray, cross: bool) -> tuple:
    return native.moments(*models.native_arguments(block), active, cross, thread_count())


def _solve(hessians: np.ndarray, penalty: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Solutions in the shape of `sides`: (systems, right-hand sides, terms)."""
    matrices = hessians + np.diag(penalty)
    if len(matrices) == 1:
        # The global model is one large system, for which LAPACK beats our batched SIMD solver.
        return as_native(np.linalg.solve(matrices, sides.mT).mT)
    return native.solve(as_native(matrices), as_native(sides), thread_count())


def _invert(hessians: np.ndarray, penalty: np.ndarray) -> np.ndarray:
    return _solve(hessians, penalty, np.broadcast_to(np.eye(len(penalty)), hessians.shape))


def _damped_newton(models: _Models, penalty: np.ndarray, total: Total) -> np.ndarray:
    """Coefficients near the logistic optimum. A step that raises a model's loss is halved."""
    coefficients, steps = models.coefficients.copy(), np.zeros_like(models.coefficients)
    least, active = np.full(len(steps), np.inf), np.ones(len(steps), bool)
    for _ in range(_MAX_STEPS):
        trial = replace(models, coefficients=coefficients)
        hessians, descent, loss = total(_moments, trial, active, False)
        loss += coefficients**2 @ penalty / 2
        worse, better = active & (loss > least), active & (loss <= least)
        steps[worse] /= 2
        coefficients[worse] -= steps[worse]
        descent = (descent - penalty * coefficients)[better]
        least[better] = loss[better]
        steps[better] = _solve(hessians[better], penalty, descent[:, None])[:, 0]
        coefficients[better] += steps[better]
        active[better] = (steps[better] * descent).sum(axis=1) / 2 > _TOLERANCE
        if not active.any():
            break
    return coefficients


def _minimize(
    models: _Models, penalty: np.ndarray, total: Total, inputs: np.ndarray | None = None
) -> tuple[_Models, np.ndarray, np.ndarray]:
    """The fitted models, their Hessians, and their terms' products with every design column.

    The products cover every design column only if each model's `inputs` are given. Otherwise they
    are the Hessians.
    """
    if models.logistic:
        models = replace(models, coefficients=_damped_newton(models, penalty, total))
    every = np.ones(len(models.coefficients), bool)
    cross, descent, _ = total(_moments, models, every, inputs is not None)
    hessians = cross if inputs is None else np.take_along_axis(cross, inputs[:, None], axis=2)
    step = _solve(hessians, penalty, (descent - penalty * models.coefficients)[:, None])[:, 0]
    return replace(models, coefficients=models.coefficients + step), hessians, cross


def _leave_one_out_shifts(model: _Models, inverse: np.ndarray, block: DesignRows) -> np.ndarray:
    """How the global coefficients move when each row is left out, as (rows, design columns)."""
    design = block.layout["design"]
    fitted, curvature = design @ model.coefficients[0], block.weights
    if model.logistic:
        fitted = special.expit(fitted)
        curvature = curvature * fitted * (1 - fitted)
    solved = design @ inverse
    rest = np.maximum(1 - curvature * np.einsum("nj,nj->n", solved, design), 1e-12)
    return solved * (block.weights * (fitted - block.targets[:, model.output]) / rest)[:, None]


def _left_out_scores(model: _Models, shifts: np.ndarray, block: DesignRows) -> np.ndarray:
    return np.einsum("nj,nj->n", block.layout["design"], model.coefficients + shifts)


def _fit_global(
    output: int, logistic: bool, sample: DesignRows, total: Total
) -> tuple[_Models, np.ndarray]:
    """Fit the global model with the penalty of least leave-one-out loss on the `sample`.

    Also return how the coefficients change when each of the sample's rows is left out.
    """
    n_columns, targets = sample.layout["design"].shape[1], sample.targets[:, output]
    model = _Models(output, logistic, None, np.zeros((1, n_columns)))
    best: tuple[float, np.ndarray, _Models] | None = None
    for strength in _GLOBAL_PENALTIES:
        penalty = np.append(_GLOBAL_INTERCEPT_PENALTY, np.full(n_columns - 1, strength))
        model, hessian, _ = _minimize(model, penalty, total_over(sample))
        scores = _left_out_scores(
            model, _leave_one_out_shifts(model, _invert(hessian, penalty)[0], sample), sample
        )
        losses = np.logaddexp(0, scores) - targets * scores if logistic else (scores - targets) ** 2
        if best is not None and sample.weights @ losses >= best[0]:
            break
        best = sample.weights @ losses, penalty, model
    assert best is not None
    _, penalty, model = best
    model, hessian, _ = _minimize(model, penalty, total)
    return model, _leave_one_out_shifts(model, _invert(hessian, penalty)[0], sample)


@serial_blas
def _fit_output(
    output: int, sample: DesignRows, total: Total, *, logistic: bool, leave_one_out: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """The global coefficients, the local corrections, and the `sample`'s leave-one-out scores.

    The sample is some or all of the rows behind `total`. Its scores are (rows, 1 + views).
    """
    overall, shifts = _fit_global(output, logistic, sample, total)
    inputs = np.repeat(sample.layout["inputs"], sample.layout["sizes"], axis=0)
    penalty = np.full(inputs.shape[1], _LOCAL_PENALTY[logistic])
    penalty[0] = _LOCAL_INTERCEPT_PENALTY
    base = overall.coefficients[0]
    start = _Models(output, logistic, base, np.zeros(inputs.shape))
    local, hessians, cross = _minimize(start, penalty, total, inputs if leave_one_out else None)
    if not leave_one_out:
        return base, local.coefficients, None
    scores = native.leave_one_out(
        *local.native_arguments(sample), _invert(hessians, penalty), cross, shifts, thread_count()
    )
    anchor = _left_out_scores(overall, shifts, sample)
    return base, local.coefficients, np.column_stack([anchor, scores.T])


def choose_inputs(
    clustering: Clustering, sample: Dataset, orders: list[np.ndarray], random: np.random.RandomState
) -> tuple[np.ndarray, np.ndarray]:
    """The `features` that make the design, and which of them are each view's `inputs`.

    Each view takes the first columns of its random order in `orders`, as ranks or as values.
    """
    scaling, n_columns = clustering.scaling, len(clustering.relevance)
    best_first = np.argsort(-clustering.relevance, kind="stable")
    n_valued = max(int(_GLOBAL_VALUES / sample.objective.n_outputs**0.5), _MIN_GLOBAL_VALUES)
    valued = best_first[:n_valued]
    # With clip=False no ranks are used, since they are flat beyond the data and cannot extrapolate.
    ranked = valued[_unevenly_spread(sample.X, scaling)[valued]][: _GLOBAL_RANKS * scaling.clip]
    # `places` has each column's position in the design: first as a value, then as a rank if it has
    # one. The intercept is at 0.
    places = np.zeros((2, n_columns), np.uint32)
    places[:, valued] = 1 + np.arange(len(valued))
    places[1, ranked] = 1 + len(valued) + np.arange(len(ranked))
    drawn = (places[random.randint(2), order] for order in orders)
    inputs = np.array([[0, *columns[columns > 0][:_LOCAL_INPUTS]] for columns in drawn], np.uint32)
    return np.concatenate([n_columns + valued, ranked]), inputs


def _unevenly_spread(X: np.ndarray, scaling: Scaling) -> np.ndarray:
    """Flag the columns whose ranks are not nearly linear in their values.

    An evenly spread column's ranks differ from its values only by sampling noise, which the global
    model would fit.
    """
    ranks, values = np.split(scaling.standardize(X), 2, axis=1)
    shared = np.einsum("nj,nj->j", ranks, values) ** 2
    return shared < 0.99 * (ranks**2).sum(axis=0) * (values**2).sum(axis=0)


def fit_linear_models(
    models: LinearModels,
    dataset: Dataset,
    whole: WholeTable | None = None,
    *,
    leave_one_out: bool = False,
    verbose: bool = False,
) -> tuple[LinearModels, np.ndarray]:
    """Fit the coefficients. With `leave_one_out`, also predict each of the `sample_rows`.

    If there is a `whole` table, the models are fitted to that, and `dataset` is its sample.
    """
    few = dataset.take(sample_rows(len(dataset)))
    (sample,) = blocks = list(_design_rows(models, few.X, few.y, few.weights))
    if len(few) < len(dataset):
        blocks = list(_design_rows(models, dataset.X, dataset.y, dataset.weights))
    total = total_over(*blocks) if whole is None else partial(whole.total, _on_design, models)
    options = {"logistic": models.target is None, "leave_one_out": leave_one_out}
    outputs = progress(
        range(sample.targets.shape[1]), verbose=verbose, label="Fitting local models"
    )
    fits = [_fit_output(output, sample, total, **options) for output in outputs]
    base, local, scores = zip(*fits, strict=True)
    left_out = models.from_scores(np.stack(scores, axis=2)) if leave_one_out else np.empty(0)
    return replace(models, base=np.stack(base), local=np.stack(local, axis=1)), left_out


def _design_rows(
    models: LinearModels, X: np.ndarray, y: np.ndarray, weights: np.ndarray | None
) -> Iterator[DesignRows]:
    weights = np.ones(len(y)) if weights is None else weights / models.usual_weight
    for rows in batches(len(y), sample_size(len(y))):
        if models.target is None:
            targets = LogLoss(models.n_classes).targets(y[rows])
        else:
            targets = models.target.to_scores(y[rows])[:, None]
        yield DesignRows(models.layout(X[rows]), targets, weights[rows])


def _on_design(
    block: EncodedBlock, models: LinearModels, statistics: Callable[..., tuple], *arguments: object
) -> tuple:
    return total_over(*_design_rows(models, *block))(statistics, *arguments)


def fit_own_models(
    models: OwnModels, estimator: BaseEstimator, dataset: Dataset, groups: np.ndarray | None
) -> OwnModels:
    def fit_cluster(rows: np.ndarray) -> BaseEstimator | None:
        """Fit the estimator to one cluster; None if the cluster is too small or has one class."""
        if len(rows) < 2 or (dataset.classes is not None and np.ptp(dataset.y[rows]) == 0):
            return None
        members = dataset.take(rows)
        try:
            fitted = fit_expert(
                estimator, members, None if groups is None else groups[rows], models.classes
            )
            # Predict one row, since nearest neighbours reject too few rows only in `predict`.
            answer = predict_expert(fitted, members.X[:1], models.classes)
        except ValueError:
            # Use the global model here. If the error has another cause, the global fit raises it.
            return None
        return fitted if np.isfinite(answer).all() else None

    views = zip(models.clustering.sizes, models.clustering.nearest_clusters(dataset.X), strict=True)
    with blamed_on(LOCAL_MODEL):
        local = [
            [fit_cluster(np.flatnonzero(own == one)) for one in range(size)] for size, own in views
        ]
        fit = OwnFit(local, None)
        if models.include_global or fit.n_fallbacks:
            fit = OwnFit(local, fit_expert(estimator, dataset, groups, models.classes))
    return replace(models, fits=(fit,))
