"""How each expert did on rows that it had not seen."""

from typing import Any

import numpy as np
from scipy import linalg
from sklearn.utils import Bunch

from consensio._ensemble._training import Training


def held_out_losses(predictions: np.ndarray, held_out: Training) -> np.ndarray:
    """RMSE or log loss of each expert where it answered, and last of their plain mean."""
    classify = held_out.classes is not None
    answers = predictions[np.arange(len(predictions)), :, held_out.y] if classify else predictions
    weights = np.ones(len(answers)) if held_out.weights is None else held_out.weights
    mean = np.ma.masked_invalid(answers).mean(axis=1).filled(np.nan)
    losses = np.full(answers.shape[1] + 1, np.nan)
    for expert, column in enumerate([*answers.T, mean]):
        rows = ~np.isnan(column) & (weights > 0)
        if rows.any():
            shares = weights[rows] / weights[rows].sum()
            if classify:
                losses[expert] = -(shares * np.log(np.maximum(column[rows], 1e-15))).sum()
            else:
                # SciPy's norm neither overflows nor underflows.
                losses[expert] = linalg.norm(np.sqrt(shares) * (column[rows] - held_out.y[rows]))
    return losses


def summary_table(names: list[str], losses: np.ndarray, combiner: Any) -> Bunch:
    weights = np.full(len(losses), np.nan)
    if np.shape(getattr(combiner, "weights_", ())) == (len(names),):
        weights[:-1] = combiner.weights_
    return Bunch(expert=[*names, "plain mean"], loss=losses.copy(), weight=weights)
