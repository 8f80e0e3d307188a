"""Reading a raw table on a cluster: a sample for the driver, and passes over all the rows."""

import contextlib
import copy
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from consensio._core.checks import check_count, draw_seed
from consensio._core.folds import is_fold_count
from consensio._core.inputs import rows_counted_from
from consensio._core.memory import add_up
from consensio._core.numerics import as_native
from consensio._core.targets import distinct_labels, read_groups, read_labels, read_target
from consensio._data.dataset import Dataset, EncodedBlock, sample_size
from consensio._data.duplicates import equal_rows_are_duplicates
from consensio._data.encoding import Kinds, RawTable, fit_encoder
from consensio._data.target import Target
from consensio._data.validation import Validation
from consensio._fit.pipeline import MAX_CLASSES
from consensio._learn.learner import Learner
from consensio._model.blocks import refuse_infinity
from consensio._model.scaling import Scaling
from consensio._model.table import Header, PreparedTable
from consensio._objective.losses import LogLoss, SquaredError
from consensio._objective.objective import TargetScale
from consensio.dask.blocks import Result
from consensio.dask.boost_rows import BoostedRows, WorkerRows
from consensio.dask.partitions import Merge, Partitions, RowBlock
from consensio.dask.population import FoldedBatch, Population, rehash
from consensio.dask.reader import (
    BY_CONTENT,
    BY_GROUP,
    BY_ROW,
    RowReader,
    merge_warnings,
    note_warning,
    warn_of,
    with_hashes,
)
from consensio.dask.resident import Resident

# The encoder chooses kinds, indicators and pairs from at most this many rows and entries.
_ENCODER_ROWS, _ENCODER_CELLS = 100_000, 2_000_000


@dataclass(frozen=True)
class _Survey:
    #: The classes, or for regression the least and greatest target of positive weight.
    values: np.ndarray
    #: (2, values): the total weight, and the number of rows that have any.
    totals: np.ndarray


def _survey(block: RowBlock, kinds: Kinds | None, classify: bool) -> _Survey:
    """Summarise a block's target and validate its rows, since a sample could miss bad values."""
    n_rows, y = len(block.rows), block.row_arrays["y"]
    raw = RawTable.read(block.X, kinds)
    for position, column in raw.columns.items():
        if column.values.dtype.kind == "f" and position not in raw.asked:
            refuse_infinity(column, column.values)
    read_groups(block.row_arrays.get("groups"), n_rows)
    weights = block.weights_or_ones
    if classify:
        labels, codes = distinct_labels(y, n_rows)
        totals = np.array([np.bincount(codes, weights), np.bincount(codes, weights > 0)])
        return _Survey(labels[: MAX_CLASSES + 1], totals[:, : MAX_CLASSES + 1])
    y = read_target(y, n_rows)[weights > 0]
    bounds = np.array([y.min(initial=np.inf), y.max(initial=-np.inf)])
    # The bounds act as a two-row target when the loss is checked, each with half of the weight.
    return _Survey(bounds, np.tile([[weights.sum() / 2], [len(y) / 2]], 2))


def _merge_surveys(classify: bool, a: _Survey, b: _Survey) -> _Survey:
    if not classify:
        bounds = [min(a.values[0], b.values[0]), max(a.values[1], b.values[1])]
        return _Survey(np.array(bounds), a.totals + b.totals)
    both = np.concatenate([a.values, b.values])
    labels, codes = distinct_labels(both, len(both))
    totals = np.array([np.bincount(codes, row) for row in np.hstack([a.totals, b.totals])])
    return _Survey(labels[: MAX_CLASSES + 1], totals[:, : MAX_CLASSES + 1])


@dataclass
class RemoteTable:
    """The driver's view of all the training rows: a `WholeTable`."""

    partitions: Partitions
    reader: RowReader
    n_rows: int
    bounds: np.ndarray
    #: Whether a pass has already passed on the warnings of encoding the rows.
    warned: bool = False

    def total(self, statistics: Callable[..., tuple], /, *arguments: Any) -> tuple:
        work = self.reader, self.bounds[0], statistics, *arguments
        sums, found = self.partitions.reduce(_add_up_block, *work, merge=_merge_sums)
        if not self.warned:
            warn_of(found)
            self.warned = True
        return tuple(map(as_native, sums))

    @contextlib.contextmanager
    def boosting(self, scaling: Scaling, target: TargetScale | None) -> Iterator[WorkerRows]:
        with Resident(
            self.partitions, BoostedRows, self.reader, scaling, target, spread=True
        ) as resident:
            warn_of(resident.reduce(operator.attrgetter("warnings"), merge=merge_warnings))
            yield WorkerRows(resident)


_Sums = tuple[tuple, dict[str, str]]


def _add_up_block(
    block: RowBlock,
    reader: RowReader,
    some_target: float,
    statistics: Callable[..., tuple],
    *arguments: object,
) -> _Sums:
    (batch, y), parts = reader.read(block), []
    found: dict[str, str] = {}
    assert batch.weights is not None
    # Targets of zero weight are replaced, since an extreme one could overflow, and 0 * inf is NaN.
    y = np.where(batch.weights > 0, y, some_target)
    for rows, values in reader.encode(batch, partial(note_warning, found)):
        with rows_counted_from(rows.start):
            parts.append(statistics(EncodedBlock(values, y[rows], batch.weights[rows]), *arguments))
    return add_up(parts), found


def _merge_sums(first: _Sums, second: _Sums) -> _Sums:
    return add_up([first[0], second[0]]), merge_warnings(first[1], second[1])


def read_partitions(
    learner: Learner, partitions: Partitions, classify: bool
) -> tuple[Dataset, Validation]:
    """Draw a sample of the rows, and encode it with levels and statistics from all of them."""
    if not is_fold_count(learner.cv):
        raise ValueError(
            "A splitter would number all the rows on the driver. Give cv a number of folds, with "
            "`groups` for rows that belong together."
        )
    n_folds = learner.n_folds if learner.cv is None else check_count("cv", learner.cv, 2, 256)
    kinds, random = learner.columns, check_random_state(learner.random_state)
    survey = partitions.reduce(_survey, kinds, classify, merge=partial(_merge_surveys, classify))
    outline = _outline(learner, survey, classify)
    assert outline.weights is not None
    factors = np.divide(
        outline.weights, survey.totals[0], out=np.zeros(len(outline)), where=survey.totals[0] > 0
    )
    n_rows = round(survey.totals[1] @ (factors > 0))
    factors *= n_rows / (survey.totals[0] @ factors)

    own = partitions.draw(sample_size(partitions.n_rows), 0)
    size = min(_ENCODER_ROWS, _ENCODER_CELLS // partitions.n_columns)
    drawn = np.union1d(own, partitions.draw(size, 1))
    sample = partitions.take_weighted(drawn, partial(with_hashes, kinds))
    kept = np.flatnonzero(np.isin(drawn, own)[: len(sample.rows)])
    raw = RawTable.read(sample.X, kinds)
    duplicated = equal_rows_are_duplicates(raw.columns.values(), sample.row_arrays["y"], n_rows)
    unit = BY_GROUP if "groups" in sample.row_arrays else BY_CONTENT if duplicated else BY_ROW
    # The generator is copied, so that KFC's clusterings draw the same numbers as on one machine.
    seed = draw_seed(copy.deepcopy(random))
    sampled = np.unique(rehash(sample.row_arrays["hashes"][kept, unit], seed))
    if len(sampled) < 2:
        raise ValueError("Holding rows out needs two groups, or two rows, of positive weight.")
    reader = RowReader(
        kinds, outline.classes, factors, min(n_folds, len(sampled)), unit, sampled, seed
    )

    batch, y = reader.read(sample)
    assert batch.weights is not None
    counted, groups = batch.weights > 0, read_groups(sample.row_arrays.get("groups"), len(y))
    folds, reduce = batch.folds[counted], partial(_reduce, partitions, reader)
    population = Population(n_rows, reader.n_folds, reduce, folds, batch.hashes[counted])
    target = Target(
        y[counted],
        outline.objective.n_classes,
        batch.weights[counted],
        None if groups is None else groups[counted],
        lambda: _splits(folds, reader.n_folds),
        population,
    )
    encoder, values = fit_encoder(raw, batch.weights, target)
    weights = batch.weights if partitions.weighted or np.ptp(factors) > 0 else None
    dataset = replace(outline, y=y, weights=weights, positions=np.asarray(sample.rows))
    dataset = dataset.with_table(PreparedTable(sample.X, encoder, values)).take(kept)
    # On the workers, cross-fitted versions replace the blocks that were fitted to the target.
    twins = replace(
        encoder, blocks=[population.twins.get(block, block) for block in encoder.blocks]
    )
    whole = RemoteTable(partitions, replace(reader, encoder=twins), n_rows, survey.values)
    if learner.passes_raw_rows:
        dataset = replace(dataset, header=Header(encoder.labels, len(encoder.names), [], None))
    validation = Validation.of(dataset, None if groups is None else groups[kept], random)
    splits = _splits(batch.folds[kept], reader.n_folds)
    return replace(dataset, whole=whole), replace(validation, fixed_splits=splits)


def _outline(learner: Learner, survey: _Survey, classify: bool) -> Dataset:
    """A stand-in dataset, on which the learner checks its `loss` or applies its `class_weight`.

    It has one row for each class or, for regression, the least and the greatest target.
    """
    weights = survey.totals[0]
    if not classify:
        outline = Dataset(None, survey.values, None, SquaredError(), weights)
        learner.configure(replace(outline, y=np.ones(2)))
        try:
            return learner.configure(outline)
        except ValueError:
            raise ValueError(
                f"y ranges from {survey.values[0]:g} to {survey.values[1]:g}, but loss="
                f"{learner.loss!r} needs it non-negative and not all zero, or for 'gamma' positive."
            ) from None
    # The labels are repeated, so that `read_labels` does not mistake them for a continuous target.
    classes = read_labels(np.repeat(survey.values, 5), 5 * len(weights))[0]
    if not 2 <= len(classes) <= MAX_CLASSES:
        found = f"only one class, {classes.tolist()}" if len(classes) < 2 else "more classes"
        raise ValueError(f"y has {found}. Give from 2 to {MAX_CLASSES}.")
    return learner.configure(
        Dataset(None, np.arange(len(classes)), classes, LogLoss(len(classes)), weights)
    )


def _splits(folds: np.ndarray, n_folds: int) -> list[tuple[np.ndarray, np.ndarray]]:
    return [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(n_folds)]


def _reduce(
    partitions: Partitions,
    reader: RowReader,
    work: Callable[[FoldedBatch, np.ndarray], Result],
    merge: Merge[Result],
) -> Result:
    return partitions.reduce(lambda block: work(*reader.read(block)), merge=merge, bulky=True)
