"""Clusterwise models: many clusterings side by side (KFC), or one after another (KFCBoost)."""

from consensio.kfc._boost import KFCBoostClassifier, KFCBoostRegressor
from consensio.kfc._kfc import KFCClassifier, KFCRegressor

__all__ = ["KFCBoostClassifier", "KFCBoostRegressor", "KFCClassifier", "KFCRegressor"]
