"""Predictions: how sure they are."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from sklearn.base import BaseEstimator

from consensio._core.inputs import Table
from consensio._core.targets import read_target
from consensio.plot.display import BLUE, GREY, ORANGE, Display, part_with


@dataclass(eq=False)
class IntervalDisplay(Display):
    """Predictions in rising order, with their intervals and the true values.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from consensio import KFCRegressor
    >>> from consensio.plot import IntervalDisplay
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = KFCRegressor(n_draws=1, random_state=0).fit(X[:350], y[:350])
    >>> display = IntervalDisplay.from_estimator(model, X[350:], y[350:])
    >>> bool((display.lower < display.upper).all())
    True
    """

    predicted: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    coverage: float
    y: np.ndarray | None = None

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: Table,
        y: Any = None,
        *,
        coverage: float = 0.9,
        ax: Axes | None = None,
    ) -> Self:
        """Draw a fitted regressor's intervals for the rows of `X`."""
        regressor = part_with(estimator, "predict_interval", "one of consensio's regressors")
        lower, upper = regressor.predict_interval(X, coverage)
        y = None if y is None else read_target(y, len(lower))
        return cls(regressor.predict(X), lower, upper, coverage, y).plot(ax)

    def _draw(self, ax: Axes) -> None:
        ranks = self.predicted.argsort(kind="stable").argsort()
        label = f"{100 * self.coverage:g}% interval"
        ax.vlines(ranks, self.lower, self.upper, color=BLUE, alpha=0.25, label=label)
        ax.plot(np.sort(self.predicted), color=BLUE, label="predicted")
        if self.y is not None:
            inside = (self.lower <= self.y) & (self.y <= self.upper)
            for rows, color, name in ((inside, GREY, "inside"), (~inside, ORANGE, "outside")):
                label = f"true, {name} ({rows.mean():.0%})"
                ax.plot(ranks[rows], self.y[rows], ".", markersize=4, color=color, label=label)
        ax.set(xlabel="Rows, by prediction", ylabel="Target")
        ax.legend(loc="upper left")
