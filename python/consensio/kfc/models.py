"""KFC's fitted experts: the global model, and each view with its local models."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import Self, TypedDict

import numpy as np
from scipy import special
from sklearn.base import BaseEstimator

from consensio._consensio_native import kfc as native
from consensio._core.estimator import part
from consensio._core.memory import batches
from consensio._core.threads import thread_count
from consensio._data.dataset import sample_size
from consensio._model.adapted import blamed_on, predict_expert
from consensio._model.ensemble import Panel
from consensio._model.kfc_boost import add_local_models, in_target_units, through
from consensio._model.predictor import Breakdown
from consensio._model.table import PreparedTable
from consensio._objective.objective import TargetScale
from consensio.kfc.views import Clustering

LARGEST_LOGIT = 8.0
LOCAL_MODEL = "local_model"


class Layout(TypedDict):
    """Rows as the native core takes them."""

    #: (rows, columns), with the intercept first.
    design: np.ndarray
    #: (views, rows, depth): each row's nearest clusters, and its shares if assignment is soft.
    labels: np.ndarray
    shares: np.ndarray | None
    #: (views, terms): the design's columns that each view's models read.
    inputs: np.ndarray
    #: The number of clusters in each view.
    sizes: np.ndarray


@dataclass(frozen=True, eq=False)
class LocalModels(Panel):
    clustering: Clustering
    #: Whether the unclustered model is expert 0.
    include_global: bool

    @abstractmethod
    def predict_values(self, X: np.ndarray) -> np.ndarray:
        """Every expert's predictions for these encoded rows."""

    def predict(self, table: PreparedTable, experts: np.ndarray | None = None) -> np.ndarray:
        predictions = table.average(lambda rows: self.predict_values(rows.values))
        return predictions if experts is None else predictions.take(experts, axis=1)

    def _views_among(self, experts: np.ndarray) -> np.ndarray:
        return experts[1:] - 1 if self.include_global else experts

    @property
    def n_fallbacks(self) -> int:
        """The number of clusters in which the global model replaces a local one."""
        return 0


@part("linear_local_models")
class LinearModels(LocalModels):
    """A global ridge or logistic model, and a correction to it in each cluster of each view."""

    #: The number of classes. It is zero for regression, which has a `target` scale instead.
    n_classes: int
    target: TargetScale | None
    #: The standardised features in the design, which has an intercept before them.
    features: np.ndarray
    #: (views, terms): the design's columns that each view's models read.
    inputs: np.ndarray
    #: The mean training weight. Weights are divided by it, since the penalties assume unit weights.
    usual_weight: float
    #: The coefficients: (outputs, design columns), and (clusters of all views, outputs, terms).
    base: np.ndarray = field(default_factory=lambda: np.empty(0))
    local: np.ndarray = field(default_factory=lambda: np.empty(0))

    def layout(self, X: np.ndarray) -> Layout:
        design = np.ones((len(X), 1 + len(self.features)))
        design[:, 1:] = self.clustering.scaling.standardize(X).take(self.features, axis=1)
        labels, shares = self.clustering.memberships(X)
        sizes = self.clustering.sizes
        return Layout(design=design, labels=labels, shares=shares, inputs=self.inputs, sizes=sizes)

    def from_scores(self, scores: np.ndarray) -> np.ndarray:
        """Values or probabilities, from the scores of the global model and of each view."""
        scores = scores[:, 0 if self.include_global else 1 :]
        if self.target is not None:
            return self.target.to_values(scores[:, :, 0])
        if self.n_classes == 2:
            scores = np.concatenate([-scores, scores], axis=2)
        one_against_rest = special.expit(scores.clip(-LARGEST_LOGIT, LARGEST_LOGIT))
        return one_against_rest / one_against_rest.sum(axis=2, keepdims=True)

    def predict_values(self, X: np.ndarray) -> np.ndarray:
        parts = []
        for rows in batches(len(X), sample_size(len(X))):
            layout = self.layout(X[rows])
            overall = np.einsum("nj,oj->no", layout["design"], self.base)[:, None]
            corrections = native.corrections(layout, self.local, thread_count())
            parts.append(self.from_scores(np.concatenate([overall, overall + corrections], axis=1)))
        return np.concatenate(parts)

    def clip(self, combined: np.ndarray) -> np.ndarray:
        return combined if self.target is None else combined.clip(*self.target.bounds)

    def average(self, models: list[Self]) -> Self:
        """Average the folds' models into one, which works because they share their clusters."""
        base, local = zip(*((model.base, model.local) for model in models), strict=True)
        return replace(self, base=np.mean(base, axis=0), local=np.mean(local, axis=0))

    def take(self, experts: np.ndarray) -> Self:
        views = self._views_among(experts)
        owners = np.repeat(np.arange(len(self.inputs)), self.clustering.sizes)
        local, clustering = self.local[np.isin(owners, views)], self.clustering.take(views)
        return replace(self, clustering=clustering, inputs=self.inputs[views], local=local)

    def _as_pooled(self, scores: np.ndarray) -> np.ndarray:
        """Put scores on the scale on which a linear combiner adds them.

        That is clipped values, or log-probabilities up to a term that all classes share.
        """
        if self.target is not None:
            return scores.clip(*self.target.to_scores(self.target.bounds))
        logits = scores.clip(-LARGEST_LOGIT, LARGEST_LOGIT)
        return logits if self.n_classes == 2 else special.log_expit(logits)

    def _split_scores(
        self, X: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each row's clusters, the experts' baseline, and each column's contribution.

        Contributions are to the experts' weighted sum, on the scale of `_as_pooled`, and have shape
        (columns, rows, outputs).
        """
        layout, relevance = self.layout(X), self.clustering.relevance
        design, labels = layout["design"], layout["labels"]
        sources, baseline = self.features % X.shape[1], self.base[:, 0]
        overall = np.zeros((X.shape[1], len(X), len(self.base)))
        for place, column in enumerate(sources, start=1):
            overall[column] += design[:, place, None] * self.base[:, place]
        weights = weights if self.include_global else np.append(0.0, weights)
        contributions = weights[0] * through(self._as_pooled, baseline, overall)
        shares = np.ones(labels.shape) if layout["shares"] is None else layout["shares"]
        by_view = np.split(self.local, np.cumsum(layout["sizes"], dtype=np.intp)[:-1])
        for index, view in enumerate(self.clustering.views):
            local = np.einsum("nk,nkot->not", shares[index], by_view[index][labels[index]])
            own, inputs = overall.copy(), self.inputs[index, 1:]
            add_local_models(
                own, local, design[:, inputs], sources[inputs - 1], view.columns, relevance
            )
            contributions += weights[1 + index] * through(self._as_pooled, baseline, own)
        return labels[:, :, 0].T, self._as_pooled(baseline), contributions

    def break_down_sum(
        self, table: PreparedTable, weights: np.ndarray, intercept: np.ndarray
    ) -> Breakdown:
        clusters, baseline, contributions = self._split_scores(table.values, weights)
        if (target := self.target) is None:
            shift = np.diff(intercept) if len(intercept) == 2 else intercept
            return Breakdown(clusters, baseline + shift, contributions)
        baseline = target.to_scores(weights.sum() * target.to_values(baseline) + intercept)
        return Breakdown(clusters, *in_target_units(target, baseline, contributions))


@part("own_fit")
class OwnFit:
    #: For each view, a model in each cluster; None where the global model is used instead.
    local: list[list[BaseEstimator | None]]
    overall: BaseEstimator | None

    @property
    def n_fallbacks(self) -> int:
        return sum(model is None for view in self.local for model in view)


@part("own_local_models")
class OwnModels(LocalModels):
    """Local models that are clones of the user's estimator, one in each cluster."""

    #: The class labels that the models were trained on; None for regression.
    classes: np.ndarray | None
    #: The fits, whose predictions are averaged. There is one, unless the splits' models are kept.
    fits: tuple[OwnFit, ...] = ()

    def average(self, models: list[Self]) -> Self:
        return replace(self, fits=tuple(fit for model in models for fit in model.fits))

    @property
    def n_fallbacks(self) -> int:
        return sum(fit.n_fallbacks for fit in self.fits)

    def predict_values(self, X: np.ndarray) -> np.ndarray:
        labels, shares = self.clustering.memberships(X)
        shares = np.ones(labels.shape) if shares is None else shares
        with blamed_on(LOCAL_MODEL):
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

    def take(self, experts: np.ndarray) -> Self:
        views = self._views_among(experts)
        fits = (OwnFit([fit.local[view] for view in views], fit.overall) for fit in self.fits)
        return replace(self, clustering=self.clustering.take(views), fits=tuple(fits))
