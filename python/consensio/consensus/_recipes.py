"""The scikit-learn models of the default pool: which features each sees, and how it is sized."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn import ensemble, linear_model, neighbors
from sklearn.kernel_approximation import Nystroem
from sklearn.pipeline import make_pipeline

from consensio._core import draw_seed
from consensio._ensemble import Training


class Recipe(NamedTuple):
    #: From the columns' relevance and which are binary: a factor for each column's standardised
    #: rank, then for each one's standardised value. Zero leaves a feature out.
    gains: Callable[[np.ndarray, np.ndarray], np.ndarray]
    fit: Callable[[Training], Any]
    #: More rows than this would cost far more than they give.
    most_rows: int
    #: Whether a regressor sees the tails of the columns, and predicts beyond the targets' range.
    follows_trends: bool = False


def _ranks(gains: np.ndarray) -> np.ndarray:
    return np.r_[gains, np.zeros(len(gains))]


def _most_relevant(relevance: np.ndarray, count: int) -> np.ndarray:
    return np.argsort(np.argsort(-relevance, kind="stable")) < count


def _all_ranks(relevance: np.ndarray, binary: np.ndarray) -> np.ndarray:
    return _ranks(np.ones(len(relevance)))


def _ranks_and_values(relevance: np.ndarray, binary: np.ndarray) -> np.ndarray:
    kept = _most_relevant(relevance, 500)
    return np.r_[kept & ~binary, kept].astype(float)


def _near_ranks(relevance: np.ndarray, binary: np.ndarray) -> np.ndarray:
    """Few enough for a tree search, which is exact whatever the batch."""
    return _ranks(_most_relevant(relevance, 12) * relevance**0.35)


def _smooth_features(relevance: np.ndarray, binary: np.ndarray) -> np.ndarray:
    gains = np.tile(_most_relevant(relevance, 100) * relevance**0.25, 2)
    return gains / np.linalg.norm(gains)


def _linear_model(training: Training) -> Any:
    if training.classes is None:
        return linear_model.RidgeCV(np.logspace(-3, 3, 13))
    # KFCBoost starts from a well-penalised model, so a freer one adds more to the pool.
    return linear_model.LogisticRegression(C=10, max_iter=200)


def _fit_linear(training: Training) -> Any:
    model = _linear_model(training)
    return model.fit(training.X, training.y, training.weights)


def _fit_neighbors(training: Training) -> Any:
    kind, count = neighbors.KNeighborsRegressor, 10
    if training.classes is not None:
        kind, count = neighbors.KNeighborsClassifier, 25
    model = kind(min(count, len(training.y)), weights="distance", algorithm="kd_tree")
    return model.fit(training.X, training.y)


def _fit_forest(training: Training) -> Any:
    n_rows, n_columns = training.X.shape
    regress = training.classes is None
    kind = ensemble.ExtraTreesRegressor if regress else ensemble.ExtraTreesClassifier
    model = kind(
        64,
        # Leaves grow with the rows, which bounds the size of the saved model.
        min_samples_leaf=max(2, n_rows // 10_000),
        max_features=min(max(1, round(0.5 * n_columns)), 32),
        random_state=draw_seed(training.random),
    )
    return model.fit(training.X, training.y, training.weights)


def _fit_boosting(training: Training) -> Any:
    """Its own early stopping would split groups, so the rounds are set by the rows."""
    n_rows = len(training.y)
    regress = training.classes is None
    kind = (
        ensemble.HistGradientBoostingRegressor
        if regress
        else ensemble.HistGradientBoostingClassifier
    )
    model = kind(
        max_iter=int(np.clip((4 if regress else 2.2) * np.sqrt(n_rows), 50, 300)),
        learning_rate=0.15 if regress else 0.07,
        max_leaf_nodes=int(np.clip(np.sqrt(n_rows) / 4, 4, 63)),
        min_samples_leaf=int(np.clip(n_rows // 20, 2, 10)),
        l2_regularization=1.0,
        max_features=0.4,
        early_stopping=False,
        random_state=draw_seed(training.random),
    )
    return model.fit(training.X, training.y, training.weights)


def _fit_kernel(training: Training) -> Any:
    landmarks = Nystroem(
        gamma=0.25,
        n_components=min(300, len(training.y)),
        random_state=draw_seed(training.random),
    ).set_output(transform="default")
    model = _linear_model(training)
    model.fit(landmarks.fit_transform(training.X), training.y, training.weights)
    return make_pipeline(landmarks, model)


RECIPES = {
    "linear": Recipe(_ranks_and_values, _fit_linear, 50_000, follows_trends=True),
    "neighbors": Recipe(_near_ranks, _fit_neighbors, 20_000),
    "forest": Recipe(_all_ranks, _fit_forest, 60_000),
    "boosting": Recipe(_all_ranks, _fit_boosting, 1_000_000),
    "kernel": Recipe(_smooth_features, _fit_kernel, 20_000),
}
