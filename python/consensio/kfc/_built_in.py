"""KFC with the built-in local models: their inputs, their predictions and their explanation."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy import special

from consensio._core import progress
from consensio._ensemble import Training
from consensio._loss import LogLoss
from consensio._table import SAMPLE_ROWS, Scaling, TargetScale, sample_rows
from consensio.kfc import _linear
from consensio.kfc._explanation import add_local_models, through
from consensio.kfc._views import Clustering

# The global model reads the values and the ranks of this many columns, the most relevant first.
# It costs their square for each class, so many classes get fewer.
_GLOBAL_VALUES = 320
_GLOBAL_RANKS = 48
_FEWEST_GLOBAL_VALUES = 80
_LOCAL_INPUTS = 23
_LARGEST_LOGIT = 8.0


def choose_inputs(
    clustering: Clustering, sample: Training, orders: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The `features` that make the design, and which of them are each view's `inputs`.

    A view reads the first columns of its draw in `orders`, as ranks or as values.
    """
    scaling, n_columns = clustering.scaling, len(clustering.relevance)
    best_first = np.argsort(-clustering.relevance, kind="stable")
    n_valued = max(int(_GLOBAL_VALUES / sample.loss.n_outputs**0.5), _FEWEST_GLOBAL_VALUES)
    valued = best_first[:n_valued]
    # Without clipping, trends must go on beyond the data, and ranks are flat there.
    ranked = valued[_unevenly_spread(sample.X, scaling)[valued]][: _GLOBAL_RANKS * scaling.clip]
    # Where the design has each column as a value, and as a rank if it can. The intercept is first.
    places = np.zeros((2, n_columns), np.uint32)
    places[:, valued] = 1 + np.arange(len(valued))
    places[1, ranked] = 1 + len(valued) + np.arange(len(ranked))
    drawn = (places[sample.random.randint(2), order] for order in orders)
    inputs = np.array([[0, *columns[columns > 0][:_LOCAL_INPUTS]] for columns in drawn], np.uint32)
    return np.concatenate([n_columns + valued, ranked]), inputs


def _unevenly_spread(X: np.ndarray, scaling: Scaling) -> np.ndarray:
    """Which columns' ranks say more than their values.

    Those of an evenly spread column differ by sampling noise, which the global model would fit.
    """
    ranks, values = np.split(scaling.standardize(X), 2, axis=1)
    shared = np.einsum("nj,nj->j", ranks, values) ** 2
    return shared < 0.99 * (ranks**2).sum(axis=0) * (values**2).sum(axis=0)


def _batches(n_rows: int) -> list[slice]:
    return [slice(start, start + SAMPLE_ROWS) for start in range(0, n_rows, SAMPLE_ROWS)]


@dataclass(frozen=True, eq=False)
class LinearModels:
    """A global ridge or logistic model, and a correction to it in each cluster of each view."""

    clustering: Clustering
    include_global: bool
    #: Zero for regression, which has a `target` scale instead.
    n_classes: int
    target: TargetScale | None
    #: The standardised features in the design, which has an intercept before them.
    features: np.ndarray
    #: (views, terms): the design's columns that each view's models read.
    inputs: np.ndarray
    #: The mean weight of a training row. The penalties count rows of this weight.
    usual_weight: float
    #: The coefficients: (outputs, design columns), and (clusters of all views, outputs, terms).
    base: np.ndarray = field(default_factory=lambda: np.empty(0))
    local: np.ndarray = field(default_factory=lambda: np.empty(0))

    def _layout(self, X: np.ndarray, first_row: int = 0) -> _linear.Layout:
        design = np.ones((len(X), 1 + len(self.features)))
        design[:, 1:] = self.clustering.scaling.standardize(X).take(self.features, axis=1)
        labels, shares = self.clustering.memberships(X, first_row)
        sizes = self.clustering.sizes
        return _linear.Layout(
            design=design, labels=labels, shares=shares, inputs=self.inputs, sizes=sizes
        )

    def blocks(
        self, X: np.ndarray, y: np.ndarray, weights: np.ndarray | None
    ) -> Iterator[_linear.Block]:
        """The rows, `SAMPLE_ROWS` at a time."""
        weights = np.ones(len(y)) if weights is None else weights / self.usual_weight
        for rows in _batches(len(y)):
            if self.target is None:
                targets = LogLoss(self.n_classes).targets(y[rows])
            else:
                targets = self.target.to_scores(y[rows])[:, None]
            yield _linear.Block(self._layout(X[rows]), targets, weights[rows])

    def fitted(
        self,
        training: Training,
        total: _linear.Total | None = None,
        *,
        leave_one_out: bool = False,
        verbose: bool = False,
    ) -> tuple[Self, np.ndarray]:
        """With coefficients; and with `leave_one_out`, predictions for `sample_rows` of the rows.

        With `total`, the models are fitted to the rows behind it, and `training` is their sample.
        """
        few = training.take(sample_rows(len(training.y)))
        (sample,) = blocks = list(self.blocks(few.X, few.y, few.weights))
        if len(few.y) < len(training.y):
            blocks = list(self.blocks(training.X, training.y, training.weights))
        total = total or _linear.total_over(blocks)
        outputs = range(sample.targets.shape[1])
        options = {"logistic": self.target is None, "leave_one_out": leave_one_out}
        fits = [
            _linear.fit_output(output, sample, total, **options)
            for output in progress(outputs, verbose=verbose, label="Fitting local models")
        ]
        base, local, scores = zip(*fits, strict=True)
        left_out = self._from_scores(np.stack(scores, axis=2)) if leave_one_out else np.empty(0)
        return replace(self, base=np.stack(base), local=np.stack(local, axis=1)), left_out

    def _from_scores(self, scores: np.ndarray) -> np.ndarray:
        """Values or probabilities, from the scores of the global model and of each view."""
        scores = scores[:, 0 if self.include_global else 1 :]
        if self.target is not None:
            return self.target.to_values(scores[:, :, 0])
        if self.n_classes == 2:
            scores = np.concatenate([-scores, scores], axis=2)
        one_against_rest = special.expit(scores.clip(-_LARGEST_LOGIT, _LARGEST_LOGIT))
        return one_against_rest / one_against_rest.sum(axis=2, keepdims=True)

    def predict(self, X: np.ndarray) -> np.ndarray:
        """Predictions of shape (rows, experts) or (rows, experts, classes)."""
        layouts = (self._layout(X[rows], rows.start) for rows in _batches(len(X)))
        scores = (_linear.predict_scores(layout, self.base, self.local) for layout in layouts)
        return np.concatenate([self._from_scores(part) for part in scores])

    def average(self, models: list[Self]) -> Self:
        """Several folds' models as one: they share their clusters."""
        base, local = zip(*((model.base, model.local) for model in models), strict=True)
        return replace(self, base=np.mean(base, axis=0), local=np.mean(local, axis=0))

    def take(self, views: np.ndarray) -> Self:
        owners = np.repeat(np.arange(len(self.inputs)), self.clustering.sizes)
        local, clustering = self.local[np.isin(owners, views)], self.clustering.take(views)
        return replace(self, clustering=clustering, inputs=self.inputs[views], local=local)

    def _as_pooled(self, scores: np.ndarray) -> np.ndarray:
        """What a linear combiner sees of a score, less anything that all classes share."""
        if self.target is not None:
            return scores.clip(*self.target.to_scores(self.target.bounds))
        logits = scores.clip(-_LARGEST_LOGIT, _LARGEST_LOGIT)
        return logits if self.n_classes == 2 else special.log_expit(logits)

    def split_scores(
        self, X: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's clusters, the experts' baseline, and what columns add to their weighted sum.

        The last is (columns, rows, outputs). Scores are in the form that a linear combiner pools.
        """
        layout, relevance = self._layout(X), self.clustering.relevance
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
