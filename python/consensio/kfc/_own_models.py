"""KFC with a user's estimator as the local model."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator

from consensio._ensemble import Training, blamed_on, fit_expert, predict_expert
from consensio.kfc._views import Clustering

_NAME = "local_model"


@dataclass(frozen=True, eq=False)
class OwnFit:
    #: For each view, a model in each cluster; None where the global one stands in.
    local: list[list[BaseEstimator | None]]
    overall: BaseEstimator | None

    @property
    def n_fallbacks(self) -> int:
        return sum(model is None for view in self.local for model in view)


@dataclass(frozen=True, eq=False)
class OwnModels:
    clustering: Clustering
    include_global: bool
    #: The labels that the models know the classes by; None for regression.
    classes: np.ndarray | None
    #: Their predictions are averaged. There is one, unless the splits' models are kept.
    fits: tuple[OwnFit, ...] = ()

    def fitted(self, estimator: BaseEstimator, training: Training) -> Self:
        labels = self.clustering.nearest_clusters(training.X)
        with blamed_on(_NAME):
            local = [
                [
                    self._fit_cluster(estimator, training.take(np.flatnonzero(own == cluster)))
                    for cluster in range(size)
                ]
                for size, own in zip(self.clustering.sizes, labels, strict=True)
            ]
            fit = OwnFit(local, None)
            if self.include_global or fit.n_fallbacks:
                fit = OwnFit(local, fit_expert(estimator, training, self.classes))
        return replace(self, fits=(fit,))

    def _fit_cluster(self, estimator: BaseEstimator, members: Training) -> BaseEstimator | None:
        """None if the cluster is too small or too pure for the estimator."""
        if len(members.y) < 2 or (members.classes is not None and np.ptp(members.y) == 0):
            return None
        try:
            fitted = fit_expert(estimator, members, self.classes)
            # Nearest neighbours, for one, object to too few rows only when asked to predict.
            answer = predict_expert(fitted, members.X[:1], self.classes)
        except ValueError:
            # A fault that is not the cluster's comes up again in the global fit.
            return None
        return fitted if np.isfinite(answer).all() else None

    def average(self, models: list[Self]) -> Self:
        return replace(self, fits=tuple(fit for model in models for fit in model.fits))

    @property
    def n_fallbacks(self) -> int:
        return sum(fit.n_fallbacks for fit in self.fits)

    def predict(self, X: np.ndarray) -> np.ndarray:
        """Predictions of shape (rows, experts) or (rows, experts, classes)."""
        labels, shares = self.clustering.memberships(X)
        shares = np.ones(labels.shape) if shares is None else shares
        with blamed_on(_NAME):
            answers = [self._ask(fit, X, labels, shares) / len(self.fits) for fit in self.fits]
        experts = np.sum(answers, axis=0)[0 if self.include_global else 1 :]
        return np.ascontiguousarray(experts.swapaxes(0, 1))

    def _ask(
        self, fit: OwnFit, X: np.ndarray, labels: np.ndarray, shares: np.ndarray
    ) -> np.ndarray:
        """The global model's answers, and then each view's."""
        classes = self.classes
        answers = np.zeros((1 + len(labels), len(X), *(() if classes is None else classes.shape)))
        if fit.overall is not None:
            answers[0] = predict_expert(fit.overall, X, classes)
        for view, models in enumerate(fit.local):
            for cluster, local in enumerate(models):
                rows, depths = np.nonzero((labels[view] == cluster) & (shares[view] > 0))
                if not len(rows):
                    continue
                own = answers[0, rows] if local is None else predict_expert(local, X[rows], classes)
                answers[1 + view, rows] += (own.T * shares[view, rows, depths]).T
        return answers

    def take(self, views: np.ndarray) -> Self:
        fits = (OwnFit([fit.local[view] for view in views], fit.overall) for fit in self.fits)
        return replace(self, clustering=self.clustering.take(views), fits=tuple(fits))
