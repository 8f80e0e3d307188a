"""The built-in models: a global ridge or logistic one, and its correction in every cluster.

Fitting sees all the rows only through `Total`, so they may be anywhere.
"""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TypedDict

import numpy as np
from scipy import special

from consensio._consensio_native import kfc as native
from consensio._core import as_native, serial_blas, thread_count

_GLOBAL_PENALTIES = (1000.0, 100.0, 10.0, 1.0, 0.1)
_GLOBAL_INTERCEPT_PENALTY = 1e-3
_LOCAL_PENALTY = {False: 0.3, True: 3.0}
_LOCAL_INTERCEPT_PENALTY = 0.1
# Newton's method takes its last step once a step promises less than this fall in the summed loss.
_TOLERANCE = 0.05
_MOST_STEPS = 30


class Layout(TypedDict):
    """Rows as the native core takes them."""

    #: (rows, columns), with the intercept first.
    design: np.ndarray
    #: (views, rows, depth): each row's nearest clusters, and its shares if assignment is soft.
    labels: np.ndarray
    shares: np.ndarray | None
    #: (views, terms): the design's columns that each view's models read.
    inputs: np.ndarray
    #: Each view's number of clusters.
    sizes: np.ndarray


@dataclass(frozen=True)
class Block:
    """Some training rows."""

    layout: Layout
    #: (rows, outputs): standardised numbers, or class indicators.
    targets: np.ndarray
    weights: np.ndarray


Moments = tuple[np.ndarray, ...]
#: Applies a function to every block of the training rows, and adds up the arrays that it returns.
Total = Callable[[Callable[[Block], Moments]], Moments]


def add_moments(left: Moments, right: Moments) -> Moments:
    return tuple(map(np.add, left, right))


def total_over(blocks: Iterable[Block]) -> Total:
    return lambda function: functools.reduce(add_moments, map(function, blocks))


@dataclass(frozen=True)
class _Models:
    """One output's local models or, with no `base` to correct, its global model."""

    output: int
    logistic: bool
    base: np.ndarray | None
    #: (clusters, terms).
    coefficients: np.ndarray

    def native_arguments(self, block: Block) -> tuple[Layout, dict[str, object]]:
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

    def moments(self, active: np.ndarray, cross: bool, block: Block) -> Moments:
        return native.moments(*self.native_arguments(block), active, cross, thread_count())


def _solve(hessians: np.ndarray, penalty: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Solutions in the shape of `sides`: (systems, right-hand sides, terms)."""
    matrices = hessians + np.diag(penalty)
    if len(matrices) == 1:
        # The global system is large and alone: blocked LAPACK beats one system a lane.
        return as_native(np.linalg.solve(matrices, sides.mT).mT)
    return native.solve(as_native(matrices), as_native(sides), thread_count())


def _invert(hessians: np.ndarray, penalty: np.ndarray) -> np.ndarray:
    return _solve(hessians, penalty, np.broadcast_to(np.eye(len(penalty)), hessians.shape))


def _damped_newton(models: _Models, penalty: np.ndarray, total: Total) -> np.ndarray:
    """Coefficients near the logistic optimum. A step that raises a model's loss is halved."""
    coefficients, steps = models.coefficients.copy(), np.zeros_like(models.coefficients)
    least, active = np.full(len(steps), np.inf), np.ones(len(steps), bool)
    for _ in range(_MOST_STEPS):
        trial = replace(models, coefficients=coefficients)
        hessians, descent, loss = total(functools.partial(trial.moments, active, False))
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

    Those products are wider than the Hessians only if given each model's `inputs`.
    """
    if models.logistic:
        models = replace(models, coefficients=_damped_newton(models, penalty, total))
    every = np.ones(len(models.coefficients), bool)
    cross, descent, _ = total(functools.partial(models.moments, every, inputs is not None))
    hessians = cross if inputs is None else np.take_along_axis(cross, inputs[:, None], axis=2)
    step = _solve(hessians, penalty, (descent - penalty * models.coefficients)[:, None])[:, 0]
    return replace(models, coefficients=models.coefficients + step), hessians, cross


def _leave_one_out_shifts(model: _Models, inverse: np.ndarray, block: Block) -> np.ndarray:
    """How the global coefficients move when each row is left out, as (rows, design columns)."""
    design = block.layout["design"]
    fitted, curvature = design @ model.coefficients[0], block.weights
    if model.logistic:
        fitted = special.expit(fitted)
        curvature = curvature * fitted * (1 - fitted)
    solved = design @ inverse
    rest = np.maximum(1 - curvature * np.einsum("nj,nj->n", solved, design), 1e-12)
    return solved * (block.weights * (fitted - block.targets[:, model.output]) / rest)[:, None]


def _left_out_scores(model: _Models, shifts: np.ndarray, block: Block) -> np.ndarray:
    return np.einsum("nj,nj->n", block.layout["design"], model.coefficients + shifts)


def _fit_global(
    output: int, logistic: bool, sample: Block, total: Total
) -> tuple[_Models, np.ndarray]:
    """The model whose penalty does best on the sample's left-out rows, and the sample's shifts."""
    n_columns, targets = sample.layout["design"].shape[1], sample.targets[:, output]
    model = _Models(output, logistic, None, np.zeros((1, n_columns)))
    best: tuple[float, np.ndarray, _Models] | None = None
    for strength in _GLOBAL_PENALTIES:
        penalty = np.append(_GLOBAL_INTERCEPT_PENALTY, np.full(n_columns - 1, strength))
        model, hessian, _ = _minimize(model, penalty, total_over([sample]))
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
def fit_output(
    output: int, sample: Block, total: Total, *, logistic: bool, leave_one_out: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """The global coefficients, the local corrections, and the `sample`'s left-out scores.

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


def predict_scores(layout: Layout, base: np.ndarray, local: np.ndarray) -> np.ndarray:
    """The global model's scores and then each view's, as (rows, 1 + views, outputs)."""
    overall = np.einsum("nj,oj->no", layout["design"], base)[:, None]
    corrections = native.corrections(layout, local, thread_count())
    return np.concatenate([overall, overall + corrections], axis=1)
