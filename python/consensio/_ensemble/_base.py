"""The estimator that fits experts, then a combiner on their held-out predictions."""

from abc import abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Bunch
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from consensio._core import (
    Table,
    as_rows,
    average_held_out,
    check_flag,
    check_input_features,
    take_rows,
)
from consensio._ensemble._combining import (
    combine,
    cross_fit_combiner,
    fit_combiner,
    inputs_for,
    new_combiner,
    reads_raw_inputs,
)
from consensio._ensemble._experts import HeldOut
from consensio._ensemble._model import TableModel
from consensio._ensemble._summary import Summary, loss_where_answered
from consensio._ensemble._training import Training
from consensio._explain import RawRows, unread_columns
from consensio._loss import Huber
from consensio._table import Header, PreparedTable, encoder_if_table, labels_of, rows_of_values
from consensio.combiners import Combiner, named_combiner

_PROBED_ROWS, _PROBED_VALUES = 300, 30


def combiner_has(method: str) -> Callable[["Ensemble"], bool]:
    def check(model: "Ensemble") -> bool:
        fitted = hasattr(model, "combiner_")
        return hasattr(model.combiner_ if fitted else model._combiner_object(), method)

    return check


class Ensemble(TransformerMixin, TableModel):
    """A subclass says where experts come from. It has `combiner`, `refit` and `random_state`."""

    combiner: str | BaseEstimator | None
    expert_names_: list[str]
    _task: ClassVar[str]
    #: The name of the combiner that `combiner=None` means.
    _default_combiner: ClassVar[str]
    #: The positions of the experts that have a say. `predict` does not ask the others.
    _voters: np.ndarray
    #: The labels of the training columns, if a part of the model reads X as it came.
    _header: Header | None = None

    @abstractmethod
    def _fit_experts(self, training: Training) -> HeldOut:
        """Fit the experts and set `expert_names_`."""

    @abstractmethod
    def _predict_experts(self, table: PreparedTable, experts: np.ndarray) -> np.ndarray:
        """The predictions of the experts at those positions, as (rows, experts[, classes])."""

    def _fit_prepared(self, training: Training, X_unlabeled: Table | None = None) -> np.ndarray:
        check_flag("refit", self.refit)
        combiner = self._new_combiner(training)
        if X_unlabeled is not None and not has_fit_parameter(combiner, "unlabeled"):
            raise ValueError(
                f"{type(combiner).__name__} cannot use X_unlabeled. Pass combiner='factor_pool' "
                "or 'cf', or leave X_unlabeled out."
            )
        self.combiner_ = combiner
        labels = labels_of(training.X) if self._passes_raw_rows() else None
        self._header = None if labels is None else Header(labels, [])
        held_out = self._fit_experts(training)
        self._voters = np.arange(len(self.expert_names_))
        self._check_answers(held_out.predictions, self._voters)
        positions = training.positions
        self.held_out_rows_ = held_out.rows if positions is None else positions[held_out.rows]
        rows = training if len(held_out.rows) == len(training.y) else training.take(held_out.rows)
        combined = self._fit_combiner(combiner, held_out, rows, X_unlabeled)
        return average_held_out(len(training.y), [(held_out.rows, combined)])

    def _new_combiner(self, training: Training) -> BaseEstimator:
        return new_combiner(self._combiner_object(), self._task, training.random)

    def _learn(self, training: Training) -> np.ndarray:
        # Intervals need the experts' predictions too, so `_fit_combiner` fits them.
        self._adopt(training)
        return self._fit_prepared(training)

    def _fit_combiner(
        self, unfitted: BaseEstimator, held_out: HeldOut, rows: Training, X_unlabeled: Table | None
    ) -> np.ndarray:
        """Fit the combiner to those `rows`, and return its cross-fitted predictions for them."""
        predictions, unlabeled = held_out.predictions, {}
        # If the user chose every expert and the combiner, weights count rows as in scikit-learn.
        as_chosen = isinstance(unfitted, type(self._combiner_object()))
        if rows.weights is not None and (held_out.shares_table.any() or not as_chosen):
            rows = replace(rows, weights=rows.unit_weights)
        if X_unlabeled is not None:
            unlabeled["unlabeled"] = self._ask(self._prepare(X_unlabeled))
            if has_fit_parameter(unfitted, "unlabeled_inputs"):
                unlabeled["unlabeled_inputs"] = X_unlabeled
        self.combiner_ = fit_combiner(unfitted, held_out, rows, **unlabeled)
        if isinstance(self.combiner_, Combiner):
            self._voters = self.combiner_._needed()
        if isinstance(rows.loss, Huber):
            huber = rows.loss.scaled_to_best(predictions, rows.y, rows.unit_weights)
            rows = replace(rows, loss=huber)
        self._summary = Summary.measure(held_out, rows)
        combined = self._cross_fit(unfitted, held_out, rows)
        if combined is None:
            combined = np.full_like(predictions[:, 0], np.nan)
        combined = self._calibrate(rows, combined, held_out)
        self.held_out_loss_ = loss_where_answered(combined, rows)
        return combined

    def _cross_fit(
        self, unfitted: BaseEstimator, held_out: HeldOut, rows: Training
    ) -> np.ndarray | None:
        return cross_fit_combiner(unfitted, held_out, rows)

    def _calibrate(self, rows: Training, combined: np.ndarray, held_out: HeldOut) -> np.ndarray:
        """Regressors fit their intervals here, and may adjust the `combined` predictions."""
        return combined

    def _keep_voters(self) -> None:
        """Forget the experts that have no say. A subclass drops their models."""
        if len(self._voters) < len(self.expert_names_):
            self.expert_names_ = [self.expert_names_[expert] for expert in self._voters]
            self._summary = self._summary.take(self._voters)
            self.combiner_._keep(self._voters)
            self._voters = np.arange(len(self._voters))

    def _combiner_object(self) -> BaseEstimator:
        chosen = self._default_combiner if self.combiner is None else self.combiner
        return named_combiner(chosen) if isinstance(chosen, str) else chosen

    def _check_answers(self, predictions: np.ndarray, experts: np.ndarray) -> None:
        if np.isfinite(predictions).all():
            return
        gaps_allowed = getattr(self.combiner_, "_allows_missing", True)
        bad = np.isinf(predictions) if gaps_allowed else ~np.isfinite(predictions)
        if bad.any():
            cell = np.unravel_index(bad.argmax(), bad.shape)
            fault = "infinity" if np.isinf(predictions[cell]) else "NaN"
            raise ValueError(
                f"Expert {self.expert_names_[experts[cell[1]]]!r} predicted {fault}. Mend or drop "
                "it. (The combiners Mean, Vote, CFEnsemble and FactorPool read NaN as no answer.)"
            )

    def _ask(self, table: PreparedTable, experts: np.ndarray | None = None) -> np.ndarray:
        """A column for every expert. Those not among `experts` (the voters) get a placeholder."""
        experts = self._voters if experts is None else experts
        predictions = self._predict_experts(table, experts)
        self._check_answers(predictions, experts)
        if len(experts) == len(self.expert_names_):
            return predictions
        columns = np.zeros(len(self.expert_names_), np.intp)
        columns[experts] = np.arange(len(experts))
        return predictions.take(columns, axis=1)

    def _predict_prepared(self, table: PreparedTable) -> np.ndarray:
        return combine(self.combiner_, self._ask(table), table)

    def _predict_in_batches(self, table: PreparedTable) -> np.ndarray:
        # The experts make their own batches, and the user's need X as it came.
        return self._predict_prepared(table)

    def _reads_raw_rows(self) -> bool:
        return reads_raw_inputs(self.combiner_)

    def _passes_raw_rows(self) -> bool:
        """Whether any part is given X as it came, even one of zero weight."""
        return reads_raw_inputs(self.combiner_)

    def _arranged(self, X: Table) -> Table:
        return X if self._header is None else self._header.arrange(as_rows(X))

    def _prepare(self, X: Table) -> PreparedTable:
        return super()._prepare(self._arranged(X))

    def _column_labels(self) -> list[Hashable] | None:
        return super()._column_labels() if self._header is None else list(self._header.labels)

    def _keep_examples(self, training: Training) -> None:
        super()._keep_examples(training)
        if self._examples is None or not (self._passes_raw_rows() or self._reads_raw_rows()):
            return
        unread = self._unread_columns(training)
        self._examples = self._examples.blanked(unread)
        if self._header is not None:
            self._header = replace(self._header, unread=unread)

    def _unread_columns(self, training: Training) -> list[int]:
        """The columns that this package makes no use of, and the user's parts do not read."""
        rows = np.arange(0, len(training.y), len(training.y) // _PROBED_ROWS + 1)
        if (encoder := self._encoder or encoder_if_table(take_rows(training.X, rows))) is None:
            return []

        def answer(rows: Table) -> np.ndarray:
            table = self._prepare(rows)
            experts = self._ask(table, np.arange(len(self.expert_names_)))
            return np.append(experts, combine(self.combiner_, experts, table))

        unused = [place for place in range(encoder.n_features_in_) if place not in encoder.needed]
        # Evenly spaced rows may miss the few values of a sparse column.
        rows = np.union1d(rows, rows_of_values(training.X, unused, _PROBED_VALUES))
        return unread_columns(answer, RawRows.of(take_rows(training.X, rows)), unused)

    def _delegate(self, method: str, X: Table, **options: object) -> Any:
        """The combiner's `method`, on the experts' predictions for X."""
        table = self._prepare(X)
        inputs = inputs_for(self.combiner_, table)
        return getattr(self.combiner_, method)(self._ask(table), inputs=inputs, **options)

    def transform(self, X: Table) -> np.ndarray:
        """The experts' predictions, a column each.

        For two classes a column is the second's probability; for more, there is one for each class.
        """
        predictions = self._ask(self._prepare(X), np.arange(len(self.expert_names_)))
        if predictions.shape[2:] == (2,):
            return predictions[:, :, 1]
        return predictions.reshape(len(predictions), -1)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """The names of the columns of `transform`."""
        check_is_fitted(self, "combiner_")
        check_input_features(self, input_features)
        names = self.expert_names_
        if len(getattr(self, "classes_", ())) > 2:
            names = [f"{name}_{label}" for name in names for label in self.classes_]
        return np.array(names, dtype=object)

    def summary(self) -> Bunch:
        """Each expert's held-out loss, weight and time, and last the plain mean's.

        Returns
        -------
        Bunch
            Columns for a data frame: `expert`, `loss` (the model's own, with squared error as the
            RMSE), `weight` (NaN if the combiner has no weight for each expert) and `seconds` of
            fitting.
        """
        check_is_fitted(self, "combiner_")
        return self._summary.table(self.expert_names_, self.combiner_)

    @available_if(combiner_has("neighbors"))
    def neighbors(self, X: Table, n_neighbors: int = 5) -> tuple[np.ndarray, np.ndarray]:
        """The training rows that each prediction leans on most, if the combiner has a kernel.

        Returns
        -------
        rows : ndarray of shape (rows, n_neighbors)
            Positions in the X given to `fit`, heaviest first.
        weights : ndarray of shape (rows, n_neighbors)
            Each one's share of the kernel weight.
        """
        rows, weights = self._delegate("neighbors", X, n_neighbors=n_neighbors)
        return self.held_out_rows_[rows], weights

    def set_params(self, **params: Any) -> Self:
        """Set parameters. `combiner__...` also reaches a combiner that was given by name."""
        if any(name.startswith("combiner__") for name in params):
            self.combiner = params.pop("combiner", self.combiner)
            self.combiner = self._combiner_object()
        return super().set_params(**params)
