"""The losses that a fit went through."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from sklearn.base import BaseEstimator

from consensio.plot.display import BLUE, ORANGE, Display, add_color_bar, part_with


@dataclass(eq=False)
class BandwidthDisplay(Display):
    """The cross-validated loss over COBRA's bandwidth, or over MixCOBRA's two.

    Examples
    --------
    >>> import numpy as np
    >>> from consensio.combiners import Cobra
    >>> from consensio.plot import BandwidthDisplay
    >>> random = np.random.default_rng(0)
    >>> y = random.normal(size=200)
    >>> cobra = Cobra().fit(y[:, None] + random.normal(size=(200, 3)), y)
    >>> BandwidthDisplay.from_estimator(cobra).chosen == (cobra.bandwidth_,)
    True
    """

    #: The values tried, for each axis of `losses`.
    grids: tuple[np.ndarray, ...]
    losses: np.ndarray
    chosen: tuple[float, ...]

    @classmethod
    def from_estimator(cls, estimator: BaseEstimator, *, ax: Axes | None = None) -> Self:
        """Draw the tuning of a fitted `Cobra` or `MixCobra`, alone or in an ensemble."""
        tuned = part_with(estimator, "losses_", "Cobra or MixCobra")
        if tuned.losses_.ndim == 1:
            return cls((tuned.bandwidths_,), tuned.losses_, (tuned.bandwidth_,)).plot(ax)
        grids = tuned.alphas_, tuned.betas_
        return cls(grids, tuned.losses_, (tuned.alpha_, tuned.beta_)).plot(ax)

    def _draw(self, ax: Axes) -> None:
        if len(self.grids) == 1:
            self._draw_curve(ax)
        else:
            self._draw_surface(ax)
        ax.legend()

    def _draw_curve(self, ax: Axes) -> None:
        ax.plot(*self.grids, self.losses, ".-", color=BLUE)
        ax.axvline(
            *self.chosen, color=ORANGE, linestyle="--", label=f"chosen: {self.chosen[0]:.3g}"
        )
        ax.set(xscale="log", xlabel="Bandwidth (larger is narrower)", ylabel="Cross-validated loss")

    def _draw_surface(self, ax: Axes) -> None:
        # A grid may be uneven or contain 0, so points are placed by grid index, not by value.
        finite = np.ma.masked_invalid(self.losses.T)
        # Cap the colours at the upper quartile, so that the small losses can be told apart.
        ceiling = np.quantile(finite.compressed(), 0.75)
        image = ax.imshow(finite, "viridis_r", origin="lower", aspect="auto", vmax=ceiling)
        add_color_bar(ax, image, "Cross-validated loss", extend="max")
        steps = []
        for axis, grid, value in zip((ax.xaxis, ax.yaxis), self.grids, self.chosen, strict=True):
            ticks = np.arange(0, len(grid), 1 + len(grid) // 7)
            axis.set_ticks(ticks, [f"{tick:.3g}" for tick in grid[ticks]])
            steps.append(np.interp(value, grid, np.arange(len(grid))))
        label = "chosen: {:.3g}, {:.3g}".format(*self.chosen)
        ax.plot(*steps, "X", color=ORANGE, markeredgecolor="white", markersize=11, label=label)
        ax.set(xlabel="alpha (inputs)", ylabel="beta (predictions)")


@dataclass(eq=False)
class LossCurveDisplay(Display):
    """The loss after each sweep, round or epoch of a fit.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from consensio import WeightedALS
    >>> from consensio.plot import LossCurveDisplay
    >>> model = WeightedALS(2, random_state=0).fit(load_iris().data)
    >>> LossCurveDisplay.from_estimator(model).ax_.get_ylabel()
    'Loss'
    """

    losses: np.ndarray

    @classmethod
    def from_estimator(cls, estimator: BaseEstimator, *, ax: Axes | None = None) -> Self:
        """Draw the `loss_curve_` of a fitted estimator, or of its combiner."""
        iterative = part_with(estimator, "loss_curve_", "a factorisation or KFCBoost")
        return cls(np.asarray(iterative.loss_curve_)).plot(ax)

    def _draw(self, ax: Axes) -> None:
        ax.plot(self.losses, ".-" if len(self.losses) < 60 else "-", color=BLUE)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.set(xlabel="Iteration", ylabel="Loss")
