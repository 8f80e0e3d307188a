"""Combine models by where they agree."""

from consensio import combiners
from consensio._consensio_native import __version__
from consensio.cluster import BregmanKMeans, Divergence, DomainScaler, pairwise_divergences

__all__ = [
    "BregmanKMeans",
    "Divergence",
    "DomainScaler",
    "__version__",
    "combiners",
    "pairwise_divergences",
]
