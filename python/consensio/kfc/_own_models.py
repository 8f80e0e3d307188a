"""KFC with a user's estimator as the local model."""

from typing import Any

import numpy as np

from consensio._ensemble import Training, blamed_on, fit_expert, predict_expert
from consensio.kfc import _views
from consensio.kfc._views import Model

#: For each view a model in each cluster, None where the `global` one stands in.
Fit = dict[str, Any]

_NAME = "local_model"


def fit(model: Model, estimator: Any, training: Training) -> Fit:
    labels = _views.nearest_clusters(model["views"], _views.to_domain(model, training.X))
    with blamed_on(_NAME):
        local = [
            [
                _fit_cluster(estimator, training.take(np.flatnonzero(own == cluster)), model)
                for cluster in range(len(view["centers"]))
            ]
            for view, own in zip(model["views"], labels, strict=True)
        ]
        fitted: Fit = {"local": local, "global": None}
        if model["include_global"] or count_fallbacks(fitted):
            fitted["global"] = fit_expert(estimator, training, model["classes"])
    return fitted


def _fit_cluster(estimator: Any, members: Training, model: Model) -> Any:
    """None if the cluster is too small or too pure for the estimator."""
    if len(members.y) < 2 or (members.classes is not None and np.ptp(members.y) == 0):
        return None
    try:
        fitted = fit_expert(estimator, members, model["classes"])
        # Nearest neighbours, for one, object to too few rows only when asked to predict.
        answer = predict_expert(fitted, members.X[:1], model["classes"])
    except ValueError:
        # A fault that is not the cluster's comes up again in the global fit.
        return None
    return fitted if np.isfinite(answer).all() else None


def count_fallbacks(fitted: Fit) -> int:
    return sum(local is None for view in fitted["local"] for local in view)


def predict(model: Model, fitted: Fit, X: np.ndarray) -> np.ndarray:
    """Predictions of shape (rows, experts) or (rows, experts, classes)."""
    labels, shares = _views.memberships(model["views"], _views.to_domain(model, X))
    shares = np.ones(labels.shape) if shares is None else shares
    classes = model["classes"]
    answers = np.zeros((1 + len(labels), len(X), *(() if classes is None else classes.shape)))
    with blamed_on(_NAME):
        if fitted["global"] is not None:
            answers[0] = predict_expert(fitted["global"], X, classes)
        for view, models in enumerate(fitted["local"]):
            for cluster, local in enumerate(models):
                rows, depths = np.nonzero((labels[view] == cluster) & (shares[view] > 0))
                if not len(rows):
                    continue
                own = answers[0, rows] if local is None else predict_expert(local, X[rows], classes)
                answers[1 + view, rows] += (own.T * shares[view, rows, depths]).T
    return np.ascontiguousarray(answers[0 if model["include_global"] else 1 :].swapaxes(0, 1))


def keep_views(model: Model, kept: np.ndarray) -> None:
    for fitted in model["fits"]:
        fitted["local"] = [fitted["local"][view] for view in kept]
