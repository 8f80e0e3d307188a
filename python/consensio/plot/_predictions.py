"""Predictions: how sure they are, and where one came from."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from consensio._core import check_count, count_rows, read_target, take_rows
from consensio.plot._display import (
    AS_TYPED,
    BLUE,
    GREY,
    ORANGE,
    Display,
    expert_names,
    largest,
    name_rows,
    part_with,
)

_MOST_BARS = 12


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
        cls, estimator: Any, X: Any, y: Any = None, *, coverage: float = 0.9, ax: Any = None
    ) -> Self:
        """Draw a fitted regressor's intervals for the rows of `X`."""
        regressor = part_with(estimator, "predict_interval", "one of consensio's regressors")
        lower, upper = regressor.predict_interval(X, coverage)
        y = None if y is None else read_target(y, len(lower))
        return cls(regressor.predict(X), lower, upper, coverage, y).plot(ax)

    def _draw(self, ax: Any) -> None:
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


@dataclass(eq=False)
class ExplanationDisplay(Display):
    """Where one prediction came from.

    That is each column's contribution for KFC and KFCBoost, each classifier's trust for
    `CFEnsemble` and `FactorPool`, and the heaviest training rows for the kernel combiners.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from consensio import KFCBoostRegressor
    >>> from consensio.plot import ExplanationDisplay
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = KFCBoostRegressor(random_state=0).fit(X, y)
    >>> "bmi" in ExplanationDisplay.from_estimator(model, X, row=0).names
    True
    """

    names: list[str]
    values: np.ndarray
    #: What the values are.
    label: str

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, *, row: int = 0, inputs: Any = None, ax: Any = None
    ) -> Self:
        """Explain the prediction for the row at that position. `inputs` is for a lone combiner."""
        check_is_fitted(estimator)
        rows = np.array([check_count("row", row, 0, count_rows(X) - 1)])
        X = take_rows(X, rows)
        keywords = {} if inputs is None else {"inputs": take_rows(inputs, rows)}
        if hasattr(estimator, "trust"):
            trust = estimator.trust(X, **keywords)[0]
            return cls(expert_names(estimator), trust, "Trust").plot(ax)
        if hasattr(estimator, "neighbors"):
            (neighbors,), (weights,) = estimator.neighbors(X, **keywords)
            names = [f"training row {neighbor}" for neighbor in neighbors]
            return cls(names, weights, "Share of the kernel weight").plot(ax)
        part_with(estimator, "explain", "KFC, KFCBoost, or a kernel or factor combiner")
        return cls._from_columns(estimator, X).plot(ax)

    @classmethod
    def _from_columns(cls, estimator: Any, X: Any) -> Self:
        explanation = estimator.explain(X)
        values, baseline, of = explanation.contributions[0], explanation.baseline, "prediction"
        if values.ndim == 2:
            likeliest = (baseline + values.sum(axis=0)).argmax()
            values, baseline = values[:, likeliest], baseline[likeliest]
            of = f"logit of {estimator.classes_[likeliest]}"
        elif hasattr(estimator, "classes_"):
            of = f"log-odds of {estimator.classes_[1]}"
        label = f"Contribution to the {of}, from {baseline:.4g} to {baseline + values.sum():.4g}"
        return cls(explanation.columns, values, label)

    def _draw(self, ax: Any) -> None:
        shown = largest(self.values, _MOST_BARS)
        names, values = [self.names[index] for index in shown], self.values[shown]
        if hidden := len(self.values) - len(shown):
            names.append(f"{hidden} more")
            values = np.r_[values, self.values.sum() - values.sum()]
        ax.barh(np.arange(len(names)), values, color=np.where(values < 0, ORANGE, BLUE))
        ax.axvline(0, color="black", linewidth=0.8)
        name_rows(ax, names)
        ax.set_xlabel(self.label, **AS_TYPED)
