"""Combine models by where they agree."""

from consensio import combiners, io
from consensio._consensio_native import __version__
from consensio._table import TableWarning
from consensio.cluster import (
    BregmanKMeans,
    BregmanMixture,
    Divergence,
    DomainScaler,
    pairwise_divergences,
)
from consensio.consensus import ConsensusClassifier, ConsensusRegressor, default_experts
from consensio.distillation import DistilledClassifier
from consensio.factorization import WeightedALS
from consensio.io import load, save
from consensio.kfc import (
    KFCBoostClassifier,
    KFCBoostRegressor,
    KFCClassifier,
    KFCKernelClassifier,
    KFCKernelRegressor,
    KFCRegressor,
)

__all__ = [
    "BregmanKMeans",
    "BregmanMixture",
    "ConsensusClassifier",
    "ConsensusRegressor",
    "DistilledClassifier",
    "Divergence",
    "DomainScaler",
    "KFCBoostClassifier",
    "KFCBoostRegressor",
    "KFCClassifier",
    "KFCKernelClassifier",
    "KFCKernelRegressor",
    "KFCRegressor",
    "TableWarning",
    "WeightedALS",
    "__version__",
    "combiners",
    "default_experts",
    "io",
    "load",
    "pairwise_divergences",
    "save",
]
