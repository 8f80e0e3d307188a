"""The values that a target can take: its sign, its ends and its ties."""

from dataclasses import dataclass
from typing import Self

import numpy as np

# A value is an atom if this many rows have it, and this share of them.
_ATOM_ROWS, _ATOM_SHARE = 3, 0.004
# So many rows at the least or greatest value, with none beyond, mark the end of a scale.
_END_ROWS = 10


@dataclass(frozen=True, eq=False)
class Support:
    bounds: np.ndarray
    #: The values that many rows share, in rising order.
    atoms: np.ndarray
    #: (2, atoms): the range over which each is the nearest of all the targets.
    reach: np.ndarray

    @classmethod
    def fit(cls, y: np.ndarray, groups: np.ndarray, extremes: np.ndarray) -> Self:
        """`y` is a sample of the targets, whose least and greatest are `extremes`."""
        # Copies of one row are no tie.
        values, counts = np.unique(np.unique(y + 1j * groups).real, return_counts=True)
        bounds = np.where([extremes[0] >= 0, extremes[1] <= 0], 0.0, [-np.inf, np.inf])
        at_end = (counts[[0, -1]] >= _END_ROWS) & (values[[0, -1]] == extremes)
        middles = values[:-1] / 2 + values[1:] / 2
        reach = np.array([np.append(values[0], middles), np.append(middles, values[-1])])
        tied = counts >= max(_ATOM_ROWS, _ATOM_SHARE * counts.sum())
        return cls(np.where(at_end, extremes, bounds), values[tied], reach[:, tied])

    def snap(self, quantiles: np.ndarray) -> np.ndarray:
        """A bound that missed an atom by a hair would lose all of its mass."""
        quantiles = quantiles.clip(*self.bounds)
        if not len(self.atoms):
            return quantiles
        nearest = (np.searchsorted(self.reach[0], quantiles, side="right") - 1).clip(0)
        near = (self.reach[0, nearest] <= quantiles) & (quantiles <= self.reach[1, nearest])
        return np.where(near, self.atoms[nearest], quantiles)
