"""The out-of-fold loss of kernel means, by which bandwidths are chosen, and its gradient."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from consensio._core.checks import check_choice
from consensio._core.memory import batches
from consensio._model.kernel_sums import Pairs
from consensio.combiners.cobra.trials import Trial

_MAX_VALUES = 2**22

#: A function from the truth and the prediction, both (rows, outputs), and a parameter, to each
#: row's loss and its gradient.
RowLoss = Callable[[np.ndarray, np.ndarray, float], tuple[np.ndarray, np.ndarray]]

_LEAST_PROBABILITY = 1e-15


def _squared(truth: np.ndarray, predicted: np.ndarray, _: float) -> tuple[np.ndarray, np.ndarray]:
    errors = predicted - truth
    return np.einsum("nk,nk->n", errors, errors), 2 * errors


def _absolute(truth: np.ndarray, predicted: np.ndarray, _: float) -> tuple[np.ndarray, np.ndarray]:
    errors = predicted - truth
    return np.abs(errors).sum(axis=1), np.sign(errors)


def _huber(truth: np.ndarray, predicted: np.ndarray, delta: float) -> tuple[np.ndarray, np.ndarray]:
    errors = predicted - truth
    slopes = errors.clip(-delta, delta)
    return (slopes * (errors - slopes / 2)).sum(axis=1), slopes


def _pinball(
    truth: np.ndarray, predicted: np.ndarray, level: float
) -> tuple[np.ndarray, np.ndarray]:
    errors = predicted - truth
    slopes = (errors > 0) - level
    return (slopes * errors).sum(axis=1), slopes


def _log_loss(truth: np.ndarray, predicted: np.ndarray, _: float) -> tuple[np.ndarray, np.ndarray]:
    given = np.einsum("nk,nk->n", truth, predicted)
    floored = np.maximum(given, _LEAST_PROBABILITY)
    return -np.log(floored), truth * ((given > _LEAST_PROBABILITY) / -floored)[:, None]


def _hinge(truth: np.ndarray, predicted: np.ndarray, _: float) -> tuple[np.ndarray, np.ndarray]:
    """1 minus the lead of the true class over its strongest rival; a lead never exceeds 1."""
    rivals = (predicted - 2 * truth).argmax(axis=1)
    slopes = (rivals[:, None] == np.arange(truth.shape[1])) - truth
    return 1 + np.einsum("nk,nk->n", slopes, predicted), slopes


#: Each loss, and its degree: multiplying the target by c multiplies the loss by c ** degree.
_EITHER_TASK: dict[str, tuple[RowLoss, int]] = {
    "mse": (_squared, 2),
    "squared_error": (_squared, 2),
    "mae": (_absolute, 1),
    "absolute_error": (_absolute, 1),
}
_REGRESSION = _EITHER_TASK | {"huber": (_huber, 2), "quantile": (_pinball, 1)}
_CLASSIFICATION = _EITHER_TASK | {"log_loss": (_log_loss, 0), "hinge": (_hinge, 0)}


def named_loss(name: str, classify: bool) -> tuple[RowLoss, int]:
    losses = _CLASSIFICATION if classify else _REGRESSION
    check_choice("loss", name, ["auto", *losses])
    return losses[("log_loss" if classify else "mse") if name == "auto" else name]


@dataclass(frozen=True)
class MeanLoss:
    """A named loss on the standardised target."""

    row_loss: RowLoss
    parameter: float
    truth: np.ndarray
    #: The rows' weights, which sum to 1.
    shares: np.ndarray

    def value(self, predicted: np.ndarray) -> float:
        return float(self.shares @ self.row_loss(self.truth, predicted, self.parameter)[0])

    def slope(self, predicted: np.ndarray, direction: np.ndarray) -> float:
        slopes = self.row_loss(self.truth, predicted, self.parameter)[1]
        return float(np.einsum("n,nk,nk->", self.shares, slopes, direction))


@dataclass(frozen=True)
class OwnLoss:
    """A user's function, which sees the target as it was given."""

    function: Callable[..., float]
    truth: np.ndarray
    weights: np.ndarray
    #: A function that puts standardised predictions back in the target's unit.
    restore: Callable[[np.ndarray], np.ndarray]

    def value(self, predicted: np.ndarray) -> float:
        extra = {"sample_weight": self.weights} if np.ptp(self.weights) else {}
        loss = self.function(self.truth, self.restore(predicted), **extra)
        if np.ndim(loss) or not np.isfinite(loss):
            raise ValueError(f"loss must return one finite number, but it returned {loss!r}.")
        return float(loss)

    def slope(self, predicted: np.ndarray, direction: np.ndarray) -> float:
        step = 1e-6
        ahead, behind = (self.value(predicted + side * direction) for side in (step, -step))
        return (ahead - behind) / (2 * step)


def weighted_means(
    pairs: Pairs, epsilon: float, neutral: np.ndarray, *, slopes: bool = False
) -> np.ndarray:
    """The kernel-weighted mean targets, of shape (queries, candidates, layers, outputs).

    Each reference point's `payload` is its weight, and then its weighted targets. `epsilon` is
    extra weight on the `neutral` target. Layers are those of `Pairs.shifted_sums`.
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
class Criterion:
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
        # Sort by direction, then size: doubling a bandwidth squares the Gaussian weight,
        # which saves an `exp`.
        ratios = np.arctan2(candidates[:, 0], candidates[:, -1])
        order = np.lexsort((candidates.sum(axis=1), ratios))
        per_candidate = sum(len(trial.rows) for trial in self.trials) * (1 + len(self.neutral))
        losses = np.empty(len(candidates))
        for batch in batches(len(order), max(1, _MAX_VALUES // per_candidate)):
            means = self._means(candidates[order[batch]])
            losses[order[batch]] = [self.loss.value(each[:, 0]) for each in means.swapaxes(0, 1)]
        return losses

    def loss_and_slopes(self, bandwidths: np.ndarray) -> tuple[float, np.ndarray]:
        """The loss, and its derivative by the logarithm of each bandwidth."""
        # If a scaled distance overflows, only the nearest rows have weight, so the derivative is 0.
        # Non-finite values are therefore set to 0 below.
        with np.errstate(over="ignore", invalid="ignore"):
            means = self._means(bandwidths[None], slopes=True)[:, 0]
        predicted, *changes = np.where(np.isfinite(means), means, 0.0).swapaxes(0, 1)
        slopes = [self.loss.slope(predicted, change) for change in changes]
        return self.loss.value(predicted), np.array(slopes)

    def distance_range(self, term: int) -> tuple[float, float]:
        """Return a low quantile of nearest-neighbour distances, and a typical pairwise distance."""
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
