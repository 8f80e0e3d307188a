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
    """Prediction sets: the likeliest class, and every class whose probability reaches a bound."""

    #: With `bounds[i]` as the bound, at most the share `misses[i]` of the sets omit the true class.
    #: Both arrays rise from 0.
    misses: np.ndarray
    bounds: np.ndarray

    def sets(self, probabilities: np.ndarray, coverage: float) -> np.ndarray:
        bound = self.bounds[np.searchsorted(self.misses, 1 - coverage + 1e-12, "right") - 1]
        chosen = probabilities >= bound
        chosen[np.arange(len(chosen)), probabilities.argmax(axis=1)] = True
        return chosen


@part("diagnostics")
class Diagnostics:
    """Predictions against the truth, in aggregates that reveal no single row."""

    #: The mean prediction and the mean truth, in bins of similar predictions. With two classes they
    #: refer to the positive class, and with more to the likeliest one.
    predicted: np.ndarray
    observed: np.ndarray
    #: A regression has the quantiles 0.1 and 0.9 of the errors, as (2, bins).
    error_band: np.ndarray | None = None
    #: Up to 20 classes have a confusion matrix: the share of the rows by true and chosen class.
    confusion: np.ndarray | None = None
    #: Two classes have a row for each threshold: the threshold, and the shares of all rows that are
    #: false positives and true positives under it.
    trade_off: np.ndarray | None = None
