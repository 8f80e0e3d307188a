"""The same kernels, on rows spread over a Dask cluster. Needs the extra `dask`."""

from consensio._core import needs_extra

with needs_extra("dask"):
    from consensio.dask._boost import KFCBoostClassifier, KFCBoostRegressor
    from consensio.dask._cobra import Cobra
    from consensio.dask._factorization import FactorPool, WeightedALS
    from consensio.dask._kfc import KFCRegressor
    from consensio.dask._kmeans import BregmanKMeans
    from consensio.dask._lazy import predict, predict_proba, transform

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
