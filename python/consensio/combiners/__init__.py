"""Estimators that turn several experts' predictions into one."""

from consensio._core.folds import TooFewRowsError
from consensio.combiners.blend import Blend
from consensio.combiners.cf.cf_ensemble import CFEnsemble
from consensio.combiners.cf.factor_pool import FactorPool
from consensio.combiners.cf.learned_confidence import LearnedConfidence
from consensio.combiners.cf.report import pool_report
from consensio.combiners.cobra.estimators import Cobra, MixCobra
from consensio.combiners.linear import AnchoredStack, LogPool, WeightedMean
from consensio.combiners.local_stack import LocalStack
from consensio.combiners.predictions import as_probabilities
from consensio.combiners.simple import Ewa, Mean, Stacking, Vote

__all__ = [
    "AnchoredStack",
    "Blend",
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
    "TooFewRowsError",
    "Vote",
    "WeightedMean",
    "as_probabilities",
    "pool_report",
]
