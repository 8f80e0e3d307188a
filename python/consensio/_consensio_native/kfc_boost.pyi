from collections.abc import Callable, Sequence

import numpy as np

__all__ = [
    "N_CLUSTERED",
    "N_TERMS",
    "fit_rounds",
    "padded_folds",
    "round_clusters",
    "sum_rounds",
    "visit_partition",
]

N_CLUSTERED: int
N_TERMS: int

def fit_rounds(
    arrays: object,
    remote: tuple[int, Callable[..., np.ndarray]] | None,
    plan: object,
    seconds: float,
    report: Callable[[], object] | None,
    threads: int,
) -> dict[str, np.ndarray]: ...
def padded_folds(n_folds: int) -> int: ...
def visit_partition(
    arrays: object,
    state: tuple[np.ndarray, np.ndarray, np.ndarray],
    steps: Sequence[tuple[object, np.ndarray]],
    next: object,
    error_scale: float,
) -> np.ndarray: ...
def sum_rounds(stages: object, table: np.ndarray, threads: int) -> np.ndarray: ...
def round_clusters(stages: object, table: np.ndarray, threads: int) -> np.ndarray: ...
