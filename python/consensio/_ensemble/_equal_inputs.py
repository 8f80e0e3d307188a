"""Keeping a combiner from reading the targets back where rows have equal inputs.

The leave-one-out predictions of such rows differ only by the targets that were left out. So they
are shuffled within a large set of equal rows, where one target counts for little. A small set
becomes a group, which a kernel leaves out together.
"""

import numpy as np
from sklearn.base import BaseEstimator

from consensio._core import is_fold_count
from consensio._ensemble._experts import HeldOut
from consensio._ensemble._training import Training
from consensio.combiners import Combiner, KernelCombiner


def shuffled_rows(combiner: BaseEstimator, held_out: HeldOut, rows: Training) -> np.ndarray:
    """For each row, the row whose predictions stand in for its own."""
    order = np.arange(len(rows.y))
    amplifies = isinstance(combiner, Combiner) and combiner._amplifies_differences
    if amplifies and held_out.shares_table.any():
        # Their mean would not do: a stack would give huge weights to nearly constant experts.
        random = np.random.default_rng(0)
        for members in _large_sets(rows):
            order[members] = random.permutation(members)
    return order


def combiner_groups(combiner: BaseEstimator, rows: Training) -> np.ndarray | None:
    """The rows' groups, with each small set of equal inputs joined for a kernel combiner."""
    # A splitter of the combiner's own must get the groups that it was chosen for.
    joins = isinstance(combiner, KernelCombiner) and is_fold_count(getattr(combiner, "cv", None))
    if not joins or rows.input_groups is None:
        return rows.groups
    large = _large_sets(rows)
    if large and rows.given_groups is not None:
        return rows.groups
    groups = rows.input_groups.copy()
    for members in large:
        groups[members] = -1 - (members if rows.groups is None else rows.groups[members])
    return np.unique(groups, return_inverse=True)[1]


def _large_sets(rows: Training) -> list[np.ndarray]:
    """The positions of each set of more than √n rows with equal inputs.

    Such sets are too few for their means to overfit much, and too few to be left out in turn.
    """
    sets = rows.input_groups
    if rows.given_groups is not None:
        # `input_groups` then also joins rows that differ, so the encoded rows are compared.
        values = np.ascontiguousarray(rows.table.values)
        if not values.size:
            return []
        sets = np.unique(values.view(f"V{values[0].nbytes}").ravel(), return_inverse=True)[1]
    if sets is None:
        return []
    counted = np.flatnonzero(rows.unit_weights)
    sets = sets[counted]
    large = np.flatnonzero(np.bincount(sets) > np.sqrt(len(counted)))
    return [counted[sets == one] for one in large]
