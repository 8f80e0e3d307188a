"""Estimators that turn several experts' predictions into one."""

from consensio.combiners._fixed import Mean, Vote
from consensio.combiners._linear import LogPool, WeightedMean
from consensio.combiners._predictions import as_probabilities
from consensio.combiners._stacking import Stacking

__all__ = ["LogPool", "Mean", "Stacking", "Vote", "WeightedMean", "as_probabilities"]
