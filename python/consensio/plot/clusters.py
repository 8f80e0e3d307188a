"""The regions that a divergence gives its clusters."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.utils import check_array

from consensio._core.checks import check_count
from consensio._core.inputs import Table
from consensio.cluster.mixture import BregmanMixture
from consensio.plot.display import AS_TYPED, BLUE, ORANGE, Display, part_with

_GRID_STEPS = 400


@dataclass(eq=False)
class ClusterDisplay(Display):
    """The rows, centres and regions of a `BregmanKMeans` that was fitted on two columns.

    Examples
    --------
    >>> import numpy as np
    >>> from consensio import BregmanKMeans
    >>> from consensio.plot import ClusterDisplay
    >>> X = np.random.default_rng(0).exponential(size=(300, 2))
    >>> model = BregmanKMeans(4, divergence="itakura_saito", random_state=0).fit(X)
    >>> ClusterDisplay.from_estimator(model, X).ax_.get_title()
    'itakura_saito'
    """

    X: np.ndarray
    labels: np.ndarray
    centers: np.ndarray
    #: The cluster at each point of a grid over the data, indexed by [second column, first column].
    regions: np.ndarray
    columns: list[str]
    title: str

    @classmethod
    def from_estimator(cls, estimator: BaseEstimator, X: Table, *, ax: Axes | None = None) -> Self:
        """Draw the clusters over the range of `X`, which keeps the grid in the domain."""
        centers = part_with(estimator, "cluster_centers_", "BregmanKMeans").cluster_centers_
        if centers.shape[1] != 2:
            raise ValueError(
                f"Regions are drawn in 2 columns, and this model has {centers.shape[1]}. Fit one "
                "on the two that you want to see."
            )
        labels, rows = estimator.predict(X), check_array(X, dtype=float)
        grid = np.meshgrid(*np.linspace(rows.min(axis=0), rows.max(axis=0), _GRID_STEPS).T)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "X does not have valid feature names")
            regions = estimator.predict(np.reshape(grid, (2, -1)).T).reshape(grid[0].shape)
        columns = list(getattr(estimator, "feature_names_in_", ["x0", "x1"]))
        divergence = estimator.divergence
        title = divergence if isinstance(divergence, str) else "your divergence"
        return cls(rows, labels, centers, regions, columns, title).plot(ax)

    def _draw(self, ax: Axes) -> None:
        palette = colormaps["tab10"]
        extent = np.c_[self.X.min(axis=0), self.X.max(axis=0)].ravel()
        colors = palette(self.regions % palette.N, alpha=0.2)
        ax.imshow(colors, extent=extent, origin="lower", aspect="auto")
        ax.scatter(
            self.X[:, 0], self.X[:, 1], s=6, color=palette(self.labels % palette.N), linewidths=0
        )
        ax.scatter(
            self.centers[:, 0],
            self.centers[:, 1],
            s=70,
            marker="X",
            color="black",
            edgecolors="white",
        )
        ax.set_xlabel(self.columns[0], **AS_TYPED)
        ax.set_ylabel(self.columns[1], **AS_TYPED)
        ax.set_title(self.title)


@dataclass(eq=False)
class BICDisplay(Display):
    """A mixture's Bayesian information criterion against its number of components.

    Examples
    --------
    >>> import numpy as np
    >>> from consensio import BregmanMixture
    >>> from consensio.plot import BICDisplay
    >>> counts = np.random.default_rng(0).poisson(np.repeat([[1, 9], [7, 2]], 200, axis=0))
    >>> mixture = BregmanMixture(divergence="gkl", random_state=0)
    >>> BICDisplay.from_estimator(mixture, counts, range(1, 5)).best_estimator.n_components
    2
    """

    n_components: np.ndarray
    bic: np.ndarray
    #: The fitted mixture of least BIC.
    best_estimator: BregmanMixture

    @classmethod
    def from_estimator(
        cls,
        estimator: BregmanMixture,
        X: Table,
        n_components: Iterable[int] = range(1, 11),
        *,
        sample_weight: ArrayLike | None = None,
        ax: Axes | None = None,
    ) -> Self:
        """Fit a copy of the mixture to `X` for each of `n_components`, and draw their BIC."""
        if not isinstance(estimator, BregmanMixture):
            raise TypeError(f"The plot needs a BregmanMixture, not a {type(estimator).__name__}.")
        given = n_components if np.iterable(n_components) else []
        counts = sorted({check_count("n_components", count) for count in given})
        if not counts:
            raise ValueError("n_components must list the numbers to try, such as range(1, 11).")
        models = [
            clone(estimator).set_params(n_components=count).fit(X, sample_weight=sample_weight)
            for count in counts
        ]
        bic = np.array([model.bic(X, sample_weight) for model in models])
        return cls(np.array(counts), bic, models[bic.argmin()]).plot(ax)

    def _draw(self, ax: Axes) -> None:
        best = self.best_estimator.n_components
        ax.plot(self.n_components, self.bic, "o-", color=BLUE)
        ax.axvline(best, color=ORANGE, linestyle="--", label=f"least: {best}")
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.set(xlabel="Components", ylabel="BIC (lower is better)")
        ax.legend()
