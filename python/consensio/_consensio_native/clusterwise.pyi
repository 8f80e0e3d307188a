from collections.abc import Callable
from typing import Any

import numpy as np

__all__ = [
    "N_CLUSTERED",
    "N_TERMS",
    "corrections",
    "fit_rounds",
    "leave_one_out",
    "moments",
    "round_clusters",
    "solve",
    "sum_rounds",
]

N_CLUSTERED: int
N_TERMS: int

def moments(
    layout: dict[str, Any], response: dict[str, Any], active: np.ndarray, cross: bool, threads: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...
def solve(matrices: np.ndarray, sides: np.ndarray, threads: int) -> np.ndarray: ...
def leave_one_out(
    layout: dict[str, Any],
    response: dict[str, Any],
    inverses: np.ndarray,
    cross: np.ndarray,
    drifts: np.ndarray,
    threads: int,
) -> np.ndarray: ...
def corrections(layout: dict[str, Any], coefficients: np.ndarray, threads: int) -> np.ndarray: ...
def fit_rounds(
    sample: dict[str, Any], plan: dict[str, Any], report: Callable[[], Any] | None, threads: int
) -> dict[str, np.ndarray]: ...
def sum_rounds(stages: dict[str, np.ndarray], table: np.ndarray, threads: int) -> np.ndarray: ...
def round_clusters(
    stages: dict[str, np.ndarray], table: np.ndarray, threads: int
) -> np.ndarray: ...
