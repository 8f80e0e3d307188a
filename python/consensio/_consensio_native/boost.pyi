from collections.abc import Callable

import numpy as np

__all__ = ["N_CLUSTERED", "N_TERMS", "fit_rounds", "round_clusters", "sum_rounds"]

N_CLUSTERED: int
N_TERMS: int

def fit_rounds(
    arrays: object, plan: object, seconds: float, report: Callable[[], object] | None, threads: int
) -> dict[str, np.ndarray]: ...
def sum_rounds(stages: object, table: np.ndarray, threads: int) -> np.ndarray: ...
def round_clusters(stages: object, table: np.ndarray, threads: int) -> np.ndarray: ...
