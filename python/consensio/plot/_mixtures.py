"""Choosing the number of a mixture's components."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from sklearn.base import clone

from consensio._core import Table, check_count
from consensio.cluster import BregmanMixture
from consensio.plot._display import BLUE, ORANGE, Display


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
