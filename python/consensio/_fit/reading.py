"""Reading the training table once: its rows, its columns and their encoding."""

import math
import numbers
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from consensio._core.inputs import (
    Table,
    as_array,
    as_rows,
    check_length,
    check_same_order,
    count_rows,
    frame_labels,
    take_rows,
)
from consensio._data.budget import Budget
from consensio._data.dataset import Dataset
from consensio._data.encoding import Kinds, RawTable, fit_encoder
from consensio._data.keys import level_codes
from consensio._data.kinds import DROP, position_of
from consensio._data.target import Target
from consensio._data.text import text_characters
from consensio._data.totals import rows_to_learn_from
from consensio._data.validation import Validation
from consensio._learn.learner import Learner
from consensio._model.model import TargetLabel
from consensio._model.table import Header, PreparedTable
from consensio._parsing.containers import (
    count_columns,
    find_labels,
    labels_of,
    native_columns,
    read_column,
)

_PROBE_ROWS = 200
_YES = frozenset(("1", "1.0", "true", "yes", "y", "positive"))


def read_rows(
    learner: Learner,
    X: Table,
    targets: dict[Hashable, Any],
    sample_weight: ArrayLike | None,
    groups: ArrayLike | None,
    *,
    classify: bool,
) -> list[tuple[Dataset, Validation]]:
    """The arguments of `fit` for each target, checked, and without empty rows or totals."""
    X, first = as_rows(X), next(iter(targets.values()))
    check_same_order(X, y=first, sample_weight=sample_weight, groups=groups)
    rows, n_rows = None if first is None else rows_to_learn_from(X, first), count_rows(X)
    if rows is not None:
        X = take_rows(X, rows)
    weights = _take("sample_weight", sample_weight, rows, n_rows)
    groups, read = _take("groups", groups, rows, n_rows), []
    for name, y in targets.items():
        try:
            dataset = Dataset.read(X, _take("y", y, rows, n_rows), weights, classify=classify)
            label = TargetLabel(name, _class_order(y, dataset))
            dataset = learner.configure(replace(dataset, positions=rows, label=label))
        except ValueError as error:
            if len(targets) == 1:
                raise
            raise ValueError(f"In the target {name!r}: {error}") from error
        read.append((dataset, Validation.of(dataset, groups, learner.random_state)))
    return read


def targets_in(y: Any, *, several: bool) -> dict[Hashable, Any]:
    """Each target by its name. A single target that has no name gets the key None."""
    width = None
    if isinstance(y, list | tuple) or (hasattr(y, "shape") and not sparse.issparse(y)):
        width = count_columns(y)
    if not several or (width or 1) == 1:
        names = frame_labels(y) or [getattr(y, "name", None)]
        return {names[0] if isinstance(names[0], str | int) and names[0] != "" else None: y}
    if hasattr(y, "iloc"):
        find_labels(labels := y.columns.tolist(), labels)
        return dict(y.items())
    return {name: nw.to_native(one, pass_through=True) for name, one in native_columns(y).items()}


def _class_order(y: Any, dataset: Dataset) -> list[int] | None:
    """The classes' positions, if they have an order. Of two classes, the positive one is last."""
    if dataset.classes is None:
        return None
    labels = dataset.classes.tolist()
    if (order := _declared_order(y)) is not None:
        return [labels.index(one) for one in order if one in labels]
    if len(labels) != 2:
        return None
    says_yes, counts = [str(one).lower() in _YES for one in labels], np.bincount(dataset.y)
    return [1, 0] if (says_yes[0], counts[1]) > (says_yes[1], counts[0]) else None


def _declared_order(y: Any) -> Sequence[object] | None:
    if getattr(y, "ordered", False) is True:
        return y.categories.tolist()
    found = nw.from_native(y, allow_series=True, pass_through=True)
    series = found.get_column(found.columns[0]) if isinstance(found, nw.DataFrame) else found
    if isinstance(series, nw.Series) and nw.is_ordered_categorical(series):
        return read_column("y", series).order
    return None


def groups_by_name(X: Table, groups: Any) -> tuple[Any, Kinds]:
    """The groups and, if they were given as a column's name, the `columns` that drop it."""
    if not isinstance(groups, str | numbers.Integral):
        return groups, {}
    natives = native_columns(as_rows(X))
    label = list(natives)[position_of(list(natives), groups, "groups")]
    return level_codes(read_column(label, natives[label])), {label: DROP}


def _take(name: str, values: Any, rows: np.ndarray | None, n_rows: int) -> Any:
    if rows is None or values is None or isinstance(values, numbers.Real):
        return values
    check_length(name, len(values), n_rows)
    return take_rows(values if isinstance(values, list) else as_array(values), rows)


def read_columns(learner: Learner, dataset: Dataset) -> RawTable | None:
    """Parse X's columns. None if X is no table (images, say) and only users' experts read it."""
    try:
        return RawTable.read(dataset.X, learner.columns, lenient=not learner.reads_table)
    except (TypeError, ValueError):
        if learner.reads_table or learner.columns is not None:
            raise
        return None


def decide_kinds(
    learner: Learner, dataset: Dataset, validation: Validation, raw: RawTable
) -> RawTable:
    if not _needs_encoder(learner, dataset):
        return raw
    counted, distinct = validation.weighted_rows, None
    if validation.originals is not None:
        distinct = np.flatnonzero(validation.originals[counted] == counted)
    return raw.with_kinds(counted, target_for(raw, dataset, validation), distinct)


def _needs_encoder(learner: Learner, dataset: Dataset) -> bool:
    """Whether to encode X. For users' experts, only intervals and a few parameters need it."""
    asked = learner.columns is not None or learner.monotonic_cst is not None
    return learner.reads_table or dataset.classes is None or asked or bool(learner.named_keys)


def target_for(raw: RawTable, dataset: Dataset, validation: Validation) -> Target | None:
    """The target for target encoding, or None if only the user's experts learn from X."""
    if raw.lenient:
        return None
    rows, n_classes = validation.weighted_rows, dataset.objective.n_classes
    groups = None if validation.groups is None else validation.groups[rows]
    return Target(
        dataset.y[rows], n_classes, dataset.unit_weights[rows], groups, validation.feature_folds
    )


def encode_columns(
    learner: Learner, dataset: Dataset, validation: Validation, raw: RawTable | None
) -> Dataset:
    """Add the encoded table. Features that use the target are cross-fitted on the same splits."""
    if learner.passes_raw_rows:
        dataset = replace(dataset, header=_header_of(dataset.X))
    if raw is None or not _needs_encoder(learner, dataset):
        return dataset.with_table(PreparedTable(dataset.X, None))
    if (target := target_for(raw, dataset, validation)) is not None:
        target = replace(target, allows_curves=learner.takes_curves)
    encoded = fit_encoder(raw, dataset.unit_weights, target)
    return dataset.with_table(PreparedTable(dataset.X, *encoded))


def _header_of(X: Table) -> Header:
    frame, labels = nw.from_native(X, eager_only=True, pass_through=True), labels_of(X)
    library = None if frame is X else frame.implementation.value
    return Header(labels, count_columns(X) if labels is None else len(labels), [], library)


def sample_for_reading(
    learner: Learner, dataset: Dataset, validation: Validation, budget: Budget
) -> tuple[Dataset, Validation]:
    """Subsample to as many rows as the time limit allows for parsing and for text features."""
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
    """Subsample further under a time limit, if encoding or many classes have made the rows wide."""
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
    return replace(dataset, positions=dataset.numbers).take(kept), validation.take(kept)
