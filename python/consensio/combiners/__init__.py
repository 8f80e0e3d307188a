"""Estimators that turn several experts' predictions into one."""

from consensio._core import TooFewRowsError
from consensio.combiners._anchored import AnchoredStack
from consensio.combiners._base import CLASSIFICATION, REGRESSION, Combiner, Sample
from consensio.combiners._blend import Blend
from consensio.combiners._ewa import Ewa
from consensio.combiners._factor import CFEnsemble, FactorPool, LearnedConfidence, pool_report
from consensio.combiners._factor._base import (
    FactorCombiner,
    Unlabeled,
    layer_basis,
    naming_unlabeled,
    weighted_labels,
)
from consensio.combiners._factor._confidence import apply_strategy, fit_strategy, with_labels
from consensio.combiners._factor._factor_pool import (
    SMOOTHING,
    LabeledCells,
    score_cells,
    unsmoothed,
)
from consensio.combiners._factor._folds import label_folds
from consensio.combiners._fixed import Mean, Vote
from consensio.combiners._kernel import (
    Cobra,
    LinearStack,
    LocalStack,
    LogStack,
    MixCobra,
    StackBase,
)
from consensio.combiners._kernel._base import FEWEST_PILOT_ROWS, KernelCombiner
from consensio.combiners._kernel._trials import is_splitter, read_folds
from consensio.combiners._linear import LogPool, WeightedMean
from consensio.combiners._loss_stack import LossStack as LossStack
from consensio.combiners._names import BY_NAME, named_combiner
from consensio.combiners._predictions import as_probabilities, read_array, with_class_axis
from consensio.combiners._stacking import Stacking

__all__ = [
    "AnchoredStack",
    "Blend",
    "CFEnsemble",
    "Cobra",
    "Ewa",
    "FactorPool",
    "LearnedConfidence",
    "LocalStack",
    "LogPool",
    "Mean",
    "MixCobra",
    "Stacking",
    "TooFewRowsError",
    "Vote",
    "WeightedMean",
    "as_probabilities",
    "pool_report",
]
