"""The whole of a fitted table model."""

from collections.abc import Callable, Hashable
from dataclasses import field

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import gen_batches

from consensio._core.estimator import part
from consensio._core.inputs import Table
from consensio._model.encoder import Encoder
from consensio._model.examples import Examples
from consensio._model.predictor import Predictor, TreeSum
from consensio._model.quantiles import Predicted, Quantiles
from consensio._model.table import Header, PreparedTable

_QUANTILE_ROWS = 20_000


@part("summary")
class Summary:
    """How an ensemble did on the rows that its combiner learned from."""

    #: Their positions in the X given to `fit`.
    rows: np.ndarray
    loss: float
    #: Each expert's out-of-fold loss, and last that of their plain mean.
    expert_losses: np.ndarray
    #: The fitted combiner as users see it, which takes every expert's predictions.
    combiner: BaseEstimator
    #: Each expert's time to fit. A model file leaves it out, so that one seed gives one file.
    seconds: np.ndarray | None = field(default=None, compare=False)


@part("model")
class Model(Predictor):
    """raw table → `encoder` → `predictor` → values or probabilities → `intervals`."""

    #: None if only users' experts read X.
    encoder: Encoder | None
    #: None unless some part is given X as it came.
    header: Header | None
    predictor: Predictor
    #: None for regression.
    classes: np.ndarray | None
    #: None for classes, or if no row was held out.
    intervals: Quantiles | None
    #: None unless `predictor` is an ensemble.
    summary: Summary | None
    #: None if no training rows were kept.
    examples: Examples | None = None

    def read(self, X: Table) -> PreparedTable:
        return PreparedTable.read(X, self.header, self.encoder)

    def predict(self, table: PreparedTable) -> np.ndarray:
        return self._in_batches(self.predictor.predict, table)

    def predict_labels(self, table: PreparedTable) -> np.ndarray:
        def labels(batch: PreparedTable) -> np.ndarray:
            assert self.classes is not None
            if (chosen := self.predictor.predict_labels(batch)) is not None:
                return chosen
            return self.classes[self.predictor.predict(batch).argmax(axis=1)]

        return self._in_batches(labels, table)

    def predict_quantiles(self, table: PreparedTable, levels: np.ndarray) -> np.ndarray:
        """Of shape (rows, levels)."""

        def quantiles(batch: PreparedTable) -> np.ndarray:
            assert self.intervals is not None
            rows = Predicted(*self.predictor.predict_with_experts(batch), batch.values)
            parts = gen_batches(len(batch), _QUANTILE_ROWS)
            return np.concatenate([self.intervals.at(levels, rows.take(some)) for some in parts])

        return self._in_batches(quantiles, table)

    def _in_batches(
        self, answer: Callable[[PreparedTable], np.ndarray], table: PreparedTable
    ) -> np.ndarray:
        # Users' experts need X whole, and the built-in ones beside them make their own batches.
        return answer(table) if self.reads_raw_rows else table.in_batches(answer)

    @property
    def reads_raw_rows(self) -> bool:
        return self.predictor.reads_raw_rows

    def tree_sums(self) -> list[TreeSum]:
        return self.predictor.tree_sums()

    @property
    def labels(self) -> list[Hashable] | None:
        """Those of the training columns; None for an array."""
        return None if (columns := self.header or self.encoder) is None else columns.labels

    @property
    def n_columns(self) -> int | None:
        """None if X had only one axis."""
        if self.encoder is not None:
            return len(self.encoder.names)
        return None if self.header is None else self.header.n_columns


@part("own_table")
class OwnTable(Predictor):
    """A built-in expert that reads X itself, and not the table that its ensemble has prepared."""

    model: Model

    def predict(self, table: PreparedTable) -> np.ndarray:
        return self.model.predict(self.model.read(table.X))

    @property
    def reads_raw_rows(self) -> bool:
        return True
