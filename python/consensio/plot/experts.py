"""How good the experts and the intervals are, and how far each expert is trusted."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.ticker import MaxNLocator
from sklearn.base import BaseEstimator, is_classifier

from consensio._core.inputs import Table
from consensio._core.targets import read_target
from consensio._objective.losses import LOSS_TITLES
from consensio.plot.display import (
    BLUE,
    GREY,
    ORANGE,
    Display,
    add_color_bar,
    expert_names,
    largest,
    name_rows,
    part_with,
)

# More names than this would overlap.
_MAX_EXPERTS = 20


@dataclass(eq=False)
class ExpertDisplay(Display):
    """Each expert's out-of-fold loss and weight, beside the plain mean's loss.

    With more than 20 experts, it shows the 20 with the most weight.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from consensio import KFCRegressor
    >>> from consensio.plot import ExpertDisplay
    >>> model = KFCRegressor(n_draws=1, random_state=0).fit(*load_diabetes(return_X_y=True))
    >>> ExpertDisplay.from_estimator(model).ax_.get_xlabel()
    'Held-out RMSE'
    """

    names: list[str]
    losses: np.ndarray
    weights: np.ndarray
    mean_loss: float
    loss_name: str

    @classmethod
    def from_estimator(cls, estimator: BaseEstimator, *, ax: Axes | None = None) -> Self:
        """Draw the `summary` of a fitted Consensus or KFC estimator."""
        summary = part_with(estimator, "summary", "a Consensus or KFC estimator").summary()
        by_loss = np.argsort(summary.loss[:-1])
        kept = np.sort(largest(np.nan_to_num(summary.weight[by_loss]), _MAX_EXPERTS))
        shown = by_loss[kept]
        names = [summary.expert[index] for index in shown]
        loss = getattr(estimator, "loss", "squared_error")
        loss_name = "log loss" if is_classifier(estimator) else LOSS_TITLES[loss]
        display = cls(
            names, summary.loss[shown], summary.weight[shown], summary.loss[-1], loss_name
        )
        return display.plot(ax)

    def _draw(self, ax: Axes) -> None:
        rows = np.arange(len(self.names))
        ax.plot(self.losses, rows, "o", color=BLUE)
        ax.axvline(self.mean_loss, color=ORANGE, linestyle="--", label="plain mean")
        ax.grid(axis="y", alpha=0.3)
        name_rows(ax, self.names)
        ax.set_xlabel(f"Held-out {self.loss_name}")
        ax.legend()
        if not np.isnan(self.weights).all():
            right = ax.secondary_yaxis("right")
            right.set_yticks(rows, [f"{weight:.2f}" for weight in self.weights])
            right.set_ylabel("Weight")


@dataclass(eq=False)
class ConfidenceDisplay(Display):
    """A heat map of the weight that each classifier's answer carried for each row.

    Examples
    --------
    >>> import numpy as np
    >>> from consensio.combiners import FactorPool
    >>> from consensio.plot import ConfidenceDisplay
    >>> chances = np.random.default_rng(0).random((60, 4))
    >>> pool = FactorPool().fit(chances, chances[:, 0] > 0.5)
    >>> ConfidenceDisplay.from_estimator(pool, chances[:25]).trust.shape
    (25, 4)
    """

    names: list[str]
    #: The trust, of shape (rows, experts). It is 0 where there was no answer.
    trust: np.ndarray

    @classmethod
    def from_estimator(
        cls, estimator: BaseEstimator, X: Table, *, ax: Axes | None = None, **keywords: object
    ) -> Self:
        """Draw `estimator.trust(X, **keywords)`, of a factor combiner or its ensemble."""
        part_with(estimator, "trust", "CFEnsemble or FactorPool")
        return cls(expert_names(estimator), estimator.trust(X, **keywords)).plot(ax)

    def _draw(self, ax: Axes) -> None:
        cells = np.ma.masked_equal(self.trust.T, 0)
        image = ax.imshow(cells, "RdBu", CenteredNorm(), aspect="auto", interpolation="nearest")
        ax.set_facecolor("0.6")
        add_color_bar(ax, image, "Trust (grey: no answer)")
        ax.set_xlabel("Row")
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        if len(self.names) <= 2 * _MAX_EXPERTS:
            name_rows(ax, self.names)
        else:
            ax.set_ylabel("Expert")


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
