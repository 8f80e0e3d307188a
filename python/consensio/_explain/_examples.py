"""The few training rows that a model keeps in order to explain itself."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from consensio._core import Table, serial_blas, take_rows
from consensio._explain._rows import EncodedRows, RawRows, Rows
from consensio._table import TableEncoder, encoder_if_table, rank_table, relevance, to_ranks

_CANDIDATES, _SAMPLE = 512, 100
# A row's explanation costs two predictions for each background row and column.
_BACKGROUND_CELLS, _LEAST_BACKGROUND, _MOST_BACKGROUND = 300, 8, 24
_MOST_MATCHED_COLUMNS = 40


@dataclass(frozen=True, eq=False)
class Examples:
    #: A column that is left out of a coalition takes its value from one of these.
    background: Rows
    #: The rows over which contributions are averaged into importances.
    sample: Rows

    @classmethod
    @serial_blas
    def choose(
        cls,
        X: Table,
        y: np.ndarray,
        weights: np.ndarray,
        targets: Callable[[np.ndarray], np.ndarray],
        encoder: TableEncoder | None,
    ) -> Self | None:
        """Rows as the `encoder` gives them or, without one, as they came. None if X is no table."""
        rows = _systematic_sample(y, weights, _CANDIDATES)
        X, y = take_rows(X, rows), y[rows]
        candidates: Rows
        if encoder is not None:
            candidates = EncodedRows.of(X, encoder)
            values = candidates.values
        elif (lenient := encoder_if_table(X)) is not None:
            candidates, values = RawRows.of(X), lenient.transform(X)
        else:
            return None
        size = np.clip(
            _BACKGROUND_CELLS // candidates.n_columns, _LEAST_BACKGROUND, _MOST_BACKGROUND
        )
        background = _match_means(_features_to_match(values, targets(y)), size)
        sample = _systematic_sample(y, np.ones(len(y)), _SAMPLE)
        return cls(candidates.take(background), candidates.take(sample))

    def blanked(self, positions: list[int]) -> Self:
        """Without the raw values of those columns."""
        if isinstance(self.background, RawRows) and isinstance(self.sample, RawRows):
            return type(self)(self.background.blanked(positions), self.sample.blanked(positions))
        return self


def _systematic_sample(y: np.ndarray, weights: np.ndarray, size: int) -> np.ndarray:
    """Rows at even steps of weight along the sorted target, with ties in random order."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(weights))
    rows = rows[np.argsort(y[rows], kind="stable")]
    mass, size = np.cumsum(weights[rows]), min(size, len(rows))
    return rows[np.searchsorted(mass, (np.arange(size) + 0.5) / size * mass[-1])]


def _features_to_match(values: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Centred functions of the relevant columns, which span their likely effects."""
    ranks = to_ranks(values, rank_table(values))
    shares = relevance(ranks, targets)
    kept = np.argsort(-shares, kind="stable")[:_MOST_MATCHED_COLUMNS]
    ranks, values, scales = ranks[:, kept] - 0.5, values[:, kept], np.sqrt(shares[kept])
    weighted = [(ranks, scales), (values, scales), (ranks**2, scales / 2), (targets, 0.5)]
    return np.hstack([_standardized(part) * scale for part, scale in weighted])


def _standardized(values: np.ndarray) -> np.ndarray:
    values = values / np.maximum(np.abs(values).max(axis=0), np.finfo(float).tiny)
    values = values - values.mean(axis=0)
    return values / np.maximum(values.std(axis=0), 1e-12)


def _match_means(features: np.ndarray, size: int) -> np.ndarray:
    """Distinct rows whose centred features add up to nearly zero: herding, and then swaps."""
    if len(features) <= size:
        return np.arange(len(features))
    norms = np.einsum("nf,nf->n", features, features)
    chosen: list[int] = []
    for _ in range(5 * size):
        chosen = chosen[1:] if len(chosen) == size else chosen
        costs = norms + 2 * features @ features[chosen].sum(axis=0)
        costs[chosen] = np.inf
        chosen.append(int(costs.argmin()))
    return np.sort(chosen)
