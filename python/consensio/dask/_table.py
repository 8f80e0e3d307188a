"""Reading a raw table on a cluster: a sample for the driver, and cross-fitted rows for workers."""

import copy
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import check_random_state

from consensio import _table
from consensio._core import (
    Deadline,
    distinct_labels,
    draw_seed,
    read_groups,
    read_labels,
    read_target,
    rows_counted_from,
)
from consensio._ensemble import MOST_CLASSES, TableModel, Training
from consensio._loss import LogLoss, SquaredError
from consensio._table import Batch, Column, Kinds, Population, TableEncoder, hash_rows, rehash
from consensio.dask._partitions import Block, Merge, Partitions
from consensio.dask._types import Result

# The encoder chooses kinds, indicators and pairs from this many rows, or cells if that is fewer.
_ENCODER_ROWS, _ENCODER_CELLS = 100_000, 2_000_000
# Workers encode this many rows at a time, since the encoded table can be far wider than X.
_SLICE_ROWS = 40_000
# The columns of `_hashes`.
_BY_CONTENT, _BY_ROW, _BY_GROUP = range(3)


@dataclass(frozen=True)
class _Survey:
    #: The classes; or the least and greatest target that has weight.
    values: np.ndarray
    #: (2, values): the total weight, and the number of rows that have any.
    totals: np.ndarray


def _survey(block: Block, kinds: Kinds | None, classify: bool) -> _Survey:
    """A bad value is refused here, by its own row, before a sample hides or renumbers it."""
    n_rows, y = len(block.rows), block.row_arrays["y"]
    TableEncoder(kinds).refuse_infinity(block.X)
    read_groups(block.row_arrays.get("groups"), n_rows)
    weights = block.weights_or_ones
    if classify:
        labels, codes = distinct_labels(y, n_rows)
        totals = np.array([np.bincount(codes, weights), np.bincount(codes, weights > 0)])
        return _Survey(labels[: MOST_CLASSES + 1], totals[:, : MOST_CLASSES + 1])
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
    return _Survey(labels[: MOST_CLASSES + 1], totals[:, : MOST_CLASSES + 1])


def _hashes(block: Block, columns: dict[int, Column]) -> np.ndarray:
    """(rows, 3): a hash of the row's values, a hash unique to the row, and a hash of its group.

    None depends on the order of the block's rows, except that equal rows may trade places.
    """
    extra = {name: Column.of_array(name, block.row_arrays[name]) for name in block.row_arrays}
    contents = hash_rows([*columns.values(), extra["y"]])
    order = np.argsort(contents, kind="stable")
    ordered, repeats = contents[order], np.empty(len(order), np.uint64)
    repeats[order] = np.arange(len(order)) - np.searchsorted(ordered, ordered)
    singles = rehash(contents, repeats + np.uint64(block.rows[0]))
    groups = hash_rows([extra["groups"]]) if "groups" in extra else singles
    return np.column_stack([contents, singles, groups])


def _with_hashes(kinds: Kinds | None, block: Block) -> Block:
    """For drawing a sample, since a row's hashes need the whole of its block."""
    hashes = _hashes(block, TableEncoder(kinds).read(block.X))
    return block._replace(row_arrays=block.row_arrays | {"hashes": hashes})


@dataclass(frozen=True)
class RowReader:
    """Turns a block into numbers in the same way on every worker."""

    kinds: Kinds | None
    classes: np.ndarray | None
    #: What multiplies a weight, for each class. Positive weights then average 1.
    factors: np.ndarray
    n_folds: int
    #: Which of a row's `_hashes` decides its fold.
    unit: int
    #: The sorted hashes of the sample's rows or groups. The i-th goes to fold i mod `n_folds`, so
    #: that no fold is empty.
    sampled: np.ndarray
    seed: int
    #: The cross-fitted encoder of training rows, once there is one.
    encoder: TableEncoder | None = None

    def read(self, block: Block) -> tuple[Batch, np.ndarray]:
        """The rows, and their targets or class indices."""
        y, n_rows = block.row_arrays["y"], len(block.rows)
        columns = TableEncoder(self.kinds).read(block.X)
        if (hashes := block.row_arrays.get("hashes")) is None:
            hashes = _hashes(block, columns)
        if self.classes is None:
            y, factors = read_target(y, n_rows), np.full(n_rows, self.factors[0])
        else:
            labels, codes = distinct_labels(y, n_rows)
            y = np.searchsorted(self.classes, labels)[codes]
            factors = self.factors[y]
        units = rehash(hashes[:, self.unit], self.seed)
        places = np.searchsorted(self.sampled, units).clip(max=len(self.sampled) - 1)
        folds = np.where(self.sampled[places] == units, places, (units >> 8).astype(np.int64))
        weights = factors * block.weights_or_ones
        own = hashes[:, _BY_CONTENT if self.unit == _BY_CONTENT else _BY_ROW]
        return Batch(columns, None, weights, folds=folds % self.n_folds, hashes=own), y

    def encode(
        self, batch: Batch, warn: Callable[[str], None] = lambda message: None
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Runs of rows, with their encoded values."""
        assert self.encoder is not None and batch.folds is not None
        for start in range(0, len(batch.folds), _SLICE_ROWS):
            rows = slice(start, start + _SLICE_ROWS)
            with rows_counted_from(start):
                values = self.encoder.encode(replace(batch.take(rows), warn=warn))
            yield rows, values


@dataclass(frozen=True)
class RemoteTable:
    """The driver's view of all the training rows."""

    partitions: Partitions
    reader: RowReader
    #: How many rows have weight, class weights included.
    n_rows: int
    #: A regression's least and greatest target.
    bounds: np.ndarray
    #: The positions in X of the sample's rows.
    sample_rows: np.ndarray


def read_table(
    model: TableModel, partitions: Partitions, n_folds: int, deadline: Deadline
) -> tuple[Training, RemoteTable]:
    """The model's sample of the rows, prepared with what all of them say."""
    kinds, classify = model.columns, is_classifier(model)
    survey = partitions.reduce(_survey, kinds, classify, merge=partial(_merge_surveys, classify))
    outline = _outline(model, survey)
    assert outline.weights is not None
    factors = np.divide(
        outline.weights, survey.totals[0], out=np.zeros(len(outline.y)), where=survey.totals[0] > 0
    )
    n_rows = round(survey.totals[1] @ (factors > 0))
    factors *= n_rows / (survey.totals[0] @ factors)

    own = partitions.draw(_table.SAMPLE_ROWS, 0)
    size = min(_ENCODER_ROWS, _ENCODER_CELLS // partitions.n_columns)
    drawn = np.union1d(own, partitions.draw(size, 1))
    sample = partitions.take_weighted(drawn, partial(_with_hashes, kinds))
    kept = np.flatnonzero(np.isin(drawn, own)[: len(sample.rows)])
    encoder = TableEncoder(kinds)
    columns, grouped = encoder.read(sample.X), "groups" in sample.row_arrays
    copies = _table.equal_rows_are_copies(columns.values(), sample.row_arrays["y"], n_rows)
    unit = _BY_GROUP if grouped else _BY_CONTENT if copies else _BY_ROW
    # KFC's clusterings then draw the same numbers as on one machine.
    seed = draw_seed(copy.deepcopy(outline.random))
    sampled = np.unique(rehash(sample.row_arrays["hashes"][kept, unit], seed))
    if len(sampled) < 2:
        raise ValueError("Holding rows out needs two groups, or two rows, of positive weight.")
    reader = RowReader(
        kinds, outline.classes, factors, min(n_folds, len(sampled)), unit, sampled, seed
    )

    batch, y = reader.read(sample)
    assert batch.weights is not None and batch.folds is not None and batch.hashes is not None
    counted, groups = batch.weights > 0, read_groups(sample.row_arrays.get("groups"), len(y))
    folds, reduce = batch.folds[counted], partial(_reduce, partitions, reader)
    population = Population(n_rows, reader.n_folds, reduce, folds, batch.hashes[counted])
    target = _table.Target(
        y[counted],
        outline.loss.n_classes,
        batch.weights[counted],
        None if groups is None else groups[counted],
        lambda: _splits(folds, reader.n_folds),
        population,
    )
    values = encoder.learn(sample.X, columns, batch.weights, target)
    weighted = partitions.weighted or np.ptp(factors) > 0
    weights = batch.weights if weighted else None
    whole = replace(outline, y=y, weights=weights, groups=groups, deadline=deadline)
    training = whole.with_table(_table.PreparedTable(sample.X, encoder, values)).take(kept)
    reader = replace(reader, encoder=encoder.cross_fitted(population.twins))
    return (
        replace(training, fixed_splits=_splits(batch.folds[kept], reader.n_folds)),
        RemoteTable(partitions, reader, n_rows, survey.values, np.asarray(sample.rows)[kept]),
    )


def _outline(model: TableModel, survey: _Survey) -> Training:
    """A row for each class or bound, to which the model applies its `loss` or `class_weight`."""
    random, weights = check_random_state(model.random_state), survey.totals[0]
    if not is_classifier(model):
        outline = Training(None, survey.values, None, SquaredError(), weights, None, random)
        model._configure(replace(outline, y=np.ones(2)))
        try:
            return model._configure(outline)
        except ValueError:
            raise ValueError(
                f"y ranges from {survey.values[0]:g} to {survey.values[1]:g}, but loss="
                f"{model.loss!r} needs it non-negative and not all zero, or for 'gamma' positive."
            ) from None
    # Repeated, so that no label looks rare to the check for a regression target.
    classes = read_labels(np.repeat(survey.values, 5), 5 * len(weights))[0]
    if not 2 <= len(classes) <= MOST_CLASSES:
        found = f"only one class, {classes.tolist()}" if len(classes) < 2 else "more classes"
        raise ValueError(f"y has {found}. Give from 2 to {MOST_CLASSES}.")
    y, loss = np.arange(len(classes)), LogLoss(len(classes))
    return model._configure(Training(None, y, classes, loss, weights, None, random))


def _splits(folds: np.ndarray, n_folds: int) -> list[tuple[np.ndarray, np.ndarray]]:
    return [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(n_folds)]


def _reduce(
    partitions: Partitions,
    reader: RowReader,
    work: Callable[[Batch, np.ndarray], Result],
    merge: Merge[Result],
) -> Result:
    return partitions.reduce(lambda block: work(*reader.read(block)), merge=merge, bulky=True)


def merge_warnings(first: dict[str, str], second: dict[str, str]) -> dict[str, str]:
    return second | first


def note_warning(found: dict[str, str], message: str) -> None:
    """Keeps the first warning about each column, which starts by naming it."""
    found.setdefault(message.partition(", ")[0], message)


def warn_of(found: dict[str, str]) -> None:
    for message in found.values():
        warnings.warn(f"{message} Only some rows were counted.", _table.TableWarning, stacklevel=4)
