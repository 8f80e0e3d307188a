"""The kernel-weighted mean, and its held-out loss as a function of the bandwidths."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.utils import gen_batches

from consensio._smoothing import Pairs
from consensio.combiners._kernel._losses import MeanLoss, OwnLoss
from consensio.combiners._kernel._trials import Trial

_MOST_VALUES = 2**22


def weighted_means(
    pairs: Pairs, epsilon: float, neutral: np.ndarray, *, slopes: bool = False
) -> np.ndarray:
    """(queries, candidates, layers, outputs), from a payload of the weight and then the targets.

    `epsilon` is extra weight on the `neutral` target. Layers are those of `Pairs.shifted_sums`.
    """
    sums, shifts = pairs.shifted_sums(slopes=slopes)
    mass, totals = sums[..., :1], sums[..., 1:]
    divisor = mass[:, :, :1]
    if epsilon:
        with np.errstate(over="ignore"):
            divisor = divisor + np.exp(shifts + np.log(epsilon))[:, :, None, None]
    unreached = divisor == 0
    divisor = np.where(unreached, 1.0, divisor)
    means = totals / divisor
    if epsilon:
        means[:, :, :1] += neutral * (1 - mass[:, :, :1] / divisor)
    means[:, :, 1:] -= means[:, :, :1] * (mass[:, :, 1:] / divisor)
    if unreached.any():
        queries, candidates = np.nonzero(unreached[:, :, 0, 0])
        distinct, positions = np.unique(queries, return_inverse=True)
        means[queries, candidates, 0] = _plain_means(pairs.of_queries(distinct), neutral)[positions]
    return means


def _plain_means(pairs: Pairs, neutral: np.ndarray) -> np.ndarray:
    """The mean target of the rows that each query may see: every kernel is 1 at bandwidth 0."""
    sums = pairs.at(np.zeros((1, len(pairs.terms)))).sums()[:, 0]
    alone = sums[:, :1] == 0
    return np.where(alone, neutral, sums[:, 1:] / np.where(alone, 1.0, sums[:, :1]))


@dataclass(frozen=True)
class Objective:
    trials: list[Trial]
    loss: MeanLoss | OwnLoss
    epsilon: float
    neutral: np.ndarray

    def _means(self, candidates: np.ndarray, *, slopes: bool = False) -> np.ndarray:
        parts = [
            weighted_means(trial.pairs.at(candidates), self.epsilon, self.neutral, slopes=slopes)
            for trial in self.trials
        ]
        return np.concatenate(parts)

    def losses(self, candidates: np.ndarray) -> np.ndarray:
        # Along a ray, each Gaussian candidate is a square or two of the one before.
        ratios = np.arctan2(candidates[:, 0], candidates[:, -1])
        order = np.lexsort((candidates.sum(axis=1), ratios))
        per_candidate = sum(len(trial.rows) for trial in self.trials) * (1 + len(self.neutral))
        losses = np.empty(len(candidates))
        for batch in gen_batches(len(order), max(1, _MOST_VALUES // per_candidate)):
            means = self._means(candidates[order[batch]])
            losses[order[batch]] = [self.loss.value(each[:, 0]) for each in means.swapaxes(0, 1)]
        return losses

    def loss_and_slopes(self, bandwidths: np.ndarray) -> tuple[float, np.ndarray]:
        """The slopes are in the logarithm of each bandwidth."""
        # Where a scaled distance overflows, only the nearest rows count and nothing changes.
        with np.errstate(over="ignore", invalid="ignore"):
            means = self._means(bandwidths[None], slopes=True)[:, 0]
        predicted, *changes = np.where(np.isfinite(means), means, 0.0).swapaxes(0, 1)
        slopes = [self.loss.slope(predicted, change) for change in changes]
        return self.loss.value(predicted), np.array(slopes)

    def distance_range(self, term: int) -> tuple[float, float]:
        """A small distance to a nearest row, and a typical distance between any two."""
        pairs = max((trial.pairs for trial in self.trials), key=lambda pairs: len(pairs.queries))
        pairs = pairs.of_queries(_spread_over(len(pairs.queries), 128))
        nearest = np.quantile(pairs.nearest_distances(term), 0.1, method="lower")
        singles = [
            replace(pairs, reference=pairs.reference[[row]], payload=np.ones((1, 1)), groups=None)
            for row in _spread_over(len(pairs.reference), 4)
        ]
        typical = float(np.mean([single.nearest_distances(term) for single in singles]))
        return float(nearest), typical if typical > 1e-250 else 1.0


def _spread_over(n_rows: int, most: int) -> np.ndarray:
    return np.linspace(0, n_rows - 1, min(n_rows, most)).astype(int)
