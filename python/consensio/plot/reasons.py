"""Plots that explain one prediction, the columns' importances, and one column's effect."""

import numbers
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Self, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from consensio._core.checks import check_choice, check_count
from consensio._core.inputs import Table, count_rows, is_missing, take_rows
from consensio._estimators.base import TableModel
from consensio._explain.reasons import column_contributions
from consensio._model.drift import format_of
from consensio._model.model import Model
from consensio._parsing.column import NUMBERS
from consensio._parsing.containers import labels_of, native_columns, read_column
from consensio.plot.display import (
    AS_TYPED,
    BLUE,
    GREY,
    ORANGE,
    Display,
    expert_names,
    largest,
    name_rows,
)

_MAX_BARS, _MAX_ROWS = 12, 300
_LONGEST_NAME, _LONGEST_VALUE = 32, 20
_METHODS = {"trust": "trust", "columns": "explain", "neighbors": "neighbors"}


@dataclass(eq=False)
class ExplanationDisplay(Display):
    """Where one prediction came from.

    That is each column's contribution for a table model, each classifier's trust for `CFEnsemble`
    and `FactorPool`, and the heaviest training rows for a kernel combiner.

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

    names: Sequence[Hashable]
    values: np.ndarray
    #: The axis label, which says what the values are.
    label: str
    #: What the row holds in each column.
    cells: list[object] | None = None

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: Table,
        *,
        row: int = 0,
        inputs: Table = None,
        ax: Axes | None = None,
        kind: str | None = None,
    ) -> Self:
        """Explain the prediction for the row at that position. `inputs` is for a lone combiner.

        `kind` is "trust", "columns" or "neighbors"; by default the first that the model has.
        """
        check_is_fitted(estimator)
        check_choice("kind", kind, (None, *_METHODS))
        rows = np.array([check_count("row", row, 0, count_rows(X) - 1)])
        X = take_rows(X, rows)
        keywords = {} if inputs is None else {"inputs": take_rows(inputs, rows)}
        kinds = [one for one, method in _METHODS.items() if hasattr(estimator, method)]
        if "neighbors" in kinds and "feature_importances_" not in dir(estimator):
            kinds.sort(key=lambda one: one == "columns")
        if not kinds or kind not in (None, *kinds):
            raise TypeError(
                f"This {type(estimator).__name__} has no {_METHODS[kind or 'columns']}. The plot "
                "needs a table model, or a kernel or factor combiner."
            )
        if (kind := kind or kinds[0]) == "trust":
            return cls(expert_names(estimator), estimator.trust(X, **keywords)[0], "Trust").plot(ax)
        if kind == "neighbors":
            (neighbors,), (weights,) = estimator.neighbors(X, **keywords)
            names = [f"training row {neighbor}" for neighbor in neighbors]
            return cls(names, weights, "Share of the kernel weight").plot(ax)
        return cls._from_columns(estimator, X).plot(ax)

    @classmethod
    def _from_columns(cls, estimator: BaseEstimator, X: Table) -> Self:
        explanation = estimator.explain(X)
        values, baseline, output = explanation.contributions[0], explanation.baseline, -1
        if values.ndim == 2:
            output = (baseline + values.sum(axis=0)).argmax()
            values, baseline = values[:, output], baseline[output]
        span = f"from {_as_text(baseline)} to {_as_text(baseline + values.sum())}"
        columns = _columns(estimator, X)
        cells = [columns[place][0] if place in columns else None for place in range(len(values))]
        return cls(explanation.columns, values, f"{_axis_label(estimator, output)},\n{span}", cells)

    def _draw(self, ax: Axes) -> None:
        names = [_shortened(name, _LONGEST_NAME) for name in self.names]
        if self.cells is not None:
            names = [f"{n} = {_as_text(cell)}" for n, cell in zip(names, self.cells, strict=True)]
        _draw_bars(ax, names, self.values, _MAX_BARS)
        ax.axvline(0, color="black", linewidth=0.8)
        ax.set_xlabel(self.label, **AS_TYPED)


@dataclass(eq=False)
class ImportanceDisplay(Display):
    """The columns' shares of the mean absolute contribution, largest first.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from consensio import KFCBoostRegressor
    >>> from consensio.plot import ImportanceDisplay
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> display = ImportanceDisplay.from_estimator(KFCBoostRegressor(random_state=0).fit(X, y))
    >>> display.names[display.importances.argmax()] in ("bmi", "s5")
    True
    """

    names: Sequence[Hashable]
    importances: np.ndarray
    n_columns: int = 20

    @classmethod
    def from_estimator(
        cls, estimator: BaseEstimator, *, n_columns: int = 20, ax: Axes | None = None
    ) -> Self:
        """Draw a table model's `feature_importances_`: a bar each for `n_columns`, and the rest."""
        importances = estimator.feature_importances_
        unnamed = [f"x{position}" for position in range(len(importances))]
        names = _labels(estimator) or unnamed
        return cls(names, importances, check_count("n_columns", n_columns)).plot(ax)

    def _draw(self, ax: Axes) -> None:
        names = [_shortened(name, _LONGEST_NAME) for name in self.names]
        _draw_bars(ax, names, self.importances, self.n_columns)
        ax.xaxis.set_major_formatter(PercentFormatter(1))
        ax.set_xlabel("Share of the mean absolute contribution")


@dataclass(eq=False)
class EffectDisplay(Display):
    """One column's contribution against its value, with a point for each row.

    Spread at one value shows interactions with other columns.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from consensio import KFCBoostRegressor
    >>> from consensio.plot import EffectDisplay
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = KFCBoostRegressor(random_state=0).fit(X, y)
    >>> effect = EffectDisplay.from_estimator(model, X, "bmi")
    >>> bool(effect.contributions[effect.values.argmax()] > 0)
    True
    """

    name: Hashable
    #: Numbers, dates, or the objects of a category.
    values: np.ndarray
    contributions: np.ndarray
    #: The axis label, which says what the contributions are.
    label: str
    #: If the levels are ordered, the rank of each row's level.
    ranks: list[float] | None = None

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: Table,
        column: Hashable,
        *,
        target: object = None,
        ax: Axes | None = None,
    ) -> Self:
        """Draw a column, given by name or position, over at most 300 evenly spaced rows of `X`.

        With three classes or more, `target` says which to draw. The contributions are those of
        the ordinary model, whatever the rows' case.
        """
        check_is_fitted(estimator)
        classes = list(getattr(estimator, "classes_", ()))
        if len(classes) > 2 and target not in classes:
            raise ValueError(f"target must be one of the classes, {estimator.classes_.tolist()}.")
        n_rows = count_rows(X)
        X = take_rows(X, np.linspace(0, n_rows - 1, min(n_rows, _MAX_ROWS)).round().astype(int))
        columns, names = _columns(estimator, X), _labels(estimator)
        position = names.index(column) if column in names else column
        if position not in columns:
            raise ValueError(f"column={column!r} is not a column of X.")
        output = classes.index(target) if len(classes) > 2 else -1
        model, position = estimator._fitted, cast(int, position)
        contributions = column_contributions(model, model.read(X), position)[:, output]
        values, name = (
            _values(model, position, columns[position]),
            (names or {position: f"x{position}"})[position],
        )
        ranks = model.encoder and model.encoder.level_ranks(position, values)
        return cls(name, values, contributions, _axis_label(estimator, output), ranks).plot(ax)

    def _draw(self, ax: Axes) -> None:
        name = _shortened(self.name, 2 * _LONGEST_NAME)
        if self.values.dtype.kind in "fM":
            self._draw_numbers(ax)
            ax.set_xlabel(name, **AS_TYPED)
            ax.set_ylabel(self.label, **AS_TYPED)
        else:
            self._draw_levels(ax)
            ax.set_xlabel(self.label, **AS_TYPED)
            ax.set_title(name, **AS_TYPED)

    def _draw_numbers(self, ax: Axes) -> None:
        missing = np.isnan(self.values)
        ax.axhline(0, color="black", linewidth=0.8)
        ax.plot(self.values[~missing], self.contributions[~missing], ".", color=BLUE, alpha=0.6)
        if missing.any():
            mean = self.contributions[missing].mean()
            ax.axhline(mean, color=ORANGE, linestyle="--", label=f"mean of {missing.sum()} missing")
            ax.legend()
        if self.values.dtype.kind == "M":
            ax.tick_params("x", labelrotation=30)

    def _draw_levels(self, ax: Axes) -> None:
        """The commonest levels, by their order or mean contribution, and then all the others."""
        texts = np.array([_as_text(value, _LONGEST_NAME) for value in self.values])
        counts = Counter(texts.tolist())
        levels = [level for level, _ in counts.most_common(_MAX_BARS)]
        keys = -self.contributions if self.ranks is None else np.array(self.ranks)
        levels.sort(key=lambda level: keys[texts == level].mean())
        places = [levels.index(text) if text in levels else len(levels) for text in texts]
        jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(texts))
        ax.axvline(0, color="black", linewidth=0.8)
        ax.plot(self.contributions, places + jitter, ".", color=BLUE, alpha=0.6)
        ax.locator_params("x", nbins=4)
        hidden = len(counts) - len(levels)
        name_rows(ax, levels + [f"{hidden} more"] * (hidden > 0))


def _values(model: Model, position: int, native: Table) -> np.ndarray:
    """A column's values, with numbers and dates parsed as the model parses them."""
    column, encoder = read_column(position, native), model.encoder
    is_category = column.categorical if encoder is None else position in encoder.levels
    if (form := format_of(encoder, position)) is not None and not is_category:
        return column.per_row(form.read(column))
    values = column.per_row(column.values)
    return values.astype(object if is_category else float) if column.holds == {NUMBERS} else values


def _labels(estimator: BaseEstimator) -> list[Hashable]:
    """The labels of the training columns, or an empty list for an array."""
    if isinstance(estimator, TableModel):
        return estimator._fitted.labels or []
    return list(getattr(estimator, "feature_names_in_", ()))


def _columns(estimator: BaseEstimator, X: Table) -> dict[Hashable, Table]:
    """The columns of `fit` that X has, keyed by their positions in `fit`."""
    natives, labels = native_columns(X), _labels(estimator)
    if not labels or labels_of(X) is None:
        return dict(enumerate(natives.values()))
    natives = {str(label): native for label, native in natives.items()}
    return {place: natives[str(one)] for place, one in enumerate(labels) if str(one) in natives}


def _axis_label(estimator: BaseEstimator, output: int) -> str:
    if not hasattr(estimator, "classes_"):
        return "Contribution to the prediction"
    score = "logit" if len(estimator.classes_) > 2 else "log-odds"
    return f"Contribution to the {score} of {_as_text(estimator.classes_[output])}"


def _draw_bars(ax: Axes, names: list[str], values: np.ndarray, most: int) -> None:
    """The largest values, and the sum of the rest."""
    shown = largest(values, most)
    names, heights = [names[index] for index in shown], values[shown]
    colors = [ORANGE if height < 0 else BLUE for height in heights]
    if hidden := len(values) - len(shown):
        names, colors = [*names, f"{hidden} more"], [*colors, GREY]
        heights = np.append(heights, values.sum() - heights.sum())
    ax.locator_params("x", nbins=4)
    ax.barh(np.arange(len(names)), heights, color=colors)
    name_rows(ax, names)


def _as_text(value: object, longest: int = _LONGEST_VALUE) -> str:
    if is_missing(value):
        return "(missing)"
    if isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral):
        return f"{float(value):.6g}"
    return _shortened(str(value).removesuffix(" 00:00:00"), longest)


def _shortened(name: object, longest: int) -> str:
    """Fit a name on one line by cutting its middle, since long names often differ at their ends."""
    text = " ".join(str(name).encode(errors="backslashreplace").decode().split())
    half = longest // 2
    return text if len(text) <= longest else f"{text[:half]}…{text[1 - half :]}"
