"""Reading the training table once: its columns, its copies, its splits and its encoding."""

import math
import numbers
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from consensio._core import (
    Split,
    Table,
    as_array,
    as_rows,
    check_length,
    check_same_order,
    count_rows,
    take_rows,
)
from consensio._ensemble._training import Training
from consensio._table import (
    Column,
    Kinds,
    PreparedTable,
    TableEncoder,
    Target,
    find_copies,
    find_equal_inputs,
    rows_to_learn_from,
    text_characters,
)

# Scoring text takes about a third of a time limit at this pace.
_CHARACTERS_A_SECOND = 7e5
_PROBE_ROWS = 200


def without_other_rows(
    X: Table, y: ArrayLike, sample_weight: ArrayLike | None, groups: ArrayLike | None
) -> tuple[tuple[Any, ...], np.ndarray | None]:
    """The arguments of `fit` without empty rows and totals, and the rows left if any have gone."""
    X = as_rows(X)
    check_same_order(X, y=y, sample_weight=sample_weight, groups=groups)
    if y is None or (rows := rows_to_learn_from(X, y)) is None:
        return (X, y, sample_weight, groups), None

    def left(name: str, values: Any) -> Any:
        if values is None or isinstance(values, numbers.Real):
            return values
        check_length(name, len(values), count_rows(X))
        return take_rows(values if isinstance(values, list) else as_array(values), rows)

    per_row = left("y", y), left("sample_weight", sample_weight), left("groups", groups)
    return (take_rows(X, rows), *per_row), rows


def cut_for_text(training: Training, kinds: Kinds | None) -> Training:
    """With as many rows as there is time to score the text of."""
    if (seconds := training.deadline.remaining) == math.inf:
        return training
    rows = np.arange(0, len(training.y), len(training.y) // _PROBE_ROWS + 1)
    columns = TableEncoder(kinds).read(take_rows(training.X, rows)).values()
    characters = sum(map(text_characters, columns)) / len(rows)
    return training.at_most(seconds * _CHARACTERS_A_SECOND / characters) if characters else training


def prepare(
    training: Training,
    encoder: TableEncoder,
    columns: dict[int, Column],
    split: Callable[[Training], Training],
) -> Training:
    """`columns` are what `encoder` has read, and `split` fixes the model's splits."""
    training = split(group_copies(training, columns))
    counted = np.flatnonzero(training.unit_weights)
    target = distinct = None
    if training.originals is not None:
        distinct = np.flatnonzero(training.originals[counted] == counted)
    if not encoder.lenient:
        target = Target(
            training.y[counted],
            training.loss.n_classes,
            training.unit_weights[counted],
            None if training.groups is None else training.groups[counted],
            lambda: _among(counted, training.splits),
        )
    values = encoder.learn(training.X, columns, training.unit_weights, target, distinct)
    # If the encoder asked for the cached `splits`, keep them: `replace` would discard the cache.
    drawn = vars(training).get("splits", training.fixed_splits)
    return replace(training, fixed_splits=drawn).with_table(
        PreparedTable(training.X, encoder, values)
    )


def _among(rows: np.ndarray, splits: list[Split]) -> list[Split]:
    """The splits, cut down to those rising `rows` and numbered among them."""
    return [
        (np.flatnonzero(np.isin(rows, train)), np.flatnonzero(np.isin(rows, test)))
        for train, test in splits
    ]


def group_copies(training: Training, columns: dict[int, Column]) -> Training:
    """Make each row's copies a group, joined with any group that the user put them in.

    Rows that are equal only in their inputs are joined likewise, in `input_groups`.
    """
    counted = np.flatnonzero(training.unit_weights)
    whole = len(counted) == len(training.y)
    inputs = [column if whole else column.take(counted) for column in columns.values()]

    def among_all_rows(found: np.ndarray) -> np.ndarray:
        firsts = np.arange(len(training.y))
        firsts[counted] = counted[found]
        return firsts

    if (found := find_copies(inputs, training.y[counted])) is not None:
        originals = among_all_rows(found)
        if (groups := _joined(training.groups, originals)) is not None:
            training = replace(training, groups=groups, originals=originals)
    if (found := find_equal_inputs(inputs, len(counted))) is not None:
        training = replace(training, input_groups=_joined(training.groups, among_all_rows(found)))
    return training


def _joined(groups: np.ndarray | None, firsts: np.ndarray) -> np.ndarray | None:
    """The groups, with each row's joined to that of its row in `firsts`."""
    given = firsts if groups is None else groups
    size = given.max() + 1
    links = sparse.coo_array((np.ones(len(given)), (given, given[firsts])), shape=(size, size))
    components = connected_components(links, directed=False)[1]
    joined = np.unique(components[given], return_inverse=True)[1]
    # Links can chain most of the user's groups into one, which would leave nothing to hold out.
    chained = np.bincount(joined).max() > max(len(joined) / 2, np.bincount(given).max())
    return None if chained else joined
