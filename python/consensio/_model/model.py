"""The whole of a fitted table model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import field, replace
from functools import cached_property
from typing import ClassVar, TypeVar

import numpy as np
from sklearn.base import BaseEstimator

from consensio._core.estimator import part
from consensio._core.inputs import Table
from consensio._model.decisions import Costs, Diagnostics, SetBounds, Threshold
from consensio._model.drift import Profiles
from consensio._model.encoder import Encoder
from consensio._model.examples import Examples
from consensio._model.predictor import Predictor, TreeSum
from consensio._model.quantiles import Predicted, Quantiles, quantiles_in_batches
from consensio._model.table import Header, PreparedTable

_Case = TypeVar("_Case", bound="Case")


@part("summary")
class Summary:
    """How an ensemble did on the rows that its combiner learned from."""

    #: The positions of those rows in the X given to `fit`.
    rows: np.ndarray
    #: Each expert's out-of-fold loss, and last that of their plain mean.
    expert_losses: np.ndarray
    #: The fitted combiner as users see it, which takes every expert's predictions.
    combiner: BaseEstimator
    #: Each expert's time to fit. A model file leaves it out, so that one seed gives one file.
    seconds: np.ndarray | None = field(default=None, compare=False)


@part("case_loss")
class CaseLoss:
    """The loss to expect on one kind of row."""

    case: str
    loss: float
    standard_error: float
    #: The loss of the best constant prediction.
    baseline_loss: float


@part("held_out")
class HeldOut:
    """The whole model's out-of-fold predictions for training rows, and their loss."""

    #: The positions of those rows in the X given to `fit`.
    rows: np.ndarray
    #: None if an earlier format did not keep them.
    predictions: np.ndarray | None
    loss: float


@part("target_label")
class TargetLabel:
    """The name of `y` and the order of its classes, as a pandas Series, say, declares them."""

    name: Hashable | None
    #: The positions of the classes, lowest first. Of two, the last is the positive class.
    order: Sequence[int] | None

    @property
    def positive(self) -> int:
        return self.order[-1] if self.order else 1


class Case(ABC):
    """A kind of new row, such as a later date, that is predicted by a method of its own.

    In the methods, `rest` is the model without this case.
    """

    name: ClassVar[str]

    @property
    def encoders(self) -> list[Encoder]:
        """The encoders with which this case reads X itself."""
        return []

    @abstractmethod
    def find(self, table: PreparedTable) -> tuple[np.ndarray, np.ndarray]:
        """Return a mask of the rows of this kind, and per-row `keys` to pass on to `predict`."""

    @abstractmethod
    def predict(self, rest: "Model", table: PreparedTable, keys: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def predict_quantiles(
        self, rest: "Model", table: PreparedTable, keys: np.ndarray, levels: np.ndarray
    ) -> np.ndarray: ...


@part("model")
class Model(Predictor):
    """raw table → `encoder` → `predictor` → values or probabilities → `intervals`.

    That is the *ordinary* prediction. A row that belongs to some of the `cases` is instead
    predicted by the last of them.
    """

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
    cases: Sequence[Case] = ()
    #: An expert inside an ensemble has neither `validation` nor `held_out`.
    validation: Sequence[CaseLoss] = ()
    held_out: HeldOut | None = None
    #: The remaining fields are unset in a model nested in another, and in older model files.
    target: TargetLabel | None = None
    decision: Threshold | Costs | None = None
    #: The first bounds are for the ordinary rows, and the others for each of the `cases`.
    set_bounds: Sequence[SetBounds] = ()
    diagnostics: Diagnostics | None = None
    profiles: Profiles | None = None

    def read(self, X: Table) -> PreparedTable:
        return PreparedTable.read(X, self.header, self.encoder)

    @property
    def encoders(self) -> list[Encoder]:
        """The model's own encoder, and the encoders of its cases."""
        own = [] if self.encoder is None else [self.encoder]
        return own + [encoder for case in self.cases for encoder in case.encoders]

    @property
    def used_columns(self) -> set[int]:
        """The positions of the columns that a prediction needs."""
        raw = () if self.header is None else range(self.header.n_columns or 0)
        unread = () if self.header is None else self.header.unread
        return (set(raw) - set(unread)).union(*(one.needed for one in self.encoders))

    @property
    def positive(self) -> int:
        """The position of the positive class of two, which scores and charts refer to."""
        return 1 if self.target is None else self.target.positive

    @property
    def labels_follow_probabilities(self) -> bool:
        """False if a combiner may choose another class than `choose` would."""
        return self.decision is not None or not self.predictor.chooses_labels

    @cached_property
    def rest(self) -> "Model":
        """The model without the last of its cases."""
        return replace(self, cases=self.cases[:-1])

    def case(self, kind: type[_Case]) -> _Case | None:
        return next((one for one in self.cases if isinstance(one, kind)), None)

    def by_case(
        self,
        table: PreparedTable,
        usual: Callable[["Model", PreparedTable], np.ndarray],
        special: Callable[[Case, "Model", PreparedTable, np.ndarray], np.ndarray],
    ) -> np.ndarray:
        """`special` for the rows of each case, and `usual` for the ordinary ones."""
        if not self.cases:
            return usual(self, table)
        found, keys = self.cases[-1].find(table)
        if not found.any():
            return self.rest.by_case(table, usual, special)
        if found.all():
            return special(self.cases[-1], self.rest, table, keys)
        own, others = np.flatnonzero(found), np.flatnonzero(~found)
        answers = [
            special(self.cases[-1], self.rest, table.take(own), keys[own]),
            self.rest.by_case(table.take(others), usual, special),
        ]
        return np.concatenate(answers)[np.argsort(np.append(own, others))]

    def predict(self, table: PreparedTable) -> np.ndarray:
        return self.by_case(
            table,
            lambda model, rows: model._in_batches(model.predictor.predict, rows),
            lambda case, rest, rows, keys: case.predict(rest, rows, keys),
        )

    def choose(self, probabilities: np.ndarray) -> np.ndarray:
        """Each row's class, by its position."""
        return (
            probabilities.argmax(axis=1)
            if self.decision is None
            else self.decision.choose(probabilities)
        )

    def predict_sets(self, table: PreparedTable, coverage: float) -> np.ndarray:
        """Booleans of shape (rows, classes)."""
        return self.by_case(
            table,
            lambda model, rows: self.set_bounds[0].sets(model.predict(rows), coverage),
            lambda case, rest, rows, keys: self.set_bounds[1 + len(rest.cases)].sets(
                case.predict(rest, rows, keys), coverage
            ),
        )

    def predict_labels(self, table: PreparedTable) -> np.ndarray:
        classes = self.classes
        assert classes is not None
        if self.labels_follow_probabilities:
            return classes[self.choose(self.predict(table))]
        return self.by_case(
            table,
            lambda model, rows: model._in_batches(model.predictor.predict_labels, rows),
            lambda case, rest, rows, keys: classes[case.predict(rest, rows, keys).argmax(axis=1)],
        )

    def predict_quantiles(self, table: PreparedTable, levels: np.ndarray) -> np.ndarray:
        """The quantiles, of shape (rows, levels)."""

        def quantiles(batch: PreparedTable) -> np.ndarray:
            assert self.intervals is not None
            rows = Predicted(*self.predictor.predict_with_experts(batch), batch.values)
            return quantiles_in_batches(self.intervals, levels, rows)

        return self.by_case(
            table,
            lambda model, rows: model._in_batches(quantiles, rows),
            lambda case, rest, rows, keys: case.predict_quantiles(rest, rows, keys, levels),
        )

    def _in_batches(
        self, answer: Callable[[PreparedTable], np.ndarray], table: PreparedTable
    ) -> np.ndarray:
        # A batch holds only encoded columns, so X is not split if an expert needs the raw ones.
        # The built-in experts of such a model split the rows themselves.
        return answer(table) if self.reads_raw_rows else table.in_batches(answer)

    @property
    def reads_raw_rows(self) -> bool:
        return self.predictor.reads_raw_rows

    def tree_sums(self) -> list[TreeSum]:
        return self.predictor.tree_sums()

    @property
    def labels(self) -> list[Hashable] | None:
        """The labels of the training columns, or None for an array."""
        return None if (columns := self.header or self.encoder) is None else columns.labels

    @property
    def n_columns(self) -> int | None:
        """The number of input columns, or None if X had only one axis."""
        if self.encoder is not None:
            return len(self.encoder.names)
        return None if self.header is None else self.header.n_columns


@part("targets")
class Targets:
    """A model for each of several targets."""

    models: list[Model]


@part("own_table")
class OwnTable(Predictor):
    """A built-in expert that reads X itself, and not the table that its ensemble has prepared."""

    model: Model

    def predict(self, table: PreparedTable) -> np.ndarray:
        return self.model.predict(self.model.read(table.X))

    @property
    def reads_raw_rows(self) -> bool:
        return True
