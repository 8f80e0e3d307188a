"""The names of the top level, which the package imports when one is first asked for."""

import consensio.combiners as combiners
import consensio.io as io
from consensio._consensio_native import __version__
from consensio._core.estimator import _restore
from consensio._estimators.consensus import ConsensusClassifier, ConsensusRegressor, default_experts
from consensio._estimators.kfc import (
    KFCBoostClassifier,
    KFCBoostRegressor,
    KFCClassifier,
    KFCKernelClassifier,
    KFCKernelRegressor,
    KFCRegressor,
)
from consensio._onnx import to_onnx
from consensio._parsing.column import TableWarning
from consensio._report.page import report
from consensio.cluster import (
    BregmanKMeans,
    BregmanMixture,
    Divergence,
    DomainScaler,
    pairwise_divergences,
)
from consensio.distillation import DistilledClassifier
from consensio.factorization import WeightedALS
from consensio.io import load, save
