"""What every fitted expert provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from consensio._model.table import PreparedTable
from consensio._model.trees import Trees


class Breakdown(NamedTuple):
    """A clusterwise model's own decomposition of its scores into contributions."""

    #: (rows, views or rounds).
    clusters: np.ndarray
    #: (outputs,).
    baseline: np.ndarray
    #: (encoded columns, rows, outputs).
    contributions: np.ndarray


@dataclass(frozen=True)
class TreeSum:
    """A sum of trees within a model, whose Shapley values are known exactly."""

    trees: Trees
    inputs: Callable[[PreparedTable], np.ndarray]
    #: This maps the sum to values or probabilities.
    output: Callable[[np.ndarray], np.ndarray]
    #: The weight of these trees in the model's score. They serve as a control variate for sampled
    #: Shapley values, so an inexact weight adds variance but no bias.
    weight: float = 1.0


class Predictor(ABC):
    @abstractmethod
    def predict(self, table: PreparedTable) -> np.ndarray:
        """Values of shape (rows,), or probabilities of shape (rows, classes)."""

    def predict_with_experts(self, table: PreparedTable) -> tuple[np.ndarray, np.ndarray | None]:
        """The prediction, and the experts' predictions if any, whose spread shows uncertainty."""
        return self.predict(table), None

    @property
    def chooses_labels(self) -> bool:
        """Whether it has `predict_labels`, which need not give the likeliest class."""
        return False

    def predict_labels(self, table: PreparedTable) -> np.ndarray:
        raise NotImplementedError

    @property
    def reads_raw_rows(self) -> bool:
        """Whether a prediction needs X as it came, and not only its encoded columns."""
        return False

    def break_down(self, table: PreparedTable) -> Breakdown | None:
        """The model's own decomposition, or None if explaining it needs Shapley values."""
        return None

    def tree_sums(self) -> list[TreeSum]:
        return []


class EncodedPredictor(Predictor):
    """A single model of the encoded columns."""

    @abstractmethod
    def predict_encoded(self, table: PreparedTable) -> np.ndarray:
        """As `predict`, from `table.values` or from the ranks and features that experts share."""

    def predict(self, table: PreparedTable) -> np.ndarray:
        return table.average(self.predict_encoded)
