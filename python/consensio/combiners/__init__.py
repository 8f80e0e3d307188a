"""Estimators that turn several experts' predictions into one."""

from consensio.combiners._anchored import AnchoredStack
from consensio.combiners._ewa import Ewa
from consensio.combiners._factor import CFEnsemble, FactorPool, LearnedConfidence, pool_report
from consensio.combiners._fixed import Mean, Vote
from consensio.combiners._kernel import Cobra, LocalStack, MixCobra
from consensio.combiners._linear import LogPool, WeightedMean
from consensio.combiners._predictions import as_probabilities
from consensio.combiners._stacking import Stacking

__all__ = [
    "AnchoredStack",
    "CFEnsemble",
    "Cobra",
    "Ewa",
    "FactorPool",
    "LearnedConfidence",
    "LocalStack",
    "LogPool",
    "Mean",
    "MixCobra",
    "Stacking",
    "Vote",
    "WeightedMean",
    "as_probabilities",
    "pool_report",
]
