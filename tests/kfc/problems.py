"""A small table whose target is linear on each side of a plane, and estimators that fit it fast."""

from functools import partial

import numpy as np

import consensio

_random = np.random.default_rng(0)
X = _random.uniform(0.05, 0.95, (400, 4))
VALUES = np.where(X[:, 0] > 0.5, 4, -4) * (X[:, 1] - 0.5) + X[:, 2] + _random.normal(0, 0.1, 400)
WEIGHTS = _random.exponential(size=400)

_FEW_VIEWS = {"n_clusters": (2, 6), "n_draws": 1, "random_state": 0}
_FEW_ROUNDS = {"max_iter": 40, "learning_rate": 0.3, "random_state": 0}


def target(n_classes):
    """The values, or equally frequent classes cut from them."""
    if not n_classes:
        return VALUES
    return np.digitize(VALUES, np.quantile(VALUES, np.arange(1, n_classes) / n_classes))


def kfc(n_classes=0, **parameters):
    kind = consensio.KFCClassifier if n_classes else consensio.KFCRegressor
    return partial(kind, **_FEW_VIEWS)(**parameters)


def boost(n_classes=0, **parameters):
    kind = consensio.KFCBoostClassifier if n_classes else consensio.KFCBoostRegressor
    return partial(kind, **_FEW_ROUNDS)(**parameters)


def answers(model, rows):
    return getattr(model, "predict_proba", model.predict)(rows)
