"""The experts of the default pool that are not KFC models."""

from typing import cast

from consensio._core.estimator import estimator
from consensio._estimators.base import TABLE_DOC, TableModel
from consensio._estimators.tasks import TableClassifier, TableRegressor
from consensio._learn.boosting import BoostingLearner
from consensio._learn.forest import ForestLearner
from consensio._learn.learner import Constraints, Learner
from consensio._learn.linear import LinearLearner
from consensio._learn.neighbors import NeighborsLearner
from consensio._model.experts import BoostedTrees, Linear

_MONOTONIC_DOC = f"""monotonic_cst : dict or array-like, optional
        1 for a column in which predictions never fall, and -1 for one in which they never rise.
    {TABLE_DOC}"""
_LINEAR_DOC = f"""
    It minimises Σ weight · loss + alpha / 2 · h · ‖slopes‖² on standardised features, where h is
    the loss's mean curvature. One model is fitted for each fold, and their mean is kept. With more
    than 400 features, each fold keeps the 400 most correlated with the target.

    Parameters
    ----------
    alpha : float, optional
        By default the folds choose it, by least squares.
    {_MONOTONIC_DOC}
"""

_NEIGHBORS_DOC = f"""
    The distance between two rows is the Manhattan distance between the ranks of their most relevant
    features. The bandwidth is chosen by leaving rows or groups out. At most 8,000 rows are kept.

    Parameters
    ----------
    max_features : int, default=12
    {TABLE_DOC}
"""

_FOREST_DOC = f"""
    Each tree leaves out a random quarter of the rows or groups, which gives the out-of-bag
    predictions. Beyond 100,000 rows, the forest learns from a sample.

    Parameters
    ----------
    n_estimators : int, optional
        By default 64, and 32 beyond 10,000 rows.
    min_samples_leaf : int, optional
        By default it grows with the rows, which bounds the size of the model.
    max_features : float, optional
        The share of the features that each split chooses from. By default it is half of them, up
        to 32, and for classes the square root of their number.
    {_MONOTONIC_DOC}
"""

_BOOSTING_DOC = f"""
    One model is boosted for each fold. The out-of-fold loss stops them, and their mean is kept.

    Parameters
    ----------
    learning_rate : float, optional
        The share of each tree that is added. By default it is 0.08, and more for many rows or
        classes. A short time limit raises it.
    max_iter : int, default=600
        The maximum number of rounds. With several classes a round adds a tree for each class, up to
        3,000 trees a fold.
    n_iter_no_change : int, default=30
        Stop once the out-of-fold loss has not fallen for this many rounds.
    max_leaf_nodes : int, optional
        The maximum number of leaves. The first trees have a fifth as many. By default it is half
        the square root of the number of rows, up to 255.
    min_samples_leaf : int, default=4
    max_features : float, default=0.4
        The share of the features that each split chooses from.
    l2_regularization : float, default=1.0
    {_MONOTONIC_DOC}
"""


@estimator()
class _Linear(TableModel):
    alpha: float | None = None
    monotonic_cst: Constraints = None

    def _learner(self) -> Learner:
        return LinearLearner.of(self)

    @property
    def alpha_(self) -> float:
        """The penalty that was used."""
        return cast(Linear, self._fitted.predictor).alpha


@estimator("experts.LinearRegressor")
class LinearRegressor(_Linear, TableRegressor):
    __doc__ = f"""A linear model, which extrapolates by at most half the training range.
    {_LINEAR_DOC}"""


@estimator("experts.LinearClassifier")
class LinearClassifier(_Linear, TableClassifier):
    __doc__ = f"Logistic regression.\n{_LINEAR_DOC}"


@estimator()
class _Neighbors(TableModel):
    max_features: int = 12

    def _learner(self) -> Learner:
        return NeighborsLearner.of(self)


@estimator("experts.NeighborsRegressor")
class NeighborsRegressor(_Neighbors, TableRegressor):
    __doc__ = f"The weighted mean target of the nearest rows.\n{_NEIGHBORS_DOC}"


@estimator("experts.NeighborsClassifier")
class NeighborsClassifier(_Neighbors, TableClassifier):
    __doc__ = f"The weighted shares of the classes among the nearest rows.\n{_NEIGHBORS_DOC}"


@estimator()
class _Forest(TableModel):
    n_estimators: int | None = None
    min_samples_leaf: int | None = None
    max_features: float | None = None
    monotonic_cst: Constraints = None

    def _learner(self) -> Learner:
        return ForestLearner.of(self)


@estimator("experts.ForestRegressor")
class ForestRegressor(_Forest, TableRegressor):
    __doc__ = f"Extremely randomised trees for regression.\n{_FOREST_DOC}"


@estimator("experts.ForestClassifier")
class ForestClassifier(_Forest, TableClassifier):
    __doc__ = f"Extremely randomised trees for classes.\n{_FOREST_DOC}"


@estimator()
class _Boosting(TableModel):
    learning_rate: float | None = None
    max_iter: int = 600
    n_iter_no_change: int = 30
    max_leaf_nodes: int | None = None
    min_samples_leaf: int = 4
    max_features: float = 0.4
    l2_regularization: float = 1.0
    monotonic_cst: Constraints = None

    def _learner(self) -> Learner:
        return BoostingLearner.of(self)

    @property
    def n_iter_(self) -> int:
        """The rounds kept."""
        return cast(BoostedTrees, self._fitted.predictor).n_rounds


@estimator("experts.BoostingRegressor")
class BoostingRegressor(_Boosting, TableRegressor):
    __doc__ = f"Gradient-boosted trees for regression.\n{_BOOSTING_DOC}"


@estimator("experts.BoostingClassifier")
class BoostingClassifier(_Boosting, TableClassifier):
    __doc__ = f"Gradient-boosted trees for classes.\n{_BOOSTING_DOC}"
