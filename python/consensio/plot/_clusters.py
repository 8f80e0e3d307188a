"""The regions that a divergence gives its clusters."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from sklearn.base import BaseEstimator
from sklearn.utils import check_array

from consensio._core import Table
from consensio.plot._display import AS_TYPED, Display, part_with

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
    #: The cluster at each point of a grid over the rows' range, the second column first.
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
