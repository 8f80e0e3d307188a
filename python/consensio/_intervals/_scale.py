"""How large a row's error is likely to be: an additive model of its logarithm."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from consensio._core import Split, as_native
from consensio._loss import first_unless_beaten

_MOST_INPUTS = 12
#: Ridge penalties on the summary's terms and on the inputs', from the simplest model on.
_PENALTIES = np.array([[1e9, 1e9], [30, 1e9], [3, 1e9], [10, 100], [3, 10]])
_STEPS = 7
# A response counts as at most this multiple of its fitted mean, which bounds an outlier's pull.
_WINSOR = 3.0
_LARGEST_LOG = 30.0
# Leave-one-out predictions fall a little as the row's own target rises. Differences of prediction
# under this share of a typical error are blurred, so that nothing can learn from that.
_BLUR = 0.4


def _ramps(ranks: np.ndarray, count: int = 4) -> np.ndarray:
    """A basis of piecewise linear functions of each column, whose coefficients are their rises."""
    return (count * ranks[:, :, None] - np.arange(count)).clip(0, 1).reshape(len(ranks), -1)


@dataclass(frozen=True, eq=False)
class PredictionTerms:
    """The terms of the error scale that come from the predictions."""

    #: The median absolute error.
    typical: float
    #: Evenly spaced quantiles of the blurred predictions.
    knots: np.ndarray
    #: (2, 2): the least and greatest of the two logarithms among the terms.
    bounds: np.ndarray

    @classmethod
    def fit(
        cls,
        prediction: np.ndarray,
        experts: np.ndarray | None,
        typical: float,
        random: np.random.Generator,
    ) -> Self:
        blurred = prediction + _BLUR * typical * random.normal(size=len(prediction))
        knots = np.quantile(blurred, np.linspace(0, 1, 41))
        logs = cls(typical, knots, np.array([-np.inf, np.inf])).logs(prediction, experts)
        return cls(typical, knots, np.array([logs.min(axis=0), logs.max(axis=0)]))

    def ranks(self, prediction: np.ndarray) -> np.ndarray:
        return np.interp(prediction, self.knots, np.linspace(0, 1, len(self.knots)))

    def logs(self, prediction: np.ndarray, experts: np.ndarray | None) -> np.ndarray:
        """Of the prediction's size, and of the experts' mean distance from it."""
        distance = np.zeros(len(prediction))
        if experts is not None:
            distance = np.abs(as_native(experts) - prediction[:, None]).mean(axis=1)
        sizes = np.column_stack([np.abs(prediction), distance]) + _BLUR * self.typical
        return np.log(sizes).clip(*self.bounds)

    def terms(self, prediction: np.ndarray, experts: np.ndarray | None) -> np.ndarray:
        logs = self.logs(prediction, experts) - self.bounds[0]
        return np.hstack([_ramps(self.ranks(prediction)[:, None], 6), logs])


@dataclass(frozen=True, eq=False)
class ErrorScale:
    """A ridge gamma regression of √|error|, with the log link. The scale is its mean, squared.

    It reads a `summary` of the prediction, and piecewise linear functions of some inputs' `ranks`.
    """

    #: The positions of those inputs.
    columns: np.ndarray
    #: (candidates, 1 + terms): a model for each pair of penalties.
    coefficients: np.ndarray

    @classmethod
    def fit(
        cls,
        summary: np.ndarray,
        ranks: np.ndarray,
        roots: np.ndarray,
        weights: np.ndarray,
        penalties: np.ndarray,
    ) -> Self:
        shares = weights / weights.sum()
        mean = shares @ roots
        columns, strengths = _screen(ranks, np.minimum(roots / mean, _WINSOR), shares)
        design = _design(summary, ranks[:, columns])
        by_term = [
            np.zeros((len(penalties), 1)),
            np.repeat(penalties[:, :1], summary.shape[1], axis=1),
            np.repeat(penalties[:, 1:] / strengths, 4, axis=1),
        ]
        ridge, weighted = np.hstack(by_term), design * weights[:, None]
        # Fisher scoring: the information of a gamma regression does not depend on its fit.
        inverses = np.linalg.inv(weighted.T @ design + ridge[:, None] * np.eye(ridge.shape[1]))
        coefficients = np.zeros_like(ridge)
        coefficients[:, 0] = np.log(mean)
        for _ in range(_STEPS):
            ratios = np.minimum(roots * np.exp(-coefficients @ design.T), _WINSOR)
            gradients = (ratios - 1) @ weighted - ridge * coefficients
            coefficients += np.einsum("cij,cj->ci", inverses, gradients)
        return cls(columns, coefficients)

    def logs(self, summary: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        """Half the log of each candidate's scale. `ranks` are those of `columns` alone."""
        logs = np.einsum("ct,nt->cn", self.coefficients, _design(summary, ranks))
        return logs.clip(-_LARGEST_LOG, _LARGEST_LOG)


def _design(summary: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    return np.hstack([np.ones((len(summary), 1)), summary, _ramps(ranks)])


def _screen(
    ranks: np.ndarray, response: np.ndarray, shares: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The columns most correlated with the response, linearly or as a V, and how strongly."""
    response, squares = shares * (response - shares @ response), np.full(ranks.shape[1], 1e-100)
    for shape in ranks, np.abs(ranks - 0.5):
        variances = shares @ shape**2 - (shares @ shape) ** 2
        squares += (response @ shape) ** 2 / np.maximum(variances, 1e-9)
    columns = np.argsort(-squares, kind="stable")[:_MOST_INPUTS]
    return columns, np.sqrt(squares[columns] / squares.max(initial=0)).clip(1e-3)


def cross_fit_scale(
    summary: np.ndarray,
    ranks: np.ndarray,
    errors: np.ndarray,
    weights: np.ndarray,
    splits: list[Split],
) -> tuple[ErrorScale, np.ndarray]:
    """The model of least held-out deviance, and each row's held-out scale.

    A typical one of the absolute `errors` is 1.
    """
    roots = np.sqrt(errors) + 0.05
    logs = np.empty((len(_PENALTIES), len(roots)))
    for train, test in splits:
        model = ErrorScale.fit(
            summary[train], ranks[train], roots[train], weights[train], _PENALTIES
        )
        logs[:, test] = model.logs(summary[test], ranks[np.ix_(test, model.columns)])
    ratios = roots * np.exp(-logs)
    capped = np.minimum(ratios, _WINSOR)
    best = first_unless_beaten(weights * (logs + capped + _WINSOR * np.log(ratios / capped)))
    model = ErrorScale.fit(summary, ranks, roots, weights, _PENALTIES[[best]])
    return model, np.exp(2 * logs[best])
