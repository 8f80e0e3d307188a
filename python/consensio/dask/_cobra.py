"""COBRA whose cells are summed where the rows live."""

import copy
from typing import Any, Self

import dask.array as da
import numpy as np
from sklearn.utils.metaestimators import available_if

from consensio import combiners
from consensio._core import (
    as_native,
    atomic_fit,
    draw_seed,
    read_groups,
    read_labels,
    read_target,
    serial_blas,
)
from consensio.combiners import (
    CLASSIFICATION,
    FEWEST_PILOT_ROWS,
    REGRESSION,
    Sample,
    is_splitter,
    read_array,
    read_folds,
)
from consensio.dask._blocks import block_lengths, by_rows
from consensio.dask._lazy import lazily
from consensio.dask._partitions import Block, Partitions

# Fewer labels than this may rightly all differ, as a regression target's do.
_TELLING_LABELS = 10_000


class Cobra(combiners.Cobra):
    """`consensio.combiners.Cobra` for predictions in a Dask array or frame.

    The parameters are the same, and so is the model that a seed gives. A bounded sample starts the
    k-means and tunes the bandwidth. The last k-means step runs on the partitions, and sums every
    row into its cell. `predict` and `predict_proba` are lazy for Dask input.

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
    def fit(
        self,
        predictions: Any,
        y: Any,
        *,
        inputs: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        classes: Any = None,
    ) -> Self:
        """As on one machine. Each argument with one entry a row may be a Dask collection."""
        predictions = by_rows(predictions)
        lengths = block_lengths(predictions)
        numbers = da.arange(sum(lengths), chunks=(lengths,))
        partitions = Partitions(predictions, sample_weight, y=y, groups=groups, rows=numbers)
        if self._fits_driver(partitions.n_rows):
            every = partitions.take(np.arange(partitions.n_rows))
            with serial_blas:
                self._fit(self._read_sample(*_training(every, classes)))
        else:
            self._fit_partitions(partitions, classes)
        return self

    def _fits_driver(self, n_rows: int) -> bool:
        if self.max_reference is None and n_rows > FEWEST_PILOT_ROWS:
            raise ValueError(
                f"max_reference=None would bring all {n_rows} rows to the driver. Give a number, "
                "or compute the arrays and use consensio.combiners.Cobra."
            )
        return self._pilot_size(n_rows) == n_rows

    def _fit_partitions(self, partitions: Partitions, classes: Any) -> None:
        if is_splitter(self.cv):
            raise ValueError(
                f"A splitter would number all {partitions.n_rows} rows on the driver. Use cv=None "
                "or a number of folds, with `groups` for rows that belong together."
            )
        self._check_partitions(partitions, classes)
        seed, size = draw_seed(self.random_state), self._pilot_size(partitions.n_weighted)
        drawn = partitions.sample(size, seed)

        def tally_all(centers: np.ndarray) -> np.ndarray:
            return as_native(partitions.reduce(_tally, self._travelling(), centers))

        with serial_blas:
            pilot = self._read_sample(*_training(drawn, getattr(self, "classes_", None)))
            whole, folds = size == partitions.n_weighted, read_folds(self.cv)
            self._fit_pilot(pilot, drawn.beside["rows"], folds, seed, None if whole else tally_all)

    def _check_partitions(self, partitions: Partitions, classes: Any) -> None:
        """Find the classes and the first bad row, before a sample hides either."""
        first = partitions.take([0])
        self.task_ = self._choose_task(read_array(first.X), first.beside.get("y"))
        if self.task_ == CLASSIFICATION:
            seen = partitions.reduce(_labels, merge=np.union1d)
            self.classes_ = seen if classes is None else np.unique(classes)
            if len(unknown := np.setdiff1d(seen, self.classes_)):
                raise ValueError(f"y has {unknown.tolist()}, which `classes` lacks. Add them.")
        partitions.reduce(_check, self._travelling())
        # Whether y is two-valued, which "auto" refuses, is for the sample to say.
        del self.task_

    def _travelling(self) -> Self:
        """A copy for the workers, without the bulk of an earlier fit or what only tuning needs."""
        light = copy.copy(self).set_params(loss="auto")
        light._reference = light._members = {}
        return light

    def predict(self, predictions: Any, *, inputs: Any = None) -> Any:
        """The combined value, or the likeliest class, for each row."""
        return lazily(super().predict, predictions)

    @available_if(lambda self: self._known_task() != REGRESSION)
    def predict_proba(self, predictions: Any, *, inputs: Any = None) -> Any:
        """The combined probabilities, of shape (rows, classes)."""
        return lazily(super().predict_proba, predictions)


def _training(block: Block, classes: Any) -> tuple[Any, ...]:
    return block.X, block.beside.get("y"), None, block.weights, block.beside.get("groups"), classes


def _labels(block: Block) -> np.ndarray:
    y = np.atleast_1d(block.beside["y"])
    n_rows = max(len(y), _TELLING_LABELS)
    return read_labels(np.resize(y, (n_rows, *y.shape[1:])), n_rows)[0]


def _read(block: Block, model: Cobra) -> Sample:
    predictions = model._read_values(read_array(block.X), None)
    y: Any = block.beside.get("y")
    n_rows, n_classes = len(predictions), len(getattr(model, "classes_", ()))
    y = np.searchsorted(model.classes_, np.ravel(y)) if n_classes else read_target(y, n_rows)
    weights = np.ones(n_rows) if block.weights is None else block.weights
    return Sample(predictions, y, weights, None, None, n_classes)


def _check(block: Block, model: Cobra) -> int:
    read_groups(block.beside.get("groups"), len(_read(block, model).y))
    return 0


def _tally(block: Block, model: Cobra, centers: np.ndarray) -> Any:
    return model._tally(_read(block, model), centers)
