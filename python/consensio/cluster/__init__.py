"""Bregman divergences, and k-means and mixtures under them."""

from consensio.cluster._divergence import Divergence, full_name, native_divergence
from consensio.cluster._domain import DomainScaler
from consensio.cluster._fitting import fit_kmeans
from consensio.cluster._kmeans import BregmanKMeans
from consensio.cluster._mixture import BregmanMixture
from consensio.cluster._pairwise import pairwise_divergences
from consensio.cluster._points import FarRow, Points, Solution, Survey, read_points

__all__ = ["BregmanKMeans", "BregmanMixture", "Divergence", "DomainScaler", "pairwise_divergences"]
