"""Ensembles of any scikit-learn estimators."""

from consensio.consensus._default import default_experts
from consensio.consensus._estimators import ConsensusClassifier, ConsensusRegressor

__all__ = ["ConsensusClassifier", "ConsensusRegressor", "default_experts"]
