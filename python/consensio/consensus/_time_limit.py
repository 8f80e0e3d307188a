"""Keeping a time limit in the steps that cannot stop early, by giving them fewer rows."""

from collections.abc import Sized
from dataclasses import replace

import numpy as np

from consensio._core import Deadline
from consensio._ensemble import HeldOut, Training
from consensio._table import SAMPLE_ROWS

# For each second of the limit: the cells that are read, and the encoded cells that experts get.
# Even an expert that stops at once has passed over all of its table.
_RAW_CELLS_A_SECOND, _ENCODED_CELLS_A_SECOND = 2e5, 1e5
# The pace of the default combiner, with its cross-fitting and intervals, for one output.
_COMBINED_ROWS_A_SECOND = 11_000
_COMBINER_SECONDS_A_COLUMN = 1e-3
_MOST_COMBINER_SHARE = 0.25


def cut_for_reading(training: Training) -> Training:
    """With as many rows as there is time to read."""
    X = training.X
    if hasattr(X, "shape"):
        width = np.prod(X.shape[1:])
    else:
        width = len(X[0]) if isinstance(X[0], Sized) else 1
    return training.at_most(training.deadline.remaining * _RAW_CELLS_A_SECOND / max(width, 1))


def cut_for_experts(training: Training) -> Training:
    """With fewer rows, if encoding or many classes have made them wide."""
    width = max(training.table.values.shape[1], training.loss.n_outputs)
    return training.at_most(training.deadline.remaining * _ENCODED_CELLS_A_SECOND / width)


def leave_time_to_combine(training: Training) -> Training:
    """With the experts' deadline, which comes before the ensemble's."""
    needed = min(len(training.y), SAMPLE_ROWS) / _combined_rows_a_second(training)
    needed += training.table.values.shape[1] * _COMBINER_SECONDS_A_COLUMN
    reserved = min(needed, _MOST_COMBINER_SHARE * training.deadline.remaining)
    return replace(training, deadline=Deadline(training.deadline.moment - reserved))


def cut_for_combiner(held_out: HeldOut, training: Training) -> HeldOut:
    """As many of the held-out rows as there is time left to combine."""
    most = training.deadline.remaining * _combined_rows_a_second(training)
    if (kept := training.draw_among(held_out.rows, most)) is None:
        return held_out
    return replace(held_out, rows=held_out.rows[kept], predictions=held_out.predictions[kept])


def _combined_rows_a_second(training: Training) -> float:
    return _COMBINED_ROWS_A_SECOND / training.loss.n_outputs**0.6
