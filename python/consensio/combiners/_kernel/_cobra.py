"""COBRA: the mean target of the held-out rows on which the experts said much the same."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from consensio._core import Seed
from consensio.combiners._kernel._search import Search, read_grid
from consensio.combiners._kernel._smoother import Smoother


class Cobra(Smoother):
    """A kernel-weighted mean of held-out targets, by distance between the experts' predictions.

    A training row weighs ``kernel(bandwidth * distance)`` times its sample weight. For classes the
    targets are one-hot, which gives probabilities. A row with nothing in reach gets the mean
    target, or the class frequencies.

    Parameters
    ----------
    kernel : str, default="gaussian"
        "gaussian" (also "rbf", "radial"), "exponential", "cauchy", "reverse_cosh", "epanechnikov"
        (also "triangular"), "biweight", "triweight" or "cobra".
    distance : str, default="sqeuclidean"
        "sqeuclidean", "euclidean", "manhattan", "chebyshev", "minkowski", "cosine", "hamming" (on
        the experts' labels, for classes) or "agreement". Classical COBRA is ``kernel="cobra"``
        with ``distance="agreement"``.
    bandwidth : float or array-like, optional
        Multiplies the distance, so larger is narrower. Of several values the best is kept; by
        default it is tuned.
    scale : {"weighted", "spread", None}, default="weighted"
        "spread" divides the predictions by their common spread. "weighted" also multiplies each
        expert by the root of its non-negative stacking weight, except under the agreement rule.
        None uses them as given.
    epsilon : float, default=0.0
        Added to the sum of the weights. It draws a row with few neighbours toward 0, or toward the
        class frequencies.
    agreement : float, default=1.0
        The share of the experts that must be within the radius, under ``distance="agreement"``.
    kernel_power : float, default=1.0
        The power in the "exponential" and "reverse_cosh" kernels.
    threshold : float, default=0.5
        Where the "cobra" kernel falls from 1 to 0.
    minkowski_power : float, default=3.0
    loss : str or callable, default="auto"
        What tuning minimises: "mse" (the default for regression), "mae", "huber", "quantile",
        "log_loss" (the default for classes), "hinge", or ``loss(y_true, y_pred)``. A callable gets
        probabilities for classes, and ``sample_weight=`` if the weights differ.
    quantile : float, default=0.5
        The level of the "quantile" loss.
    huber_delta : float, optional
        Where the "huber" loss turns linear, in the target's unit. By default, 1.345 robust standard
        deviations of the best expert's errors.
    cv : int, splitter or iterable, optional
        By default each row, or each group if `fit` has `groups`, is left out in turn. A compressed
        model leaves out random folds instead.
    search : {"grid", "gradient"}, default="grid"
        How to close in on the best value of a logarithmic scan.
    max_reference : int or None, default=4096
        More training rows than this are replaced by this many k-means centres. None stays exact.
    task : {"auto", "regression", "classification"}, default="auto"
        "auto" goes by the number of axes of the predictions.
    random_state : int, RandomState or None, default=0
        Seeds the compression, the folds, and the choice of held-out rows on large data.

    Attributes
    ----------
    bandwidth_ : float
    bandwidths_, losses_ : ndarray of shape (tried,)
        Every bandwidth that was tried, rising, and its held-out loss.
    n_reference_ : int
        The rows or centres that each prediction visits.

    Examples
    --------
    >>> from consensio.combiners import Cobra
    >>> predictions = [[1.0, 1.2], [1.1, 0.9], [3.0, 3.1], [2.9, 3.2], [5.0, 4.9], [5.1, 5.0]]
    >>> cobra = Cobra().fit(predictions, [0.9, 1.1, 4.0, 4.2, 8.9, 9.1])
    >>> cobra.predict([[3.0, 3.0]]).round(1)
    array([4.1])
    >>> cobra.neighbors([[3.0, 3.0]], n_neighbors=2)[0]
    array([[2, 3]])
    """

    def __init__(
        self,
        *,
        kernel: str = "gaussian",
        distance: str = "sqeuclidean",
        bandwidth: ArrayLike | None = None,
        scale: str | None = "weighted",
        epsilon: float = 0.0,
        agreement: float = 1.0,
        kernel_power: float = 1.0,
        threshold: float = 0.5,
        minkowski_power: float = 3.0,
        loss: str | Callable[..., float] = "auto",
        quantile: float = 0.5,
        huber_delta: float | None = None,
        cv: object = None,
        search: str = "grid",
        max_reference: int | None = 4096,
        task: str = "auto",
        random_state: Seed = 0,
    ) -> None:
        self.kernel = kernel
        self.distance = distance
        self.bandwidth = bandwidth
        self.scale = scale
        self.epsilon = epsilon
        self.agreement = agreement
        self.kernel_power = kernel_power
        self.threshold = threshold
        self.minkowski_power = minkowski_power
        self.loss = loss
        self.quantile = quantile
        self.huber_delta = huber_delta
        self.cv = cv
        self.search = search
        self.max_reference = max_reference
        self.task = task
        self.random_state = random_state

    def _given_bandwidths(self) -> dict[str, np.ndarray | None]:
        return {"bandwidth": read_grid("bandwidth", self.bandwidth)}

    def _record(self, found: Search, losses: np.ndarray) -> None:
        self.bandwidth_ = float(found.best[0])
        self.bandwidths_, first = np.unique(found.tried[:, 0], return_index=True)
        self.losses_ = losses[first]
