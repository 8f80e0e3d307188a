from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

__all__ = ["embed", "fit_cells", "learn", "loss_and_gradient", "predict"]

# Points, targets, weights and groups.
_Sample: TypeAlias = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]

def learn(
    problems: Sequence[tuple[_Sample, _Sample, np.ndarray]],
    frequencies: np.ndarray | None,
    n_steps: int,
    seconds: float,
    seed: int,
    threads: int,
) -> list[tuple[list[float], list[float], float, float]]: ...
def loss_and_gradient(
    batch: _Sample, frequencies: np.ndarray | None, parameters: Sequence[np.ndarray]
) -> tuple[float, list[list[float]]]: ...
def embed(inputs: np.ndarray, warps: np.ndarray, map: np.ndarray, threads: int) -> np.ndarray: ...
def fit_cells(
    sample: _Sample, plan: object, report: Callable[[int], object], threads: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]: ...
def predict(cells: object, queries: np.ndarray, threads: int) -> np.ndarray: ...
