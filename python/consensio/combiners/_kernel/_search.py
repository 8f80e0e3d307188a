"""Finding the bandwidths of least held-out loss."""

import itertools
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize
from sklearn.exceptions import ConvergenceWarning

from consensio._validation import check_number
from consensio.combiners._kernel._objective import Objective

# Losses this close are a tie, which the wider kernel wins.
_TIE = 1e-10
# A loss that falls by less than this in the last step of a scan has levelled off.
_LEVEL = 1e-4


@dataclass(frozen=True)
class Search:
    best: np.ndarray
    #: The values scanned for each term, and the loss at each of their combinations.
    grids: list[np.ndarray]
    surface: np.ndarray
    #: Everything that was tried, refinements included, as (candidates, terms).
    tried: np.ndarray
    losses: np.ndarray


def read_grid(name: str, given: Any, *, zero_allowed: bool = False) -> np.ndarray | None:
    """The sorted values that the user gave for a bandwidth, or None to choose them."""
    if given is None:
        return None
    values = [given] if np.ndim(given) == 0 else list(given)
    if not values:
        raise ValueError(f"{name} is empty. Give a number, some numbers, or None to tune it.")
    return np.unique([check_number(name, value, above=not zero_allowed) for value in values])


def search(objective: Objective, given: dict[str, np.ndarray | None], method: str) -> Search:
    """Scan a grid, then close in on its best point. `given` has one entry for each term."""
    step = 2.0 if len(given) == 1 and method == "grid" else 4.0
    grids = [
        _ladder(objective, term, step) if values is None else values
        for term, values in enumerate(given.values())
    ]
    tried = np.array(list(itertools.product(*grids)))
    losses = objective.losses(tried)
    surface = losses.reshape([len(grid) for grid in grids])
    if method == "gradient":
        path, path_losses = _descend(objective, tried[_best(losses)], tried[0], tried[-1])
        tried, losses = np.vstack([tried, *path]), np.append(losses, path_losses)
    else:
        free = np.array([values is None for values in given.values()])
        if free.any():
            tried, losses = _refine(objective, tried, losses, free, step)
    found = Search(tried[_best(losses)], grids, surface, tried, losses)
    _warn_at_edge(found, given)
    return found


def _best(losses: np.ndarray) -> int:
    least = losses.min()
    return int(np.argmax(losses <= least + _TIE * abs(least)))


def _ladder(objective: Objective, term: int, step: float) -> np.ndarray:
    """From a kernel that spans all rows to one that sees only the nearest."""
    nearest, typical = objective.distance_range(term)
    # Where rows repeat, the nearest distance says nothing about the gaps between the others.
    span = np.log2(typical) - np.log2(nearest) if nearest else 14
    doublings = np.clip(span + 3, 8, 60) + 4
    return step ** np.arange(np.ceil(doublings / np.log2(step)) + 1) / 16 / typical


def _refine(
    objective: Objective, tried: np.ndarray, losses: np.ndarray, free: np.ndarray, step: float
) -> tuple[np.ndarray, np.ndarray]:
    """Halve the step around the best point, and then try the bottom of a parabola."""
    low, high = tried[0], tried[-1]
    moves = itertools.product(*[(-1, 0, 1) if each else (0,) for each in free])
    around = np.array([move for move in moves if any(move)])
    while step >= 2:
        width, step = step, step**0.5
        # Written so that the step up is exactly a power of two times the step down.
        factors = np.where(around, step / width, 1.0) * width ** (around > 0)
        near = (tried[_best(losses)] * factors).clip(low, high)
        tried, losses = np.vstack([tried, near]), np.append(losses, objective.losses(near))
    bottom = tried[[_best(losses)]]
    for term in np.flatnonzero(free):
        bottom[0, term] *= _parabola_move(tried, losses, term)
    return np.vstack([tried, bottom]), np.append(losses, objective.losses(bottom))


def _parabola_move(tried: np.ndarray, losses: np.ndarray, term: int) -> float:
    """The factor from the best point to the vertex, given its two neighbours along one term."""
    best = tried[_best(losses)]
    in_line = np.delete(tried == best, term, axis=1).all(axis=1)
    logs, first = np.unique(np.log(tried[in_line, term] / best[term]).round(9), return_index=True)
    at = int(np.searchsorted(logs, 0.0))
    if at in (0, len(logs) - 1):
        return 1.0
    offsets = logs[[at - 1, at + 1]]
    slopes = (losses[in_line][first[[at - 1, at + 1]]] - losses.min()) / offsets
    if slopes[0] == slopes[1]:
        return 1.0
    return float(np.exp((slopes[1] * offsets[0] - slopes[0] * offsets[1]) / np.ptp(slopes) / 2))


def _descend(
    objective: Objective, start: np.ndarray, low: np.ndarray, high: np.ndarray
) -> tuple[list[np.ndarray], list[float]]:
    free = (low < high) & (start > 0)
    path: list[np.ndarray] = []
    losses: list[float] = []

    def relative_loss(logs: np.ndarray) -> tuple[float, np.ndarray]:
        path.append(start.copy())
        path[-1][free] = (start[free] * np.exp(logs)).clip(low[free], high[free])
        loss, slopes = objective.loss_and_slopes(path[-1])
        losses.append(loss)
        unit = abs(losses[0]) or 1.0
        return loss / unit, slopes[free] / unit

    if free.any():
        ratios = np.stack([low[free], high[free]], axis=1) / start[free, None]
        optimize.minimize(
            relative_loss,
            np.zeros(free.sum()),
            jac=True,
            method="L-BFGS-B",
            bounds=np.log(np.maximum(ratios, 1e-9)),
            options={"maxfun": 30, "ftol": 1e-8},
        )
    return path, losses


def _warn_at_edge(found: Search, given: dict[str, np.ndarray | None]) -> None:
    cell = np.unravel_index(_best(found.surface.ravel()), found.surface.shape)
    for term, (name, grid) in enumerate(zip(given, found.grids, strict=True)):
        if len(grid) == 1 or grid[0] < found.best[term] < grid[-1]:
            continue
        lowest = found.best[term] <= grid[0]
        # One of two distances may rightly count for nothing.
        if lowest and (grid[0] == 0 or (given[name] is None and len(given) > 1)):
            continue
        inward = found.surface[(*cell[:term], 1 if lowest else -2, *cell[term + 1 :])]
        if inward - found.surface[cell] > _LEVEL * abs(inward):
            warnings.warn(
                f"The best {name}, {found.best[term]:g}, is at the edge of the values tried "
                f"({grid[0]:g} to {grid[-1]:g}). Pass {name}=[...] with "
                f"{'smaller' if lowest else 'larger'} values to look further.",
                ConvergenceWarning,
                stacklevel=2,
            )
