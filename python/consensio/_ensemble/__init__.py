"""Experts, their held-out predictions, and a combiner: what the table models share."""

from consensio._ensemble._base import Ensemble
from consensio._ensemble._panel import (
    HeldOut,
    blamed_on,
    classes_for,
    cross_fit,
    fit_expert,
    predict_expert,
    predict_panel,
)
from consensio._ensemble._tasks import EnsembleClassifier, EnsembleRegressor
from consensio._ensemble._training import Split, Training, take_rows
