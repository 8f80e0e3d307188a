"""KFCBoost: gradient boosting whose steps are clusterwise linear models."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from consensio._core.estimator import estimator
from consensio._core.inputs import Table
from consensio._data.dataset import ClassWeight
from consensio._estimators.base import CLASSIFIER_DOC, TABLE_DOC, TableModel
from consensio._estimators.targets import as_figures, as_list, by_row, for_each_target
from consensio._estimators.tasks import TableClassifier, TableRegressor
from consensio._explain.shapley import as_scores
from consensio._learn.kfc_boost import KFCBoostLearner
from consensio._model.kfc_boost import Rounds
from consensio.cluster.divergence import DIVERGENCES

_SHARED_DOC = f"""
    Each round clusters one to four drawn columns, and fits a small ridge model in every cluster to
    what the earlier rounds got wrong. One model is boosted for each fold, on shared clusterings;
    the held-out loss stops them, and their mean is kept. Raw data frames are welcome.

    Parameters
    ----------
    learning_rate : float, optional
        The share of each local model that is added at first. Later steps grow, to twice this by
        round 700 and at most to 0.5. By default it is 0.08 up to 3,000 rows, and more beyond.
    max_iter : int, default=2000
        The most rounds.
    n_iter_no_change : int, default=70
        Stop once the held-out loss has not fallen for this many rounds.
    max_clusters : int, default=256
        Early rounds have 2 to 16 clusters, and later ones more, up to this.
    divergences : sequence of str, default=all four
        The rounds take these in turn.
    regularization : float, default=2.0
        The ridge penalty of a local model, on standardised inputs.
    clip : bool, default=True
        Whether to winsorise the inputs, and keep a regression inside the training targets' range.
        Without it trends go on beyond the training data, the false with the true.
    cv : int or splitter, default=8
        The folds. A number keeps groups whole and classes balanced. Splits that use the rows
        unevenly, as `TimeSeriesSplit` does, only choose the rounds of a model of all the rows.
    verbose : bool, default=False
        Whether to show a progress bar.
    time_limit : float, optional
        Seconds of wall time for `fit`, which keeps the best rounds so far. Results can then vary.
    {TABLE_DOC}
    {{}}
"""
LOSS_DOC = """loss : str, default="squared_error"
        Or "absolute_error", "huber", "quantile", "poisson", "gamma" or "tweedie". Built-in experts
        follow their ensemble's, unless they are given another.
    quantile : float, default=0.5
        The level of `loss="quantile"`.
    power : float, default=1.5
        That of `loss="tweedie"`, from 1 (Poisson) to 2 (gamma)."""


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
        """The rounds kept. Under an ensemble's `effort`, they are those of all its fits."""
        return len(self._rounds.stages.sizes)

    @property
    @for_each_target(as_list)
    def loss_curve_(self) -> np.ndarray:
        """The fold models' loss at the start and after each round, with squared error as RMSE.

        Under an ensemble's `effort`, it is that of the first fit.
        """
        return self._rounds.loss_curve


@estimator("KFCBoostRegressor")
class KFCBoostRegressor(BaseKFCBoost, TableRegressor):
    __doc__ = f"""Gradient boosting whose steps are clusterwise linear models, for regression.
    {_SHARED_DOC.format(LOSS_DOC)}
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
    {_SHARED_DOC.format(CLASSIFIER_DOC)}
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

    @for_each_target(by_row)
    def decision_function(self, X: Table) -> np.ndarray:
        """The second class's log-odds, or with more classes, scores of shape (rows, classes)."""
        table = self._fitted.read(X)
        scores = table.in_batches(self._rounds.scores)
        # These rows' probabilities are not those of one sum of rounds.
        special = [np.flatnonzero(case.find(table)[0]) for case in self._fitted.cases]
        special += [] if table.scenarios is None else [table.scenarios.rows]
        if len(rows := np.unique(np.concatenate([np.arange(0), *special]))):
            scores[rows] = as_scores(self._fitted.predict(table.take(rows)))
        return scores[:, 0] if scores.shape[1] == 1 else scores
