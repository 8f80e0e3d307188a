"""The default pool of experts."""

from sklearn.base import BaseEstimator

from consensio import experts, kfc
from consensio._core import check_choice
from consensio.combiners import CLASSIFICATION, REGRESSION

_POOL = {
    "linear": (experts.LinearRegressor, experts.LinearClassifier),
    "neighbors": (experts.NeighborsRegressor, experts.NeighborsClassifier),
    "forest": (experts.ForestRegressor, experts.ForestClassifier),
    "boosting": (experts.BoostingRegressor, experts.BoostingClassifier),
    "kernel": (kfc.KFCKernelRegressor, kfc.KFCKernelClassifier),
    "kfc_boost": (kfc.KFCBoostRegressor, kfc.KFCBoostClassifier),
}


def default_experts(task: str) -> list[tuple[str, BaseEstimator]]:
    """The experts of a default `ConsensusRegressor` or `ConsensusClassifier`.

    Parameters
    ----------
    task : {"regression", "classification"}

    Returns
    -------
    list of (str, estimator)
        New, unfitted estimators of raw tables.

    Examples
    --------
    >>> from sklearn.linear_model import Lasso
    >>> from consensio import ConsensusRegressor, default_experts
    >>> model = ConsensusRegressor([*default_experts("regression"), ("lasso", Lasso())])
    >>> [name for name, _ in model.estimators]
    ['linear', 'neighbors', 'forest', 'boosting', 'kernel', 'kfc_boost', 'lasso']
    """
    check_choice("task", task, (REGRESSION, CLASSIFICATION))
    return [(name, kinds[task == CLASSIFICATION]()) for name, kinds in _POOL.items()]
