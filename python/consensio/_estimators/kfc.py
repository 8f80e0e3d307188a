"""The estimators of KFC, KFCBoost and KFCKernel."""

from collections.abc import Sequence
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Bunch
from sklearn.utils.metaestimators import available_if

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
from consensio._estimators.targets import as_figures, as_list, for_each_target
from consensio._estimators.tasks import TableClassifier, TableRegressor
from consensio._explain.shapley import as_scores
from consensio._learn.kfc_boost import KFCBoostLearner
from consensio._learn.kfc_kernel import KFCKernelLearner
from consensio._learn.learner import Learner
from consensio._model.encoder import Encoder
from consensio._model.kfc_boost import Rounds
from consensio.cluster.divergence import DIVERGENCES
from consensio.kfc.learner import KFCLearner
from consensio.kfc.models import LocalModels

_KFC_DOC = f"""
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
        the encoded columns; where a cluster is too small or has one class, a global fit replaces
        it.
    include_global : bool, default=True
        Whether the unclustered model is expert 0.
    combiner : str or combiner, default="anchored"
        `AnchoredStack` gives some views no weight, and those are dropped.
    domain : "rank", transformer or None, default="rank"
        What is clustered: 0.05 + 0.9 times the midranks, the transformer's output, or the inputs.
    softness : float, default=0.0
        Above 0, a row is shared among its nearest clusters by a softmax, whose temperature is this
        share of the mean margin between the nearest two centres. Try 0.2.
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
_BOOST_DOC = f"""
    Each round clusters one to four drawn columns, and fits a small ridge model in every cluster to
    what the earlier rounds got wrong. One model is boosted for each fold, on shared clusterings;
    the out-of-fold loss stops them, and their mean is kept. Raw data frames are welcome.

    Parameters
    ----------
    learning_rate : float, optional
        The share of each local model that is added at first. Later steps grow, to twice this by
        round 700 and at most to 0.5. By default it is 0.08 up to 3,000 rows, and more beyond.
    max_iter : int, default=2000
        The maximum number of rounds.
    n_iter_no_change : int, default=70
        Stop once the out-of-fold loss has not fallen for this many rounds.
    max_clusters : int, default=256
        Early rounds have 2 to 16 clusters, and later ones more, up to this.
    divergences : sequence of str, default=all four
        The rounds take these in turn.
    regularization : float, default=2.0
        The ridge penalty of a local model, on standardised inputs.
    clip : bool, default=True
        Whether to winsorise the inputs, and keep a regression inside the training targets' range.
        Without it trends are extrapolated beyond the training data, spurious ones included.
    cv : int or splitter, default=8
        The folds. A number keeps groups whole and classes balanced. Splits that use the rows
        unevenly, as `TimeSeriesSplit` does, only choose the number of rounds for one model that is
        fitted on all the rows.
    verbose : bool, default=False
        Whether to show a progress bar.
    time_limit : float, optional
        Seconds of wall time for `fit`, which keeps the best rounds so far. Results can then vary.
    {TABLE_DOC}
    {{}}
"""
LOSS_DOC = """loss : str, default="squared_error"
        Or "absolute_error", "huber", "quantile", "poisson", "gamma" or "tweedie". Built-in experts
        use their ensemble's loss, unless they are given another.
    quantile : float, default=0.5
        The level of `loss="quantile"`.
    power : float, default=1.5
        The variance power of `loss="tweedie"`, from 1 (Poisson) to 2 (gamma)."""
_KERNEL_DOC = f"""
    It learns how to warp, scale and mix the columns, clusters the rows in that space, and solves an
    exact Gaussian process in each cluster. It is at its best on smooth signals, and has nothing to
    tune. Time and memory are linear in the rows. Raw data frames are welcome.

    Parameters
    ----------
    {TABLE_DOC}
    verbose : bool, default=False
        Whether to show a progress bar.
    {CLASSIFIER_DOC}
"""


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
        """The number of clusters in which a global fit replaces your own local model."""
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
    {_KFC_DOC}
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
    {_KFC_DOC}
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


@estimator()
class BaseKFCBoost(TableModel):
    learning_rate: float | None = None
    max_iter: int = 2000
    n_iter_no_change: int = 70
    max_clusters: int = 256
    divergences: Sequence[str] = DIVERGENCES
    regularization: float = 2.0
    clip: bool = True
    cv: object = KFCBoostLearner.n_folds
    verbose: bool = False
    time_limit: float | None = None

    def _learner(self) -> KFCBoostLearner:
        return KFCBoostLearner.of(self)

    @property
    def _rounds(self) -> Rounds:
        return cast(Rounds, self._fitted.predictor)

    @property
    @for_each_target(as_figures)
    def n_iter_(self) -> int:
        """The number of rounds kept, summed over the repeated fits of an ensemble's `effort`."""
        return len(self._rounds.stages.sizes)

    @property
    @for_each_target(as_list)
    def loss_curve_(self) -> np.ndarray:
        """The fold models' loss at the start and after each round, with squared error as RMSE.

        Under an ensemble's `effort`, the curve is that of the first fit.
        """
        return self._rounds.loss_curve


@estimator("KFCBoostRegressor")
class KFCBoostRegressor(BaseKFCBoost, TableRegressor):
    __doc__ = f"""Gradient boosting whose steps are clusterwise linear models, for regression.
    {_BOOST_DOC.format(LOSS_DOC)}
    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from consensio import KFCBoostRegressor
    >>> X, y = make_friedman1(1000, random_state=0)
    >>> model = KFCBoostRegressor(random_state=0).fit(X[:800], y[:800])
    >>> model.score(X[800:], y[800:]) > 0.95
    True
    """

    loss: str = "squared_error"
    quantile: float = 0.5
    power: float = 1.5

    _takes_several_targets = True


@estimator("KFCBoostClassifier")
class KFCBoostClassifier(BaseKFCBoost, TableClassifier):
    __doc__ = f"""Gradient boosting whose steps are clusterwise linear models, for classes.
    {_BOOST_DOC.format(CLASSIFIER_DOC)}
    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from consensio import KFCBoostClassifier
    >>> X, y = make_moons(600, noise=0.15, random_state=0)
    >>> model = KFCBoostClassifier(random_state=0).fit(X[:400], y[:400])
    >>> model.score(X[400:], y[400:]) > 0.95
    True
    """

    class_weight: ClassWeight = None

    _takes_several_targets = True

    @available_if(lambda shell: not hasattr(shell, "estimators_"))
    def decision_function(self, X: Table) -> np.ndarray:
        """The second class's log-odds, or with more classes, scores of shape (rows, classes)."""
        table = self._fitted.read(X)
        scores = table.in_batches(self._rounds.scores)
        # Rows of a special case, or averaged over scenarios, get scores from their probabilities,
        # since those are not one sum of rounds.
        special = [np.flatnonzero(case.find(table)[0]) for case in self._fitted.cases]
        special += [] if table.scenarios is None else [table.scenarios.rows]
        if len(rows := np.unique(np.concatenate([np.arange(0), *special]))):
            scores[rows] = as_scores(self._fitted.predict(table.take(rows)))
        return scores[:, 0] if scores.shape[1] == 1 else scores


@estimator()
class _KFCKernel(TableModel):
    verbose: bool = False

    def _learner(self) -> Learner:
        return KFCKernelLearner.of(self)


@estimator("KFCKernelRegressor")
class KFCKernelRegressor(_KFCKernel, TableRegressor):
    __doc__ = f"""Clusterwise Gaussian process regression in a learned metric.
    {_KERNEL_DOC}
    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> X, y = make_friedman1(600, noise=0.5, random_state=0)
    >>> model = KFCKernelRegressor(random_state=0).fit(X[:400], y[:400])
    >>> model.score(X[400:], y[400:]) > 0.97
    True
    """


@estimator("KFCKernelClassifier")
class KFCKernelClassifier(_KFCKernel, TableClassifier):
    __doc__ = f"""Clusterwise Gaussian processes on class indicators, calibrated out of fold.
    {_KERNEL_DOC}
    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> X, y = make_moons(600, noise=0.15, random_state=0)
    >>> model = KFCKernelClassifier(random_state=0).fit(X[:400], y[:400])
    >>> model.score(X[400:], y[400:]) > 0.97
    True
    """

    class_weight: ClassWeight = None
