"""What every display shares."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

BLUE, ORANGE, GREY = "#2b6cb0", "#dd6b20", "#8a94a0"
#: Text options for users' names, which matplotlib would otherwise read as mathematics.
AS_TYPED: dict[str, Any] = {"parse_math": False, "usetex": False}


class Display(ABC):
    def plot(self, ax: Axes | None = None) -> Self:
        """Draw on `ax`, or on a new figure."""
        self.ax_ = pyplot.subplots(layout="constrained")[1] if ax is None else ax
        self.figure_ = self.ax_.figure
        self._draw(self.ax_)
        return self

    @abstractmethod
    def _draw(self, ax: Axes) -> None: ...


def part_with(estimator: BaseEstimator, attribute: str, needed: str) -> BaseEstimator:
    """The estimator, or its combiner if that is the one with the attribute."""
    check_is_fitted(estimator)
    for part in (estimator, getattr(estimator, "combiner_", None)):
        if hasattr(part, attribute):
            return part
    raise TypeError(f"This {type(estimator).__name__} has no {attribute}. The plot needs {needed}.")


def name_rows(ax: Axes, names: Sequence[object]) -> None:
    ax.set_yticks(np.arange(len(names)), [str(name) for name in names], **AS_TYPED)
    ax.set_ylim(len(names) - 0.5, -0.5)


def add_color_bar(ax: Axes, image: AxesImage, label: str, extend: str = "neither") -> None:
    # The bar is an inset of `ax`, so it stays beside `ax` in any layout.
    ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.04, 1)), label=label, extend=extend)


def largest(values: np.ndarray, count: int) -> np.ndarray:
    """The positions of the values farthest from zero, farthest first."""
    return np.argsort(-np.abs(values), kind="stable")[:count]


def expert_names(estimator: BaseEstimator) -> list[str]:
    """An ensemble's experts, or the columns of a combiner's predictions."""
    if hasattr(estimator, "expert_names_"):
        return list(estimator.expert_names_)
    numbered = [f"expert {index}" for index in range(estimator.n_features_in_)]
    return list(getattr(estimator, "feature_names_in_", numbered))
