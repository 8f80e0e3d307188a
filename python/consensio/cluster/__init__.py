"""Bregman divergences, and k-means under them."""

from consensio.cluster._divergence import Divergence
from consensio.cluster._domain import DomainScaler
from consensio.cluster._kmeans import BregmanKMeans
from consensio.cluster._pairwise import pairwise_divergences

__all__ = ["BregmanKMeans", "Divergence", "DomainScaler", "pairwise_divergences"]
