"""Clusterwise models: many clusterings side by side (KFC), or one after another (KFCBoost)."""

from consensio.kfc._boost import KFCBoostBase, KFCBoostClassifier, KFCBoostRegressor
from consensio.kfc._boosting import RemoteRows
from consensio.kfc._built_in import LinearModels
from consensio.kfc._kernel import KFCKernelClassifier, KFCKernelRegressor
from consensio.kfc._kfc import KFCClassifier, KFCRegressor
from consensio.kfc._linear import Moments, Total, add_moments, total_over
from consensio.kfc._own_models import OwnFit, OwnModels
from consensio.kfc._rounds import Rounds as Rounds
from consensio.kfc._rounds import Stages as Stages
from consensio.kfc._rounds import feature_table
from consensio.kfc._views import Clustering, View

__all__ = [
    "KFCBoostClassifier",
    "KFCBoostRegressor",
    "KFCClassifier",
    "KFCKernelClassifier",
    "KFCKernelRegressor",
    "KFCRegressor",
]
