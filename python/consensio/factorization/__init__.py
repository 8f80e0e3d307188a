"""Low-rank models of tables with gaps and with a confidence for each cell."""

from consensio.factorization._weighted_als import WeightedALS

__all__ = ["WeightedALS"]
