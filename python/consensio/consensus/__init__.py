"""Ensembles of any scikit-learn estimators."""

from consensio.consensus._default import default_experts
from consensio.consensus._estimators import ConsensusClassifier, ConsensusRegressor
from consensio.consensus._pool import PoolClassifier, PoolRegressor

__all__ = ["ConsensusClassifier", "ConsensusRegressor", "default_experts"]
