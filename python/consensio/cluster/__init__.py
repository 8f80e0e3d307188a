"""Bregman divergences, and k-means and mixtures under them."""

from consensio.cluster.divergence import Divergence, DomainScaler
from consensio.cluster.kmeans import BregmanKMeans
from consensio.cluster.mixture import BregmanMixture
from consensio.cluster.points import pairwise_divergences

__all__ = ["BregmanKMeans", "BregmanMixture", "Divergence", "DomainScaler", "pairwise_divergences"]
