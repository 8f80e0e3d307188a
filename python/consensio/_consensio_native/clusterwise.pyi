from typing import Any

import numpy as np

__all__ = ["corrections", "leave_one_out", "moments", "solve"]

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
