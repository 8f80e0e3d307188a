"""KFCBoost's rows on the workers: their features, their running scores, and their passes."""

import itertools
import math
import tempfile
import weakref
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import distributed
import numpy as np
import psutil
from numpy.typing import DTypeLike

from consensio._consensio_native import kfc_boost as native
from consensio._model.kfc_boost import feature_table
from consensio._model.scaling import Scaling
from consensio._objective.objective import TargetScale
from consensio.dask.partitions import RowBlock
from consensio.dask.reader import RowReader, note_warning
from consensio.dask.resident import Resident

#: A boosting round: the clustered features, the inputs and the discriminants.
Round = tuple[list[int], list[int], np.ndarray]
#: A round, and every fold's coefficients for it.
Step = tuple[Round, np.ndarray]

# An array goes to a file once its process holds this share of its memory limit. Features go first,
# since a pass reads only a few of them, and never writes them.
_FEATURE_SHARE, _ROW_SHARE = 0.3, 0.55
# A rebuilt partition is sent the earlier steps in parts of this many.
_STEPS_PER_MESSAGE = 50


class _Stored:
    """An array of zeros, in memory or in a temporary file."""

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike, share: float) -> None:
        try:
            worker = distributed.get_worker()
            limit, folder = worker.memory_manager.memory_limit, worker.local_directory
        except ValueError:
            limit = folder = None
        needed = psutil.Process().memory_info().rss + math.prod(shape) * np.dtype(dtype).itemsize
        self.open: Callable[[], np.ndarray]
        if 0 in shape or needed < share * (limit or distributed.system.MEMORY_LIMIT):
            # The array is written to now, so that the next array sees this one's memory as used.
            self.open = np.full(shape, 0, dtype).view
        else:
            # The file is mapped afresh for each use, since mapped pages count against the worker's
            # limit.
            file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
            self.open = partial(np.memmap, file, dtype, "r+", shape=shape)
            weakref.finalize(self, file.close)
            # Unlike a sparse file, this raises an error if the disk is full.
            for start in range(0, size := math.prod(shape) * np.dtype(dtype).itemsize, 2**22):
                file.write(bytes(min(2**22, size - start)))
            file.flush()


class Visit(NamedTuple):
    #: The number of this fit on the rows. Huber's loss has a preliminary fit before the main one.
    run: int
    loss: tuple[str, float]
    start: np.ndarray
    #: The steps from number `first` on, and the round after them.
    first: int
    steps: list[Step]
    next: Round
    error_scale: float


class BoostedRows:
    """The features, targets and running scores of one partition's rows of non-zero weight."""

    def __init__(
        self, block: RowBlock, reader: RowReader, scaling: Scaling, target: TargetScale | None
    ) -> None:
        batch, y = reader.read(block)
        assert batch.weights is not None
        counted = batch.weights > 0
        self.warnings: dict[str, str] = {}
        self._folds, n_rows = batch.folds[counted].astype(np.uint8), int(counted.sum())
        self._table = _Stored((len(scaling.center), n_rows), np.float32, _FEATURE_SHARE)
        table, filled = self._table.open(), 0
        for rows, values in reader.encode(batch, partial(note_warning, self.warnings)):
            features = feature_table(values[counted[rows]], scaling)
            table[:, filled : filled + features.shape[1]] = features
            filled += features.shape[1]
        del table
        self._targets = _Stored((2, n_rows), float, _ROW_SHARE)
        y = y[counted] if target is None else target.to_scores(y[counted])
        self._targets.open()[:] = y, batch.weights[counted]
        self._labels = _Stored((n_rows,), np.uint32, _ROW_SHARE)
        n_classes = 0 if reader.classes is None else len(reader.classes)
        shape = n_rows, n_classes if n_classes > 2 else 1, native.padded_folds(reader.n_folds)
        self._scores = _Stored(shape, float, _ROW_SHARE)
        self._run, self._n_steps = -1, 0

    def visit(self, visit: Visit) -> np.ndarray | None:
        """Apply any new boosting steps to the scores, and sum the next round's normal equations."""
        if visit.run != self._run:
            self._scores.open()[:, :, : len(visit.start)] = visit.start.T
            self._run, self._n_steps = visit.run, 0
        taken = self._n_steps - visit.first
        if not len(self._folds):
            return None
        if taken < 0:
            raise RuntimeError("A partition has missed a step of the fit.")
        targets, weights = self._targets.open()
        sample = SimpleNamespace(
            table=self._table.open(),
            targets=targets,
            weights=weights,
            loss=visit.loss,
            start=visit.start,
        )
        state = self._folds, self._scores.open().reshape(-1), self._labels.open()
        sums = native.visit_partition(
            sample, state, visit.steps[taken:], visit.next, visit.error_scale
        )
        self._n_steps = visit.first + len(visit.steps)
        return sums

    def target_totals(self, n_classes: int) -> np.ndarray:
        """Each class's weight or, for regression, Σ w y and Σ w."""
        y, weights = self._targets.open()
        if n_classes:
            return np.bincount(y.astype(int), weights, n_classes)
        return np.array([weights @ y, weights.sum()])

    def catch_up(self, visit: Visit) -> int:
        if visit.run != self._run or self._n_steps < visit.first + len(visit.steps):
            self.visit(visit)
        return 0


class WorkerRows:
    """The driver's side of the passes. It keeps the steps, from which lost scores are rebuilt."""

    def __init__(self, resident: Resident) -> None:
        self._resident, self._run = resident, 0

    def mean_target(self, n_classes: int) -> tuple[np.ndarray, np.ndarray]:
        totals = self._resident.reduce(BoostedRows.target_totals, n_classes)
        if n_classes:
            return np.arange(n_classes), totals
        return totals[:1] / totals[1], totals[1:]

    def passes(self, loss: tuple[str, float], start: np.ndarray) -> Callable[..., np.ndarray]:
        self._run += 1
        rounds: list[Round] = []
        steps: list[Step] = []

        def message(first: int, stop: int, error_scale: float = 1.0) -> Visit:
            return Visit(
                self._run, loss, start, first, steps[first:stop], rounds[stop], error_scale
            )

        def restore() -> None:
            edges = [0, *range(0, len(steps), _STEPS_PER_MESSAGE), len(steps)]
            for first, stop in itertools.pairwise(edges):
                self._resident.reduce(BoostedRows.catch_up, message(first, stop), restore=restore)

        def visit(last: np.ndarray | None, next_round: Round, error_scale: float) -> np.ndarray:
            if last is not None:
                steps.append((rounds[-1], last))
            rounds.append(next_round)
            latest = message(max(len(steps) - 1, 0), len(steps), error_scale)
            return np.asarray(self._resident.reduce(BoostedRows.visit, latest, restore=restore))

        return visit
