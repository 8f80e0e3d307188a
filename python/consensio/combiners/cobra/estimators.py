"""COBRA, which weighs rows by their predictions, and MixCOBRA, which also uses their inputs."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from consensio._core.checks import Seed, check_flag, check_number
from consensio._core.estimator import estimator
from consensio._core.inputs import Table
from consensio._data.encoding import strict_encoder
from consensio._model.encoder import Encoder
from consensio._model.kernel_sums import place
from consensio.combiners.base import Sample
from consensio.combiners.cobra.reference import standard_axes, unscaled_axes
from consensio.combiners.cobra.search import Search, read_grid
from consensio.combiners.cobra.smoother import Smoother


@estimator("combiners.Cobra")
class Cobra(Smoother):
    """A kernel-weighted mean of training targets, by distance between the experts' predictions.

    A training row weighs ``kernel(bandwidth * distance)`` times its sample weight. For classes the
    targets are one-hot, which gives probabilities. A row for which every kernel weight is zero gets
    the mean target, or the class frequencies.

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
        Every bandwidth that was tried, rising, and its cross-validated loss.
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

    kernel: str = "gaussian"
    distance: str = "sqeuclidean"
    bandwidth: ArrayLike | None = None
    scale: str | None = "weighted"
    epsilon: float = 0.0
    agreement: float = 1.0
    kernel_power: float = 1.0
    threshold: float = 0.5
    minkowski_power: float = 3.0
    loss: str | Callable[..., float] = "auto"
    quantile: float = 0.5
    huber_delta: float | None = None
    cv: object = None
    search: str = "grid"
    max_reference: int | None = 4096
    task: str = "auto"
    random_state: Seed = 0

    def _given_bandwidths(self) -> dict[str, np.ndarray | None]:
        return {"bandwidth": read_grid("bandwidth", self.bandwidth)}

    def _record(self, found: Search, losses: np.ndarray) -> None:
        self.bandwidth_ = float(found.best[0])
        self.bandwidths_, first = np.unique(found.tried[:, 0], return_index=True)
        self.losses_ = losses[first]


@estimator("combiners.MixCobra")
class MixCobra(Cobra):
    """COBRA in which rows must be close in their inputs as well as in their predictions.

    A training row weighs ``kernel(alpha * d(inputs) + beta * d(predictions))``. Pass `inputs` to
    `fit` and `predict`: an array or a raw frame, whose columns are standardised unless `scale` is
    None.

    Parameters
    ----------
    alpha, beta : float or array-like, optional
        The bandwidths of the inputs and of the predictions. Of several values the best is kept; by
        default the two are tuned together.
    one_parameter : bool, default=False
        Whether to join the scaled inputs and predictions under one distance and tune `bandwidth`
        alone. `alpha` and `beta` are then unused.
    bandwidth : float or array-like, optional
        As in :class:`Cobra` with `one_parameter`. Otherwise one factor on both distances.
    kernel, distance, scale, epsilon, agreement, kernel_power, threshold, minkowski_power
        As in :class:`Cobra`.
    loss, quantile, huber_delta, cv, search, max_reference, task, random_state
        As in :class:`Cobra`.

    Attributes
    ----------
    alpha_, beta_ : float
        Both are 1 with `one_parameter`.
    bandwidth_ : float
        1 without `one_parameter`, unless it was given.
    alphas_, betas_ : ndarray
        The values that were scanned, without `one_parameter`.
    bandwidths_ : ndarray
        The values that were tried, with `one_parameter`.
    losses_ : ndarray of shape (alphas, betas) or (bandwidths,)
        The cross-validated loss at each.
    n_reference_ : int

    Examples
    --------
    >>> import numpy as np
    >>> from consensio.combiners import MixCobra
    >>> inputs = np.random.default_rng(0).uniform(size=(300, 2))
    >>> y = inputs[:, 0] + inputs[:, 1]
    >>> blind_to_the_second = inputs[:, :1]
    >>> mix = MixCobra().fit(blind_to_the_second, y, inputs=inputs)
    >>> mix.predict([[0.5]], inputs=[[0.5, 0.8]]).round(1)
    array([1.3])
    """

    alpha: ArrayLike | None = None
    beta: ArrayLike | None = None
    one_parameter: bool = False

    def _fit_encoder(self, inputs: Table) -> Encoder:
        if inputs is None:
            raise ValueError(
                "MixCobra needs the rows that the experts were given. Pass inputs=, or use Cobra."
            )
        return strict_encoder(inputs)

    def _fit_units(self, sample: Sample, random: np.random.Generator) -> None:
        super()._fit_units(sample, random)
        self._joined = check_flag("one_parameter", self.one_parameter)
        if self.scale is None or self.distance == "hamming":
            self._input_axes = unscaled_axes(sample.inputs)
        else:
            self._input_axes = standard_axes(sample.inputs, sample.weights)

    def _blocks(self, predictions: np.ndarray, inputs: Table) -> list[tuple[np.ndarray, int]]:
        placed = place(self._input_axes, inputs)
        blocks = [(placed, 1), *super()._blocks(predictions, inputs)]
        return [(np.hstack([block for block, _ in blocks]), 1)] if self._joined else blocks

    def _common_factor(self) -> float:
        if self.bandwidth is None:
            return 1.0
        return check_number("Without one_parameter, bandwidth", self.bandwidth, above=True)

    def _given_bandwidths(self) -> dict[str, np.ndarray | None]:
        if self._joined:
            return super()._given_bandwidths()
        factor, given = self._common_factor(), {"alpha": self.alpha, "beta": self.beta}
        grids = {name: read_grid(name, values, zero_allowed=True) for name, values in given.items()}
        return {name: None if grid is None else grid * factor for name, grid in grids.items()}

    def _record(self, found: Search, losses: np.ndarray) -> None:
        if self._joined:
            super()._record(found, losses)
            self.alpha_ = self.beta_ = 1.0
            return
        self.bandwidth_ = self._common_factor()
        self.alpha_, self.beta_ = (found.best / self.bandwidth_).tolist()
        self.alphas_, self.betas_ = (grid / self.bandwidth_ for grid in found.grids)
        self.losses_ = losses[: found.surface.size].reshape(found.surface.shape)
