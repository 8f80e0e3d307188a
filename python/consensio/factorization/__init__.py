"""Low-rank models of tables with missing values and with a confidence for each entry."""

from consensio.factorization.weighted_als import WeightedALS

__all__ = ["WeightedALS"]
