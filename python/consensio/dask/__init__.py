"""Estimators for rows spread over a Dask cluster. Needs the extra `dask`."""

from consensio._core.checks import needs_extra

with needs_extra("dask"):
    from consensio.dask.cobra import Cobra
    from consensio.dask.factorization import FactorPool, WeightedALS
    from consensio.dask.kmeans import BregmanKMeans
    from consensio.dask.lazy import predict, predict_proba, transform
    from consensio.dask.table_models import KFCBoostClassifier, KFCBoostRegressor, KFCRegressor

__all__ = [
    "BregmanKMeans",
    "Cobra",
    "FactorPool",
    "KFCBoostClassifier",
    "KFCBoostRegressor",
    "KFCRegressor",
    "WeightedALS",
    "predict",
    "predict_proba",
    "transform",
]
