"""Bregman divergences, and k-means under them."""

from consensio.cluster._divergence import Divergence, native_divergence
from consensio.cluster._domain import DomainScaler
from consensio.cluster._kmeans import BregmanKMeans
from consensio.cluster._pairwise import pairwise_divergences
from consensio.cluster._points import Points, Solution, Survey, read_points

__all__ = ["BregmanKMeans", "Divergence", "DomainScaler", "pairwise_divergences"]
