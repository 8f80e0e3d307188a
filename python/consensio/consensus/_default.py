"""The default pool of experts."""

from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from consensio._core import check_choice
from consensio._table import TableEncoder
from consensio.combiners import CLASSIFICATION, REGRESSION
from consensio.consensus._pool import PoolClassifier, PoolRegressor
from consensio.consensus._recipes import RECIPES
from consensio.kfc import KFCBoostClassifier, KFCBoostRegressor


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
    expert, boost = (
        (PoolClassifier, KFCBoostClassifier)
        if task == CLASSIFICATION
        else (PoolRegressor, KFCBoostRegressor)
    )
    pool = [(n, Pipeline([("table", TableEncoder()), ("model", expert(n))])) for n in RECIPES]
    return [*pool, ("kfc_boost", boost())]
