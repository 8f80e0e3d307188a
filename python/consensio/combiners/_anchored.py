"""A stack that corrects a trusted expert by the others' differences from it."""

import numpy as np
from scipy import special

from consensio._core import Table
from consensio.combiners._base import REGRESSION, Sample, WeightedCombiner
from consensio.combiners._linear import fit_log_pool, least_squares, pool_logits

# How strongly the corrections are drawn toward their plain mean.
_REGRESSION_PENALTY = 30.0
_CLASSIFICATION_PENALTY = 15.0
# Low, because the corrections are differences that a floor would erase.
_LEAST_PROBABILITY = 1e-8


class AnchoredStack(WeightedCombiner):
    r"""Expert 0, plus a non-negative sum of the other experts' differences from it.

    It predicts $p_0 + \sum_j a_j (p_j - p_0)$ with $a \ge 0$. The $a_j$ are drawn toward equal
    shares but need not sum to 1, so many timid corrections can add up to a bold one. For classes
    the $p_j$ are log-probabilities, and there is an intercept.

    Parameters
    ----------
    task : {"auto", "regression", "classification"}, default="auto"

    Attributes
    ----------
    weights_ : ndarray of shape (experts,)
        The $a_j$, after expert 0's own weight, which brings their sum to 1 and may be negative.
    intercept_ : ndarray of shape (classes,)
        Only for classes.

    Examples
    --------
    >>> import numpy as np
    >>> from consensio.combiners import AnchoredStack
    >>> y = np.linspace(-1, 1, 2000)
    >>> anchor, halfway, wrong = 0 * y, y / 2, -y / 2
    >>> stack = AnchoredStack().fit(np.column_stack([anchor, halfway, wrong]), y)
    >>> bool(stack.weights_[1] > 1), float(stack.weights_[2])
    (True, 0.0)
    """

    def __init__(self, *, task: str = "auto") -> None:
        self.task = task

    def _fit(self, sample: Sample) -> None:
        sample = sample.with_unit_weights()
        if self.task_ == REGRESSION:
            shares = _fit_values(sample)
        else:
            shares, self.intercept_ = _fit_classes(sample)
        self.weights_ = np.append(1 - shares.sum(), shares)

    def _predict(self, predictions: np.ndarray, inputs: Table) -> np.ndarray:
        if self.task_ == REGRESSION:
            anchor = predictions[:, :1]
            return anchor[:, 0] + np.einsum("nm,m->n", predictions - anchor, self.weights_)
        logits = pool_logits(_logs(predictions), self.weights_, self.intercept_)
        return special.softmax(logits, axis=1)

    def _needed(self) -> np.ndarray:
        """The positions of the anchor and of the experts with weight, or else of the next one."""
        needed = self.weights_ > 0
        needed[: 1 if needed[1:].any() else 2] = True
        return np.flatnonzero(needed)


def _logs(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probabilities, _LEAST_PROBABILITY))


def _fit_values(sample: Sample) -> np.ndarray:
    anchor = sample.predictions[:, 0]
    differences, target = sample.predictions[:, 1:] - anchor[:, None], sample.y - anchor
    n_others = differences.shape[1]
    if not n_others:
        return np.empty(0)
    unit = max(np.abs(differences).max(), np.abs(target).max()) or 1.0
    differences, target = differences / unit, target / unit
    error = np.average((target - differences.mean(axis=1)) ** 2, weights=sample.weights)
    # Ridge toward 1/m, written as one extra least-squares row per weight.
    return least_squares(
        np.vstack([differences, np.eye(n_others)]),
        np.append(target, np.full(n_others, 1 / n_others)),
        np.append(sample.weights, np.full(n_others, _REGRESSION_PENALTY * error)),
        positive=True,
    )


def _fit_classes(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    logs = _logs(sample.predictions)
    anchor = logs[:, :1]
    return fit_log_pool(
        logs[:, 1:] - anchor,
        sample.y,
        sample.weights,
        offset=anchor[:, 0],
        penalty=_CLASSIFICATION_PENALTY,
    )
