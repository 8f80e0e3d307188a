"""How each expert did on rows that it had not seen."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from sklearn.utils import Bunch

from consensio._ensemble._experts import HeldOut
from consensio._ensemble._training import Training
from consensio._loss import Tweedie


def loss_where_answered(predictions: np.ndarray, rows: Training) -> float:
    """The loss over the rows that have weight and a prediction, or NaN if there are none."""
    answered = ~np.isnan(predictions.reshape(len(predictions), -1)).any(axis=1)
    answered &= rows.unit_weights > 0
    if not answered.any():
        return np.nan
    return rows.loss.summary(rows.y[answered], predictions[answered], rows.unit_weights[answered])


@dataclass(frozen=True, eq=False)
class Summary:
    #: Each expert's, and last that of their plain mean.
    losses: np.ndarray
    #: Each expert's time to fit. A model file leaves it out, so that one seed gives one file.
    seconds: np.ndarray | None = field(default=None, compare=False)

    @classmethod
    def measure(cls, held_out: HeldOut, rows: Training) -> Self:
        experts = held_out.predictions
        if isinstance(rows.loss, Tweedie):
            least = rows.loss.least_prediction(rows.y, rows.unit_weights)
            experts = np.where(experts <= 0, least, experts)
        mean = np.ma.masked_invalid(experts).mean(axis=1).filled(np.nan)
        losses = [loss_where_answered(one, rows) for one in (*experts.swapaxes(0, 1), mean)]
        return cls(np.array(losses), held_out.seconds)

    def take(self, experts: np.ndarray) -> Self:
        seconds = None if self.seconds is None else self.seconds[experts]
        return type(self)(self.losses[[*experts, -1]], seconds)

    def table(self, names: list[str], combiner: object) -> Bunch:
        weights = getattr(combiner, "weights_", ())
        if np.shape(weights) != (len(names),):
            weights = np.full(len(names), np.nan)
        seconds = np.full(len(names), np.nan) if self.seconds is None else self.seconds
        return Bunch(
            expert=[*names, "plain mean"],
            loss=self.losses.copy(),
            weight=np.append(weights, np.nan),
            seconds=np.append(seconds, seconds.sum()),
        )
