"""Target statistics and counts, for the levels of a category or of a pair of categories.

A level's statistic is Σ w (y - ȳ) / (Σ w + m) over its rows: its mean's distance from the overall
mean, shrunk by m imaginary rows at that mean. The m of least out-of-fold loss is the empirical
Bayes ratio of the variance within levels to that between them.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from consensio._data.blocks import FittedBlock
from consensio._data.target import Tally, Target
from consensio._model.blocks import Batch
from consensio._model.categories import Statistics, level_keys

PRIOR_ROWS = (0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0)
_MAX_PAIRED_COLUMNS, _MAX_PAIRS = 10, 12
_MIN_PAIR_LEVELS = 100
# Pairs are chosen on this many values of the target.
_SELECTION_SIZE = 100_000
# The squared z-score that a pair's coefficient must reach.
_SIGNIFICANT_PAIR = 16.0
# Models can find the interaction of two small categories from their indicators, so such a pair must
# also explain this share of the residual variance.
_SMALL_PAIR_SHARE = 0.05
# If a training row's level has 8 or more other rows, its statistic gets noise of 0.8 standard
# errors. `_LevelSums._noise` says why.
_RECOGNISABLE_ROWS, _NOISE = 8, 0.8


def noise_size(counts: np.ndarray, prior_rows: float) -> np.ndarray:
    """The size of the noise on a training row's statistic, in residual standard deviations."""
    return _NOISE * np.sqrt(counts) / (counts + prior_rows) * (counts >= _RECOGNISABLE_ROWS)


class _LevelSums:
    """The levels of one category or pair, with cross-fitted statistics for the training rows."""

    def __init__(self, sources: tuple[int, ...], batch: Batch, target: Target) -> None:
        self.sources, self._target = sources, target
        self.keys, self._levels = np.unique(level_keys(sources, batch), return_inverse=True)
        sums, counts = np.zeros_like(target.outputs), np.zeros((len(target.y), 1))
        for train, test in target.folds:
            sums[test], counts[test] = (part[self._levels[test]] for part in self._totals(train))
        self._prior_rows = max(PRIOR_ROWS, key=lambda m: target.gains(sums / (counts + m)).sum())
        self.held_out = sums / (counts + self._prior_rows)
        self.useful = target.is_significant(target.gains(self.held_out))

    def _totals(self, rows: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
        """Each level's Σ w (y - ȳ) and Σ w over those rows."""
        target, levels, size = self._target, self._levels[rows], len(self.keys)
        weights, residuals = target.weights[rows], target.outputs[rows] - target.mean(rows)
        sums = [np.bincount(levels, weights * output, size) for output in residuals.T]
        return np.column_stack(sums), np.bincount(levels, weights, size)[:, None]

    def fitted(self) -> FittedBlock:
        sums, counts = self._totals(slice(None))
        table = np.hstack([sums / (counts + self._prior_rows), np.log1p(counts)])
        others = self._others(counts[:, 0])[:, None]
        rows = np.hstack([self.held_out + self._noise(others), np.log1p(others)])
        kept = slice(None if self.useful else -1, None)
        block = Statistics(self.sources, self.keys, table[:, kept].astype(np.float32))
        return block, rows[:, kept].astype(np.float32)

    def _noise(self, counts: np.ndarray) -> np.ndarray:
        """Noise for the training rows' statistics, which would otherwise leak their targets.

        Within a level, the fold with the highest targets has the lowest statistic. A model that
        recognises the level could infer the fold's targets from that.
        """
        spread = np.sqrt(np.mean((self._target.residuals - self.held_out) ** 2, axis=0))
        errors = spread * noise_size(counts, self._prior_rows)
        draws = np.random.default_rng(self.sources).normal(size=errors.shape)
        return errors * draws

    def _others(self, counts: np.ndarray) -> np.ndarray:
        """The count of each row's level without the row or its group, as a new row would see it."""
        own, groups = self._target.weights, self._target.groups
        if groups is not None:
            cells = np.unique(groups * len(counts) + self._levels, return_inverse=True)[1]
            own = np.bincount(cells, own)[cells]
        return np.maximum(counts[self._levels] - own, 0)


def fit_statistics(batch: Batch, target: Target, wanted: list[int]) -> Iterator[FittedBlock]:
    """Blocks for the `wanted` categories, and for the pairs that add to them."""
    n_levels = {source: int(levels.max()) + 1 for source, levels in batch.levels.items()}
    largest = sorted(n_levels.values())[-2:]
    if not wanted and (len(largest) < 2 or largest[0] * largest[1] < _MIN_PAIR_LEVELS):
        return
    step = -(-target.outputs.size // _SELECTION_SIZE)

    def sampled(values: np.ndarray) -> np.ndarray:
        return (values[::step] * np.sqrt(target.weights[::step, None])).ravel()

    def tallies(every: list[tuple[int, ...]]) -> Iterator[Tally]:
        if target.population is not None:
            return target.population.tally(every, batch, target)
        return (_LevelSums(sources, batch, target) for sources in every)

    singles, gains = [], {}
    for source, tally in zip(n_levels, tallies([(one,) for one in n_levels]), strict=True):
        singles += [sampled(tally.held_out)] * tally.useful
        gains[source] = target.gains(tally.held_out).sum()
        if source in wanted:
            yield tally.fitted()
    strongest = sorted(sorted(gains, key=lambda source: -gains[source])[:_MAX_PAIRED_COLUMNS])
    pairs: list[tuple[int, ...]] = [
        pair
        for pair in itertools.combinations(strongest, 2)
        if n_levels[pair[0]] * n_levels[pair[1]] >= _MIN_PAIR_LEVELS and _repeats(pair, batch)
    ]
    candidates = {
        tally.sources: sampled(tally.held_out) for tally in tallies(pairs) if tally.useful
    }
    if not candidates:
        return
    # Effects that add in the log odds seem to interact in the mean, so powers are regressed out.
    additive, residuals = np.sum(singles, axis=0), sampled(target.residuals)
    singles += [additive**2, additive**3] if singles else []
    small = np.array([not set(pair) & set(wanted) for pair in candidates])
    shares = np.maximum(_SIGNIFICANT_PAIR / len(residuals), _SMALL_PAIR_SHARE * small)
    chosen = _select_forward(singles, list(candidates.values()), residuals, shares)
    for tally in tallies([list(candidates)[index] for index in chosen]):
        yield tally.fitted()


def _repeats(pair: tuple[int, ...], batch: Batch) -> bool:
    """Whether enough rows share their pair of levels for its statistic to say anything."""
    return bool(np.mean(np.diff(np.sort(level_keys(pair, batch))) == 0) > 0.02)


def _select_forward(
    given: list[np.ndarray], candidates: list[np.ndarray], residuals: np.ndarray, shares: np.ndarray
) -> Iterator[int]:
    """Forward stepwise regression of the residuals on the candidates, after those `given`.

    A candidate enters only if it explains more than its share, in `shares`, of what is left.
    """
    rest = np.array([*given, *candidates, residuals])
    floors = 1e-8 * np.einsum("cn,cn->c", rest, rest) + np.finfo(float).tiny

    def project_out(index: int) -> None:
        unit = rest[index] / np.sqrt(rest[index] @ rest[index] + floors[index])
        rest[:] -= np.outer(rest @ unit, unit)

    for index in range(len(given)):
        project_out(index)
    for _ in range(min(_MAX_PAIRS, len(candidates))):
        products = np.maximum(rest @ rest[-1], 0)
        falls = (products**2 / (np.einsum("cn,cn->c", rest, rest) + floors))[len(given) : -1]
        falls[falls <= shares * (rest[-1] @ rest[-1]) + floors[-1]] = 0
        if not falls.any():
            return
        yield int(falls.argmax())
        project_out(len(given) + int(falls.argmax()))
