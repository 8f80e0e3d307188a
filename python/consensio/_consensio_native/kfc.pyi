from collections.abc import Mapping

import numpy as np

__all__ = ["corrections", "leave_one_out", "moments", "solve"]

def moments(
    layout: Mapping[str, object],
    response: Mapping[str, object],
    active: np.ndarray,
    cross: bool,
    threads: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...
def solve(matrices: np.ndarray, sides: np.ndarray, threads: int) -> np.ndarray: ...
def leave_one_out(
    layout: Mapping[str, object],
    response: Mapping[str, object],
    inverses: np.ndarray,
    cross: np.ndarray,
    drifts: np.ndarray,
    threads: int,
) -> np.ndarray: ...
def corrections(
    layout: Mapping[str, object], coefficients: np.ndarray, threads: int
) -> np.ndarray: ...
