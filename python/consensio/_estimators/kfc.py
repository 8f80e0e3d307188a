"""KFC: cluster the inputs in many ways, fit a model in each cluster, and combine the views."""

from collections.abc import Sequence
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Bunch

from consensio._core.estimator import estimator
from consensio._core.inputs import Table
from consensio._data.dataset import ClassWeight
from consensio._estimators.base import (
    CLASSIFIER_DOC,
    TABLE_DOC,
    TableModel,
    combiner_object,
    with_combiner_object,
)
from consensio._estimators.tasks import TableClassifier, TableRegressor
from consensio._learn.learner import Learner
from consensio._model.encoder import Encoder
from consensio.cluster.divergence import DIVERGENCES
from consensio.kfc.learner import KFCLearner
from consensio.kfc.models import LocalModels

_SHARED_DOC = f"""
    Each *view* is a clustering with a local model in every cluster, and is one expert. There are
    `n_draws` views for each divergence and each number of clusters. Raw data frames are welcome.

    Parameters
    ----------
    divergences : sequence of str or Divergence, default=the four named ones
    n_clusters : int, sequence of int or "auto", default="auto"
        "auto" is 2, 4, 8, 16 and 32, doubled from 4,000 rows and again from 16,000.
    n_draws : int, default=3
    max_features : int or None, default=4
        A view clusters from one to this many columns, drawn by their relevance to the target.
        None clusters all the columns.
    local_model : estimator, optional
        By default a built-in ridge or logistic model, shrunk toward the global one. Your own gets
        the encoded columns; where a cluster is too small or has one class, a global fit stands in.
    include_global : bool, default=True
        Whether the unclustered model is expert 0.
    combiner : str or combiner, default="anchored"
        `AnchoredStack` gives some views no weight, and those are dropped.
    domain : "rank", transformer or None, default="rank"
        What is clustered: 0.05 + 0.9 times the midranks, the transformer's output, or the inputs.
    softness : float, default=0.0
        Above 0, a row is shared among its nearest clusters by a softmax, whose temperature is this
        share of the mean gap to the second centre. Try 0.2.
    clip : bool, default=True
        Whether the built-in models winsorise their inputs, and keep a regression inside the
        training targets' range. Without it trends go on beyond the training data.
    cv : int or splitter, optional
        By default, closed-form leave-one-out; with groups or your own local model, five folds.
    refit : bool, default=True
        Whether to fit the local models again on all rows, or to average those of the splits.
    verbose : bool, default=False
        Whether to show progress bars.
    {TABLE_DOC}
    {CLASSIFIER_DOC}
"""
_DEFAULT_COMBINER = "anchored"


@estimator()
class BaseKFC(TransformerMixin, TableModel):
    divergences: object = DIVERGENCES
    n_clusters: int | Sequence[int] | str = "auto"
    n_draws: int = 3
    max_features: int | None = 4
    local_model: BaseEstimator | None = None
    include_global: bool = True
    combiner: str | BaseEstimator | None = None
    domain: str | BaseEstimator | None = "rank"
    softness: float = 0.0
    clip: bool = True
    cv: object = None
    refit: bool = True
    verbose: bool = False

    def _learner(self) -> Learner:
        return KFCLearner.of(self, combiner=combiner_object(self.combiner, _DEFAULT_COMBINER))

    def set_params(self, **params: Any) -> Self:
        """Set parameters. `combiner__...` also reaches a combiner that was given by name."""
        return super().set_params(**with_combiner_object(self, params, _DEFAULT_COMBINER))

    def transform(self, X: Table) -> np.ndarray:
        """Each view's predictions: values, the second class's probability, or every class's."""
        return self._expert_columns(X)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """The names of the columns of `transform`."""
        return self._expert_column_names(input_features)

    @property
    def n_fallbacks_(self) -> int:
        """The clusters in which a global fit stands in for your own local model."""
        return cast(LocalModels, self._ensemble.experts).n_fallbacks

    @property
    def views_(self) -> list[Bunch]:
        """Each view's `divergence`, the input `columns` that it clusters, and its `centers`."""
        views = cast(LocalModels, self._ensemble.experts).clustering.views
        sources = cast(Encoder, self._fitted.encoder).sources[:, 0]
        return [
            Bunch(
                divergence=view.divergence,
                columns=sources[view.columns],
                centers=view.centers.copy(),
            )
            for view in views
        ]


@estimator("KFCRegressor")
class KFCRegressor(BaseKFC, TableRegressor):
    __doc__ = f"""Clusterwise regression over many clusterings.
    {_SHARED_DOC}
    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from consensio import KFCRegressor
    >>> X, y = make_friedman1(1000, random_state=0)
    >>> model = KFCRegressor(random_state=0).fit(X[:800], y[:800])
    >>> model.score(X[800:], y[800:]) > 0.95
    True
    """


@estimator("KFCClassifier")
class KFCClassifier(BaseKFC, TableClassifier):
    __doc__ = f"""Clusterwise classification over many clusterings.
    {_SHARED_DOC}
    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from consensio import KFCClassifier
    >>> X, y = make_moons(600, noise=0.15, random_state=0)
    >>> model = KFCClassifier(random_state=0).fit(X[:400], y[:400])
    >>> model.score(X[400:], y[400:]) > 0.95
    True
    """

    class_weight: ClassWeight = None
