"""Combiners that factorise the table of classifiers' probabilities."""

from consensio.combiners._factor._cf_ensemble import CFEnsemble
from consensio.combiners._factor._factor_pool import FactorPool
from consensio.combiners._factor._learned_confidence import LearnedConfidence
from consensio.combiners._factor._report import pool_report

__all__ = ["CFEnsemble", "FactorPool", "LearnedConfidence", "pool_report"]
