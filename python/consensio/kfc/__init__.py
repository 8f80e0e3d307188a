"""Clusterwise models: many clusterings side by side (KFC), or one after another (KFCBoost)."""

from consensio.kfc._boost import KFCBoostClassifier, KFCBoostRegressor

__all__ = ["KFCBoostClassifier", "KFCBoostRegressor"]
