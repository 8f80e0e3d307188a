"""Reading the training table once: its columns, its copies, its splits and its encoding."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from consensio._core import Split
from consensio._ensemble._training import Training
from consensio._table import (
    Column,
    PreparedTable,
    TableEncoder,
    Target,
    find_copies,
    find_equal_inputs,
)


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
