"""Finding the bandwidths of least cross-validated loss."""

import itertools
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize
from sklearn.exceptions import ConvergenceWarning

from consensio._core.checks import check_number
from consensio.combiners.cobra.criterion import Criterion

# Losses this close are a tie, which the wider kernel wins.
_TIE = 1e-10
# Refinement may stop once the quadratic fit predicts the loss to within this relative error.
_LEVEL = 1.5e-3
# A best bandwidth at the grid's edge gives a warning only if it beats the next grid point by more
# than this share of the loss.
_FLAT = 2e-4
# Refinement goes on while nearby losses differ by more than this share, since the quadratic fit
# could then match at one point by luck.
_GENTLE = 0.1
_MAX_REFINEMENTS = 4

#: The loss at each combination of bandwidths that has been tried.
Known = dict[tuple[float, ...], float]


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


def search(objective: Criterion, given: dict[str, np.ndarray | None], method: str) -> Search:
    """Scan a grid, then close in on its best point. `given` has one entry for each term."""
    step = 2.0 if len(given) == 1 and method == "grid" else 4.0
    grids = [
        _ladder(objective, term, step) if values is None else values
        for term, values in enumerate(given.values())
    ]
    known: Known = {}
    scanned = np.array(list(itertools.product(*grids)))
    surface = _losses(objective, known, scanned).reshape([len(grid) for grid in grids])
    free = np.array([values is None for values in given.values()])
    if method == "gradient":
        _descend(objective, known, scanned[0], scanned[-1])
    elif free.any():
        _refine(objective, known, free, step)
    tried, losses = np.array(list(known)), np.array(list(known.values()))
    found = Search(_best_of(known), grids, surface, tried, losses)
    _warn_at_edge(found, given)
    return found


def _losses(objective: Criterion, known: Known, candidates: np.ndarray) -> np.ndarray:
    keys = [tuple(candidate) for candidate in candidates.tolist()]
    if new := [key for key in keys if key not in known]:
        known.update(zip(new, objective.losses(np.array(new)).tolist(), strict=True))
    return np.array([known[key] for key in keys])


def _best_of(known: Known) -> np.ndarray:
    return np.array(list(known)[_best(np.array(list(known.values())))])


def _best(losses: np.ndarray) -> int:
    least = losses.min()
    return int(np.argmax(losses <= least + _TIE * abs(least)))


def _ladder(objective: Criterion, term: int, step: float) -> np.ndarray:
    """A geometric grid of bandwidths, from a kernel that covers all rows to the nearest only."""
    nearest, typical = objective.distance_range(term)
    # Duplicate rows make the nearest distance 0, so assume 2**-14 of the typical one instead.
    span = np.log2(typical) - np.log2(nearest) if nearest else 14
    doublings = np.clip(span + 3, 8, 60) + 4
    return step ** np.arange(np.ceil(doublings / np.log2(step)) + 1) / 16 / typical


def _refine(objective: Criterion, known: Known, free: np.ndarray, step: float) -> None:
    """Try the minimum of a local quadratic fit, in finer steps until it predicts the loss well."""
    moves, finer = _moves(free, 3), _moves(free, 33)
    for doublings in np.log2(step) / 2 ** np.arange(_MAX_REFINEMENTS):
        best = _best_of(known)
        near = _losses(objective, known, best * np.exp2(doublings * moves))
        unit = np.abs(near).max() or 1.0
        promised = _monomials(finer) @ np.linalg.lstsq(_monomials(moves), near / unit)[0]
        bottom = _best(promised)
        (found,) = _losses(objective, known, best * np.exp2(doublings * finer[[bottom]])) / unit
        if abs(found - promised[bottom]) <= _LEVEL and np.ptp(near) <= _GENTLE * unit:
            return


def _moves(free: np.ndarray, count: int) -> np.ndarray:
    """A grid from -1 to 1 along the free terms."""
    sides = [np.linspace(-1, 1, count) if each else [0.0] for each in free]
    return np.array(list(itertools.product(*sides)))


def _monomials(moves: np.ndarray) -> np.ndarray:
    """The monomials up to degree 2 in each term, which three values along each term determine."""
    powers = np.array(list(itertools.product(range(3), repeat=moves.shape[1])))
    return (moves[:, None] ** powers).prod(axis=2)


def _descend(objective: Criterion, known: Known, low: np.ndarray, high: np.ndarray) -> None:
    start = _best_of(known)
    free, unit = (low < high) & (start > 0), abs(min(known.values())) or 1.0

    def relative_loss(logs: np.ndarray) -> tuple[float, np.ndarray]:
        point = start.copy()
        point[free] = (start[free] * np.exp(logs)).clip(low[free], high[free])
        loss, slopes = objective.loss_and_slopes(point)
        known.setdefault(tuple(point.tolist()), loss)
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


def _warn_at_edge(found: Search, given: dict[str, np.ndarray | None]) -> None:
    cell = np.unravel_index(_best(found.surface.ravel()), found.surface.shape)
    for term, (name, grid) in enumerate(zip(given, found.grids, strict=True)):
        if len(grid) == 1 or grid[0] < found.best[term] < grid[-1]:
            continue
        lowest = found.best[term] <= grid[0]
        # With two distances, one may be useless, so a bandwidth near zero needs no warning.
        if lowest and (grid[0] == 0 or (given[name] is None and len(given) > 1)):
            continue
        inward = found.surface[(*cell[:term], 1 if lowest else -2, *cell[term + 1 :])]
        if inward - found.surface[cell] > _FLAT * abs(inward):
            warnings.warn(
                f"The best {name}, {found.best[term]:g}, is at the edge of the values tried "
                f"({grid[0]:g} to {grid[-1]:g}). Pass {name}=[...] with "
                f"{'smaller' if lowest else 'larger'} values to look further.",
                ConvergenceWarning,
                stacklevel=2,
            )
