"""MixCOBRA: COBRA with a second distance, between the inputs."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from consensio._core import Seed, Table, check_flag, check_number
from consensio._smoothing import place, standard_axes, unscaled_axes
from consensio._table import TableEncoder, strict_encoder
from consensio.combiners._base import Sample
from consensio.combiners._kernel._cobra import Cobra
from consensio.combiners._kernel._search import Search, read_grid


class MixCobra(Cobra):
    """COBRA in which rows must be near in their inputs as well as in their predictions.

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
        The held-out loss at each.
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

    _shares_table = True

    def __init__(
        self,
        *,
        alpha: ArrayLike | None = None,
        beta: ArrayLike | None = None,
        one_parameter: bool = False,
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
        super().__init__(
            kernel=kernel,
            distance=distance,
            bandwidth=bandwidth,
            scale=scale,
            epsilon=epsilon,
            agreement=agreement,
            kernel_power=kernel_power,
            threshold=threshold,
            minkowski_power=minkowski_power,
            loss=loss,
            quantile=quantile,
            huber_delta=huber_delta,
            cv=cv,
            search=search,
            max_reference=max_reference,
            task=task,
            random_state=random_state,
        )
        self.alpha = alpha
        self.beta = beta
        self.one_parameter = one_parameter

    def _fit_encoder(self, inputs: Table) -> TableEncoder:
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
