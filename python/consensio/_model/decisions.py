"""From probabilities to one class or to a set of them, and how well predictions match the truth."""

import numpy as np

from consensio._core.estimator import part


@part("threshold")
class Threshold:
    """Of two classes, the second is chosen where its probability is above the `threshold`."""

    threshold: float

    def choose(self, probabilities: np.ndarray) -> np.ndarray:
        return (probabilities[:, 1] > self.threshold).astype(np.intp)


@part("costs")
class Costs:
    """The class of least expected cost is chosen."""

    #: (true class, predicted class).
    costs: np.ndarray

    def choose(self, probabilities: np.ndarray) -> np.ndarray:
        return np.einsum("nt,tp->np", probabilities, self.costs).argmin(axis=1)


@part("set_bounds")
class SetBounds:
    """Sets of the likeliest class, and of all whose probability reaches a bound."""

    #: Both rise from 0. A bound leaves the true class out of that share of the sets, at most.
    misses: np.ndarray
    bounds: np.ndarray

    def sets(self, probabilities: np.ndarray, coverage: float) -> np.ndarray:
        bound = self.bounds[np.searchsorted(self.misses, 1 - coverage + 1e-12, "right") - 1]
        chosen = probabilities >= bound
        chosen[np.arange(len(chosen)), probabilities.argmax(axis=1)] = True
        return chosen


@part("diagnostics")
class Diagnostics:
    """Predictions against the truth, in sums that show no single row."""

    #: For bins of like predictions: the mean prediction, and the mean truth. For two classes they
    #: are of the positive class, and for more of the likeliest.
    predicted: np.ndarray
    observed: np.ndarray
    #: For values: (2, bins), the errors' quantiles at 0.1 and 0.9.
    error_band: np.ndarray | None = None
    #: For up to 20 classes: the share of the rows by true class and chosen class.
    confusion: np.ndarray | None = None
    #: For two classes, by column: a threshold, and the shares of the rows that are above it and of
    #: the negative class and of the positive.
    trade_off: np.ndarray | None = None
