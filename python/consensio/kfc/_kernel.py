"""KFC with Gaussian processes as the local models, in a learned metric."""

from abc import abstractmethod

import numpy as np

from consensio._core import Seed, as_native, average_held_out, check_room
from consensio._ensemble import ClassWeight, TableClassifier, TableModel, TableRegressor, Training
from consensio._loss import Huber, Loss, Pinball, Tweedie
from consensio._table import Kinds, PreparedTable, TargetScale
from consensio.kfc._kernel_calibration import Calibration
from consensio.kfc._kernel_cells import KernelModel, affordable_rows

# Under a log link no prediction is below this share of the mean.
_LEAST_SHARE_OF_MEAN = 0.02

_SHARED_DOC = """
    It learns how to warp, scale and mix the columns, clusters the rows in that space, and solves an
    exact Gaussian process in each cluster. It is at its best on smooth signals, and has nothing to
    tune. Time and memory are linear in the rows. Raw data frames are welcome.

    Parameters
    ----------
    columns : dict, optional
        How to read some columns, by name or position. The others' kinds are inferred.
    random_state : int or RandomState, optional
    verbose : bool, default=False
        Whether to show a progress bar.
    class_weight : dict or "balanced", optional
        Only for the classifier: multiplies the weights of each class's rows.
"""


class _KFCKernel(TableModel):
    _default_folds = 2

    def __init__(
        self,
        *,
        columns: Kinds | None = None,
        random_state: Seed = None,
        verbose: bool = False,
    ) -> None:
        self.columns = columns
        self.random_state = random_state
        self.verbose = verbose

    def _fit_prepared(self, training: Training) -> np.ndarray:
        rows = training.draw_rows(affordable_rows(training.deadline.remaining))
        if len(rows) == len(training.y):
            return self._fit(training)
        return average_held_out(len(training.y), [(rows, self._fit(training.encoded().take(rows)))])

    @abstractmethod
    def _fit(self, training: Training) -> np.ndarray:
        """As `_fit_prepared`, on rows of positive weight."""


class KFCKernelRegressor(TableRegressor, _KFCKernel):
    __doc__ = f"""Clusterwise Gaussian process regression in a learned metric.
    {_SHARED_DOC}
    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> X, y = make_friedman1(600, noise=0.5, random_state=0)
    >>> model = KFCKernelRegressor(random_state=0).fit(X[:400], y[:400])
    >>> model.score(X[400:], y[400:]) > 0.97
    True
    """

    def _fit(self, training: Training) -> np.ndarray:
        weights = training.unit_weights
        bounds = _target_bounds(training.y, weights, training.loss)
        y = training.y if isinstance(training.loss, Tweedie) else training.y.clip(*bounds)
        self._scale = TargetScale.fit(y, weights, bounds, clip=True)
        # A row of negligible weight can lie any number of standard deviations away.
        scores = as_native(self._scale.to_scores(y).clip(-1e6, 1e6)[:, None], np.float32)
        self._model, held_out = KernelModel.fit(training, scores, verbose=bool(self.verbose))
        return self._scale.to_values(held_out[:, 0].astype(float))

    def _predict_prepared(self, table: PreparedTable) -> np.ndarray:
        return self._scale.to_values(self._model.predict(table.values)[:, 0])


def _target_bounds(y: np.ndarray, weights: np.ndarray, loss: Loss) -> tuple[float, float]:
    """The least and greatest prediction. The model fits a mean, whatever an ensemble's loss."""
    least, most = y.min(), y.max()
    if isinstance(loss, Tweedie):
        return max(least, _LEAST_SHARE_OF_MEAN * np.average(y, weights=weights)), most
    if isinstance(loss, Pinball | Huber):
        # These losses are chosen where there are outliers, so the target is winsorised.
        low, high = np.quantile(y, [0.1, 0.9], weights=weights, method="inverted_cdf")
        if low < high:
            return max(least, 2 * low - high), min(most, 2 * high - low)
    return least, most


class KFCKernelClassifier(TableClassifier, _KFCKernel):
    __doc__ = f"""Clusterwise Gaussian processes on class indicators, calibrated on held-out rows.
    {_SHARED_DOC}
    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> X, y = make_moons(600, noise=0.15, random_state=0)
    >>> model = KFCKernelClassifier(random_state=0).fit(X[:400], y[:400])
    >>> model.score(X[400:], y[400:]) > 0.97
    True
    """

    def __init__(
        self,
        *,
        columns: Kinds | None = None,
        random_state: Seed = None,
        verbose: bool = False,
        class_weight: ClassWeight = None,
    ) -> None:
        super().__init__(columns=columns, random_state=random_state, verbose=verbose)
        self.class_weight = class_weight

    def _fit(self, training: Training) -> np.ndarray:
        y, weights, loss = training.y, training.unit_weights, training.loss
        check_room(10 * len(y) * loss.n_outputs, f"{loss.n_classes} classes", "Merge rare ones.")
        # A class may have no rows here, if these are one fold's.
        counts = np.maximum(np.bincount(y, weights, loss.n_classes), 1e-3)
        self._frequencies = counts / counts.sum()
        targets = as_native(loss.targets(y) - self._frequencies[-loss.n_outputs :], np.float32)
        self._model, scores = KernelModel.fit(
            training, targets, self._frequencies, verbose=bool(self.verbose)
        )
        held_out, rows = self._indicators(scores), training.table.sample
        self._calibration = Calibration.fit(held_out[rows], y[rows], weights[rows])
        return self._calibration.probabilities(held_out)

    def _indicators(self, scores: np.ndarray) -> np.ndarray:
        """A prediction for each class, though two classes have one output."""
        return self._frequencies + (scores * [-1, 1] if scores.shape[1] == 1 else scores)

    def _predict_prepared(self, table: PreparedTable) -> np.ndarray:
        return self._calibration.probabilities(self._indicators(self._model.predict(table.values)))
