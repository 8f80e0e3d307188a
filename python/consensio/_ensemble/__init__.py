"""What the table models share: training rows, the expert protocol, and the ensemble."""

from consensio._ensemble._adapter import blamed_on, classes_for, fit_expert, predict_expert
from consensio._ensemble._base import Ensemble
from consensio._ensemble._combining import combine_by_part
from consensio._ensemble._experts import FittedExpert, HeldOut, fit_experts, shares_table
from consensio._ensemble._model import MOST_CLASSES, TableClassifier, TableModel, TableRegressor
from consensio._ensemble._monotonic import (
    Constraints,
    check_combiner,
    column_labels,
    constrained,
    input_signs,
)
from consensio._ensemble._reading import group_copies, prepare
from consensio._ensemble._summary import Summary
from consensio._ensemble._tasks import EnsembleClassifier, EnsembleRegressor
from consensio._ensemble._training import ClassWeight, Training
