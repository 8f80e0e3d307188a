"""The default experts. Each standardises for itself, and scales to a million rows."""

from typing import Any

from sklearn.base import ClassifierMixin, RegressorMixin

from consensio._estimator import Estimator
from consensio.experts._training import Training

#: Each model learns from at most this many rows, since more would cost far more than they give.
_MOST_ROWS = {
    "linear": 100_000,
    "neighbors": 20_000,
    "forest": 50_000,
    "boosting": 2_000_000,
    "kernel": 30_000,
}
_LANDMARKS = 400


def default_pool(training: Training) -> list[tuple[str, Any]]:
    kind = PoolRegressor if training.classes is None else PoolClassifier
    return [(name, kind(name)) for name in _MOST_ROWS]


class _PoolExpert(Estimator):
    """A scikit-learn model (`model_`), sized to the data and fitted on standardised columns."""

    def __init__(self, kind: str, random_state: Any = None) -> None:
        self.kind = kind
        self.random_state = random_state


class PoolRegressor(RegressorMixin, _PoolExpert):
    pass


class PoolClassifier(ClassifierMixin, _PoolExpert):
    pass
