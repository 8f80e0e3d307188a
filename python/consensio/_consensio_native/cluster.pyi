from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

__all__ = [
    "inertia",
    "lloyd",
    "lloyd_remote",
    "merge_down",
    "mixture_log_likelihoods",
    "mixture_responsibilities",
    "mixture_statistics",
    "origin",
    "pairwise",
    "plus_plus",
    "predict",
    "step",
    "step_from",
    "survey",
]

_Function: TypeAlias = Callable[[np.ndarray], np.ndarray]
_Points: TypeAlias = np.ndarray | tuple[np.ndarray, np.ndarray, np.ndarray, int]
_Divergence: TypeAlias = str | tuple[_Function, _Function]
_Problem: TypeAlias = tuple[_Points, np.ndarray | None, _Divergence]
_Components: TypeAlias = tuple[np.ndarray, np.ndarray, np.ndarray, float]
_FarRows: TypeAlias = list[tuple[float, int, float, list[float]]]

def survey(problem: _Problem, threads: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...
def origin(problem: _Problem, low: np.ndarray) -> np.ndarray: ...
def plus_plus(
    problem: _Problem, frame: Sequence[np.ndarray], n_clusters: int, seed: int, threads: int
) -> np.ndarray: ...
def lloyd(
    problem: _Problem,
    origin: np.ndarray,
    start: np.ndarray,
    stop: tuple[int, float],
    prune: bool | None,
    threads: int,
) -> tuple[np.ndarray, np.ndarray, int]: ...
def lloyd_remote(
    rows: tuple[_Function, Callable[[np.ndarray, int], _FarRows], bool],
    divergence: _Divergence,
    origin: np.ndarray,
    start: np.ndarray,
    stop: tuple[int, float],
) -> tuple[np.ndarray, int]: ...
def step(
    problem: _Problem, origin: np.ndarray, centers: np.ndarray, n_farthest: int, threads: int
) -> tuple[np.ndarray, _FarRows]: ...
def step_from(
    problem: _Problem, origin: np.ndarray, centers: np.ndarray, last: tuple[np.ndarray, ...] | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...
def predict(
    problem: _Problem, origin: np.ndarray, centers: np.ndarray, threads: int
) -> np.ndarray: ...
def inertia(problem: _Problem, centers: np.ndarray, labels: np.ndarray, threads: int) -> float: ...
def pairwise(problem: _Problem, centers: np.ndarray, inside: bool, threads: int) -> np.ndarray: ...
def merge_down(
    divergence: _Divergence,
    means: np.ndarray,
    weights: np.ndarray,
    entropy_weight: float,
    n_clusters: int,
) -> tuple[np.ndarray, np.ndarray]: ...
def mixture_statistics(
    problem: _Problem, components: _Components, threads: int
) -> tuple[np.ndarray, float, float]: ...
def mixture_log_likelihoods(
    problem: _Problem, components: _Components, threads: int
) -> np.ndarray: ...
def mixture_responsibilities(
    problem: _Problem, components: _Components, threads: int
) -> np.ndarray: ...
