"""Finding the columns that a user's own estimator never reads, so that they need not be kept."""

import warnings
from collections.abc import Callable

import numpy as np

from consensio._core import Table
from consensio._explain._rows import RawRows

_MAX_TRIALS = 20


def unread_columns(
    answer: Callable[[Table], np.ndarray], rows: RawRows, candidates: list[int]
) -> list[int]:
    """Those `candidates` that can be blanked with no change to the answers for these rows."""

    def blanked_answer(positions: list[int]) -> np.ndarray | None:
        try:
            with warnings.catch_warnings(action="ignore"):
                return answer(rows.blanked(positions).for_model())
        # An estimator may refuse a blank column with any error, which shows that it reads it.
        except Exception:
            return None

    if not candidates or (expected := blanked_answer([])) is None:
        return []

    def ignored(positions: list[int]) -> bool:
        found = blanked_answer(positions)
        # Threads may add an estimator's terms in any order.
        return found is not None and np.allclose(found, expected, 1e-12, 0, equal_nan=True)

    if ignored(candidates):
        return candidates
    unread: list[int] = []
    for position in candidates[:_MAX_TRIALS]:
        unread += [position] * ignored([*unread, position])
    return unread
