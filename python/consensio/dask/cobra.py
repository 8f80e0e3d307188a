"""COBRA on Dask: the workers sum their rows into the clusters of the reference set."""

import copy
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.metaestimators import available_if

from consensio import combiners
from consensio._core.checks import draw_seed
from consensio._core.estimator import atomic_fit, estimator
from consensio._core.inputs import Table
from consensio._core.numerics import as_native
from consensio._core.targets import read_groups, read_labels, read_target
from consensio._core.threads import serial_blas
from consensio.combiners.base import CLASSIFICATION, REGRESSION, Sample
from consensio.combiners.cobra.base import MIN_PILOT_ROWS
from consensio.combiners.cobra.trials import is_splitter, read_folds
from consensio.combiners.predictions import read_array
from consensio.dask.blocks import PerRow
from consensio.dask.lazy import computed, lazy, r_squared, share_right
from consensio.dask.pairing import split_named
from consensio.dask.partitions import Partitions, RowBlock, with_target
from consensio.dask.scheduler import keep_alive

# A small partition's labels are repeated to this length, so that `read_labels` does not mistake
# them for a continuous target.
_TELLING_LABELS = 10_000


@estimator("dask.Cobra")
class Cobra(combiners.Cobra):
    """`consensio.combiners.Cobra` for predictions in a Dask array or frame.

    The parameters are the same, and so is the model that a seed gives. A bounded sample starts the
    k-means and tunes the bandwidth. The last k-means step runs on the partitions, and sums every
    row into its cluster. `predict` and `predict_proba` are lazy for Dask input.

    With more rows than the sample holds, `max_reference` cannot be None and `cv` cannot be a
    splitter.

    Examples
    --------
    >>> import dask.array as da
    >>> from consensio.dask import Cobra
    >>> y = da.linspace(0, 1, 50_000, chunks=25_000)
    >>> cobra = Cobra(max_reference=100).fit(da.stack([y**2, y**3], axis=1), y)
    >>> cobra.n_reference_, cobra.predict([[0.25, 0.125]]).round(1)
    (100, array([0.5]))
    """

    @atomic_fit
    @keep_alive()
    def fit(
        self,
        predictions: Table,
        y: PerRow,
        *,
        inputs: PerRow | None = None,
        sample_weight: PerRow | None = None,
        groups: PerRow | None = None,
        classes: ArrayLike | None = None,
    ) -> Self:
        """Fit as on one machine.

        With a Dask frame, give the other arguments as its columns, or as their names.
        """
        # Cobra has no use for inputs, but the columns that they name are not experts.
        predictions, given = split_named(
            predictions, y=y, sample_weight=sample_weight, inputs=inputs, groups=groups
        )
        partitions = with_target(predictions, *map(given.get, ("y", "sample_weight", "groups")))
        if self._fits_driver(partitions.n_rows):
            every = partitions.take(np.arange(partitions.n_rows))
            with serial_blas:
                self._fit(self._read_sample(*_training(every, classes)))
        else:
            self._fit_partitions(partitions, classes)
        return self

    def _fits_driver(self, n_rows: int) -> bool:
        if self.max_reference is None and n_rows > MIN_PILOT_ROWS:
            raise ValueError(
                f"max_reference=None would bring all {n_rows} rows to the driver. Give a number, "
                "or compute the arrays and use consensio.combiners.Cobra."
            )
        return self._pilot_size(n_rows) == n_rows

    def _fit_partitions(self, partitions: Partitions, classes: ArrayLike | None) -> None:
        if is_splitter(self.cv):
            raise ValueError(
                f"A splitter would number all {partitions.n_rows} rows on the driver. Use cv=None "
                "or a number of folds, with `groups` for rows that belong together."
            )
        self._check_partitions(partitions, classes)
        seed, size = draw_seed(self.random_state), self._pilot_size(partitions.n_weighted)
        drawn = partitions.sample(size, seed)

        def tally_all(centers: np.ndarray) -> np.ndarray:
            return as_native(partitions.reduce(_tally, self._light_copy(), centers))

        with serial_blas:
            pilot = self._read_sample(*_training(drawn, getattr(self, "classes_", None)))
            whole, folds = size == partitions.n_weighted, read_folds(self.cv)
            self._fit_pilot(
                pilot, np.asarray(drawn.rows), folds, seed, None if whole else tally_all
            )

    def _check_partitions(self, partitions: Partitions, classes: ArrayLike | None) -> None:
        """Collect the classes and validate all rows, since a sample could miss a class or error."""
        first = partitions.take([0])
        self.task_ = self._choose_task(read_array(first.X), first.row_arrays["y"])
        if self.task_ == CLASSIFICATION:
            seen = partitions.reduce(_labels, merge=np.union1d)
            self.classes_ = seen if classes is None else np.unique(classes)
            if len(unknown := np.setdiff1d(seen, self.classes_)):
                raise ValueError(f"y has {unknown.tolist()}, which `classes` lacks. Add them.")
        partitions.reduce(_check, self._light_copy())
        # The task was chosen from one row, which cannot show that y is two-valued and so ambiguous
        # for task="auto". It is cleared here, and chosen again from the sample.
        del self.task_

    def _light_copy(self) -> Self:
        """A copy for the workers, without the bulk of an earlier fit or what only tuning needs."""
        light = copy.copy(self).set_params(loss="auto")
        light._reference = light._members = {}
        return light

    neighbors = computed(combiners.Cobra.neighbors)
    effective_neighbors = computed(combiners.Cobra.effective_neighbors)
    predict_quantiles = available_if(lambda self: self._known_task() != CLASSIFICATION)(
        computed(combiners.Cobra.predict_quantiles)
    )

    predict = lazy(combiners.Cobra.predict)
    predict_proba = available_if(lambda self: self._known_task() != REGRESSION)(
        lazy(combiners.Cobra.predict_proba)
    )

    def score(
        self,
        predictions: Table,
        y: PerRow,
        *,
        inputs: PerRow | None = None,
        sample_weight: PerRow | None = None,
    ) -> float:
        """R² for regression, accuracy for classes."""
        metric = r_squared if self._known_task() == REGRESSION else share_right
        return metric(self, predictions, y, sample_weight)


def _training(block: RowBlock, classes: ArrayLike | None) -> tuple:
    return (
        block.X,
        block.row_arrays["y"],
        None,
        block.weights,
        block.row_arrays.get("groups"),
        classes,
    )


def _labels(block: RowBlock) -> np.ndarray:
    y = np.atleast_1d(block.row_arrays["y"])
    n_rows = max(len(y), _TELLING_LABELS)
    return read_labels(np.resize(y, (n_rows, *y.shape[1:])), n_rows)[0]


def _read(block: RowBlock, model: Cobra) -> Sample:
    predictions = model._read_values(read_array(block.X), None)
    y = block.row_arrays["y"]
    n_rows, n_classes = len(predictions), len(getattr(model, "classes_", ()))
    y = np.searchsorted(model.classes_, np.ravel(y)) if n_classes else read_target(y, n_rows)
    return Sample(predictions, y, block.weights_or_ones, None, None, n_classes)


def _check(block: RowBlock, model: Cobra) -> int:
    read_groups(block.row_arrays.get("groups"), len(_read(block, model).y))
    return 0


def _tally(block: RowBlock, model: Cobra, centers: np.ndarray) -> np.ndarray:
    return model._tally(_read(block, model), centers)
