"""The base of every model of raw tables, which is also the protocol of an expert."""

import warnings
from abc import abstractmethod
from dataclasses import replace
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier
from sklearn.utils import Bunch, Tags, gen_batches
from sklearn.utils.validation import check_is_fitted

from consensio._core import (
    Deadline,
    Table,
    accuracy,
    as_rows,
    atomic_fit,
    check_fraction,
    check_room,
    check_same_order,
    draw_seed,
    is_fold_count,
)
from consensio._ensemble._monotonic import encoded_signs, input_signs
from consensio._ensemble._reading import cut_for_text, prepare, without_other_rows
from consensio._ensemble._reasons import Explainable
from consensio._ensemble._training import Training
from consensio._intervals import Predicted, Quantiles, fit_quantiles
from consensio._loss import Loss, regression_loss
from consensio._table import SAMPLE_ROWS, Kinds, PreparedTable, TableEncoder

MOST_CLASSES = 1000
# About how many numbers a fit holds for each row and class.
_VALUES_PER_CLASS = 24
# The share of its time limit by which a fit may be late without a warning.
_TOLERATED_OVERRUN = 0.15


class TableModel(Explainable):
    """A subclass writes `_fit_prepared` and `_predict_prepared`.

    It has the parameters `columns` and `random_state`, and may have `cv`, `time_limit`,
    `class_weight`, `monotonic_cst`, and `loss` with `quantile` and `power`. An ensemble prepares
    the table once, and calls `_learn` and `_predict_prepared` on each of its experts.
    """

    #: The number of folds that `cv=None`, or no such parameter, means.
    _default_folds: ClassVar[int] = 5
    #: The time that a fit takes beside other experts', by which an ensemble shares a time limit.
    _relative_cost: ClassVar[float] = 1.0
    columns: Kinds | None
    #: None if the experts read something other than a table, such as images.
    _encoder: TableEncoder | None

    # Groups meant for an outer split must hold in the inner ones too.
    __metadata_request__fit: ClassVar = {"groups": True}

    @abstractmethod
    def _fit_prepared(self, training: Training) -> np.ndarray:
        """Fit, and return each row's prediction by a model that saw neither it nor its group.

        They are values or (rows, classes) probabilities, and NaN for a row that has none. Of a
        large table, the rows of `training.table.sample` are enough.
        """

    @abstractmethod
    def _predict_prepared(self, table: PreparedTable) -> np.ndarray:
        """Values of shape (rows,), or probabilities of shape (rows, classes)."""

    @atomic_fit
    def fit(
        self,
        X: Table,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Read the table, and fit the model.

        Parameters
        ----------
        X : data frame, array or list of dicts, of shape (rows, columns)
        y : array-like of shape (rows,)
        sample_weight : array-like of shape (rows,), optional
            Only their proportions matter, except to an estimator of your own, such as `Ridge`.
        groups : array-like of shape (rows,), optional
            Rows of one group are never on both sides of an inner split.
        """
        training = self._read_training(X, y, sample_weight, groups)
        self._learn(training)
        return self._finish(training)

    def _finish(self, training: Training) -> Self:
        self._keep_examples(training)
        limit, overrun = getattr(self, "time_limit", None), training.deadline.overrun
        if limit is not None and overrun > _TOLERATED_OVERRUN * limit:
            warnings.warn(
                f"fit took {limit + overrun:.3g} s. time_limit={limit:g} is below what reading the "
                "table and the shortest fit take. Raise it, or use fewer rows, columns or experts.",
                stacklevel=4,
            )
        return self

    def _read_training(
        self,
        X: Table,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        groups: ArrayLike | None,
        ensemble_loss: Loss | None = None,
    ) -> Training:
        deadline = Deadline.after(getattr(self, "time_limit", None))
        given, positions = without_other_rows(X, y, sample_weight, groups)
        training = Training.read(
            *given, classify=is_classifier(self), random_state=self.random_state
        )
        self._check_size(training)
        if ensemble_loss is not None:
            training = training.with_loss(ensemble_loss)
        return self._prepare_training(
            self._configure(replace(training, deadline=deadline, positions=positions))
        )

    def _check_size(self, training: Training) -> None:
        n_rows, n_classes = len(training.y), training.loss.n_classes
        if n_classes > MOST_CLASSES:
            raise ValueError(
                f"y has {n_classes} classes, and this model takes at most {MOST_CLASSES}. "
                "Merge the rare ones, or give ConsensusClassifier experts of your own."
            )
        what = f"Held-out predictions for {n_rows} rows and {n_classes} classes"
        check_room(_VALUES_PER_CLASS * n_rows * n_classes, what, "Use fewer rows or classes.")

    def _configure(self, training: Training) -> Training:
        """Apply the model's own `loss` or `class_weight`. Their defaults follow the ensemble."""
        if (class_weight := getattr(self, "class_weight", None)) is not None:
            return training.with_class_weight(class_weight)
        name = getattr(self, "loss", "squared_error")
        if isinstance(name, str) and name == "squared_error":
            return training
        return training.with_loss(regression_loss(name, self.quantile, self.power))

    def _prepare_training(self, training: Training) -> Training:
        # The user's splits are meant for all the rows, whatever the time limit.
        if is_fold_count(getattr(self, "cv", None)):
            training = cut_for_text(training, self.columns)
        encoder = TableEncoder(self.columns)
        return prepare(training, encoder, encoder.read(training.X), self._split)

    def _split(self, training: Training) -> Training:
        cv = getattr(self, "cv", None)
        return training.with_splits(self._default_folds if cv is None else cv)

    def _learn(self, training: Training) -> np.ndarray:
        """Fit on rows that are prepared already, and return the held-out predictions."""
        self._adopt(training)
        if (signs := input_signs(self, training.loss.n_classes)) is not None:
            training = replace(training, monotonic=encoded_signs(signs, training.table.encoder))
        return self._fit_prepared(training)

    def _adopt(self, training: Training) -> None:
        """Take the table's encoder, columns and classes as this model's."""
        self._encoder = encoder = training.table.encoder
        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(encoder, name):
                setattr(self, name, getattr(encoder, name))
        if training.classes is not None:
            self.classes_ = training.classes

    def _is_built_in(self) -> bool:
        """False for a user's subclass, which may have changed what `fit` or `predict` does."""
        return type(self).__module__.startswith("consensio.")

    def _can_share_table(self) -> bool:
        """Whether an ensemble may give this expert its own table and folds."""
        own_reading = self.columns is not None or not is_fold_count(getattr(self, "cv", None))
        return self._is_built_in() and not own_reading

    @property
    def columns_(self) -> Bunch:
        """How each input column was read: its `name`, `kind` and a `note`, for a data frame."""
        check_is_fitted(self, "_encoder")
        if self._encoder is None:
            raise AttributeError("This model has no columns_, since only its own experts read X.")
        return self._encoder.columns_

    def _prepare(self, X: Table) -> PreparedTable:
        check_is_fitted(self, "_encoder")
        assert self._encoder is not None
        X = as_rows(X)
        return PreparedTable(X, self._encoder, self._encoder.transform(X))

    def _predict_in_batches(self, table: PreparedTable) -> np.ndarray:
        parts = [batch.average(self._predict_prepared) for batch in table.batches()]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class TableRegressor(RegressorMixin, TableModel):
    #: None if no row was held out.
    _intervals: Quantiles | None

    def _learn(self, training: Training) -> np.ndarray:
        held_out = super()._learn(training)
        self._fit_intervals(training, held_out)
        return held_out

    def _fit_intervals(
        self,
        training: Training,
        held_out: np.ndarray,
        experts: np.ndarray | None = None,
    ) -> None:
        by_inputs = not training.as_expert and training.table.encoder is not None
        self._intervals = fit_quantiles(
            Predicted(held_out, experts, training.table.values),
            training.y,
            training.unit_weights,
            training.groups,
            training.scaling(clip=True) if by_inputs else None,
            most_rows=512 if training.as_expert else 6144,
            seed=draw_seed(training.random),
        )

    def _predict_with_experts(self, table: PreparedTable) -> tuple[np.ndarray, np.ndarray | None]:
        """The prediction and, from an ensemble, its experts', whose spread says how sure it is."""
        return self._predict_in_batches(table), None

    def predict(self, X: Table) -> np.ndarray:
        """The predicted value of each row."""
        return self._predict_in_batches(self._prepare(X))

    def score(self, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The coefficient of determination."""
        check_same_order(X, y=y, sample_weight=sample_weight)
        return super().score(X, y, sample_weight)

    def predict_quantiles(self, X: Table, quantiles: ArrayLike = (0.05, 0.5, 0.95)) -> np.ndarray:
        """Quantiles of each row's target, calibrated on the rows held out in `fit`.

        They never cross, and are not negative if no training target was.

        Parameters
        ----------
        X : data frame, array or list of dicts
        quantiles : float or array-like of shape (levels,), default=(0.05, 0.5, 0.95)
            Above 0 and below 1, in any order.

        Returns
        -------
        ndarray of shape (rows, levels), or (rows,) for one number
        """
        levels = [check_fraction("quantiles", level) for level in np.ravel(quantiles).tolist()]
        found = self._quantiles(X, np.array(levels))
        return found if np.ndim(quantiles) else found[:, 0]

    def predict_interval(self, X: Table, coverage: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """Lower and upper bounds: the quantiles that leave (1 - coverage) / 2 on each side.

        The coverage is calibrated on held-out rows, not guaranteed.
        """
        tail = (1 - check_fraction("coverage", coverage)) / 2
        # Rounded, so that a coverage of 0.9 gives exactly the quantiles at 0.05 and 0.95.
        lower, upper = self._quantiles(X, np.round([tail, 1 - tail], 15)).T
        return lower.copy(), upper.copy()

    def _quantiles(self, X: Table, levels: np.ndarray) -> np.ndarray:
        table = self._prepare(X)
        if self._intervals is None:
            raise ValueError("No row was held out in fit, so there are no errors to learn from.")
        n_rows, coverage = self._intervals.n_rows, np.abs(2 * levels - 1).max(initial=0)
        if coverage * (n_rows + 1) > n_rows + 1e-9:
            warnings.warn(
                f"{n_rows} held-out rows support a coverage of at most {n_rows / (n_rows + 1):.4g}"
                f", so the bounds for {coverage:g} are a guess. Fit on more rows, or ask for less.",
                stacklevel=3,
            )
        rows = Predicted(*self._predict_with_experts(table), table.values)
        batches = gen_batches(len(table), SAMPLE_ROWS)
        levels = levels.clip(1e-15, 1 - 1e-15)
        return np.concatenate([self._intervals.at(levels, rows.take(batch)) for batch in batches])


class TableClassifier(ClassifierMixin, TableModel):
    def predict_proba(self, X: Table) -> np.ndarray:
        """Probabilities of shape (rows, classes)."""
        return self._predict_in_batches(self._prepare(X))

    def predict(self, X: Table) -> np.ndarray:
        """The likeliest class of each row."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def score(self, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy."""
        check_same_order(X, y=y, sample_weight=sample_weight)
        return accuracy(y, self.predict(X), sample_weight)
