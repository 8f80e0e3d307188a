"""Reading the training table once: its rows, its columns and their encoding."""

import math
import numbers
from dataclasses import replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike

from consensio._core.inputs import (
    Table,
    as_array,
    as_rows,
    check_length,
    check_same_order,
    count_rows,
    take_rows,
)
from consensio._data.budget import Budget
from consensio._data.dataset import Dataset
from consensio._data.encoding import RawTable, fit_encoder
from consensio._data.target import Target
from consensio._data.text import text_characters
from consensio._data.totals import rows_to_learn_from
from consensio._data.validation import Validation
from consensio._learn.learner import Learner
from consensio._model.table import Header, PreparedTable
from consensio._parsing.containers import count_columns, labels_of

_PROBE_ROWS = 200


def read_rows(
    learner: Learner,
    X: Table,
    y: ArrayLike,
    sample_weight: ArrayLike | None,
    groups: ArrayLike | None,
    *,
    classify: bool,
) -> tuple[Dataset, Validation]:
    """The arguments of `fit`, checked, and without any empty rows or row of totals."""
    X = as_rows(X)
    check_same_order(X, y=y, sample_weight=sample_weight, groups=groups)
    if (rows := None if y is None else rows_to_learn_from(X, y)) is not None:
        per_row = {"y": y, "sample_weight": sample_weight, "groups": groups}
        y, sample_weight, groups = (
            _take(name, one, rows, count_rows(X)) for name, one in per_row.items()
        )
        X = take_rows(X, rows)
    dataset = replace(Dataset.read(X, y, sample_weight, classify=classify), positions=rows)
    dataset = learner.configure(dataset)
    return dataset, Validation.of(dataset, groups, learner.random_state)


def _take(name: str, values: Any, rows: np.ndarray, n_rows: int) -> Any:
    if values is None or isinstance(values, numbers.Real):
        return values
    check_length(name, len(values), n_rows)
    return take_rows(values if isinstance(values, list) else as_array(values), rows)


def read_columns(learner: Learner, dataset: Dataset) -> RawTable | None:
    """None if only users' experts read X, and it is no table: documents or images, say."""
    try:
        return RawTable.read(dataset.X, learner.columns, lenient=not learner.reads_table)
    except (TypeError, ValueError):
        if learner.reads_table or learner.columns is not None:
            raise
        return None


def encode_columns(
    learner: Learner, dataset: Dataset, validation: Validation, raw: RawTable | None
) -> Dataset:
    """With the prepared table. Features that use the target follow the validation's splits."""
    X = dataset.X
    if learner.passes_raw_rows:
        frame, labels = nw.from_native(X, eager_only=True, pass_through=True), labels_of(X)
        library = None if frame is X else frame.implementation.value
        n_columns = count_columns(X) if labels is None else len(labels)
        dataset = replace(dataset, header=Header(labels, n_columns, [], library))
    # Beside users' experts alone, only intervals and these two parameters use the encoded columns.
    asked = learner.columns is not None or learner.monotonic_cst is not None
    if raw is None or not (learner.reads_table or dataset.classes is None or asked):
        return dataset.with_table(PreparedTable(X, None))
    counted, weights, target, distinct = validation.weighted_rows, dataset.unit_weights, None, None
    if validation.originals is not None:
        distinct = np.flatnonzero(validation.originals[counted] == counted)
    if not raw.lenient:
        groups = None if validation.groups is None else validation.groups[counted]
        n_classes = dataset.objective.n_classes
        target = Target(
            dataset.y[counted], n_classes, weights[counted], groups, validation.feature_folds
        )
    return dataset.with_table(PreparedTable(X, *fit_encoder(raw, weights, target, distinct)))


def sample_for_reading(
    learner: Learner, dataset: Dataset, validation: Validation, budget: Budget
) -> tuple[Dataset, Validation]:
    """As many rows as there is time to read, and to score the text of."""
    if budget.remaining == math.inf:
        return dataset, validation
    text_pace = learner.paces.characters
    width = len(labels_of(dataset.X) or ()) or count_columns(dataset.X) or 1
    dataset, validation = _sampled(dataset, validation, budget, learner.paces.raw_entries / width)
    if text_pace == math.inf:
        return dataset, validation
    rows = np.arange(0, len(dataset), len(dataset) // _PROBE_ROWS + 1)
    columns = RawTable.read(take_rows(dataset.X, rows), learner.columns).columns.values()
    characters = sum(map(text_characters, columns)) / len(rows)
    return _sampled(dataset, validation, budget, text_pace / characters if characters else math.inf)


def sample_for_fitting(
    learner: Learner, dataset: Dataset, validation: Validation, budget: Budget
) -> tuple[Dataset, Validation]:
    """Fewer rows, if encoding or many classes have made them wide."""
    width = max(dataset.table.values.shape[1], dataset.objective.n_outputs)
    return _sampled(dataset, validation, budget, learner.paces.encoded_values / width)


def _sampled(
    dataset: Dataset, validation: Validation, budget: Budget, pace: float
) -> tuple[Dataset, Validation]:
    rows = np.arange(len(dataset))
    if (
        pace == math.inf
        or (kept := dataset.draw_among(rows, budget.affords(pace), validation.random)) is None
    ):
        return dataset, validation
    numbered = replace(dataset, positions=rows if dataset.positions is None else dataset.positions)
    return numbered.take(kept), validation.take(kept)
