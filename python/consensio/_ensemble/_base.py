"""The estimator that fits experts, then a combiner on their held-out predictions."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils import Bunch, Tags, indexable
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from consensio._core import (
    Estimator,
    atomic_fit,
    check_columns,
    check_flag,
    check_input_features,
    fit_accepts,
    seeded_clone,
)
from consensio._ensemble._panel import HeldOut
from consensio._ensemble._summary import held_out_losses, summary_table
from consensio._ensemble._training import Training
from consensio._table import TableEncoder
from consensio.combiners import BY_NAME, CLASSIFICATION, Combiner, named_combiner


def combiner_has(method: str) -> Callable[[Any], bool]:
    def check(model: Any) -> bool:
        fitted = hasattr(model, "combiner_")
        return hasattr(model.combiner_ if fitted else model._combiner_object(), method)

    return check


class Ensemble(TransformerMixin, Estimator, ABC):
    """A subclass says where experts come from. It has `combiner`, `refit` and `random_state`."""

    combiner: Any
    _task: ClassVar[str]
    #: The name of the combiner that `combiner=None` means.
    _default_combiner: ClassVar[str]

    # Groups meant for an outer split must hold in the inner ones too.
    __metadata_request__fit: ClassVar = {"groups": True}

    @abstractmethod
    def _experts_need_numbers(self) -> bool:
        """Whether the experts get an encoded matrix, rather than X as it came."""

    @abstractmethod
    def _fit_experts(self, training: Training) -> HeldOut:
        """Fit the experts and set `expert_names_`."""

    @abstractmethod
    def _predict_experts(self, X: Any) -> np.ndarray:
        """Predictions of shape (rows, experts) or (rows, experts, classes)."""

    @atomic_fit
    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Fit the experts, then the combiner on predictions for rows that they had not seen.

        Parameters
        ----------
        X : array or data frame of shape (rows, columns)
        y : array-like of shape (rows,)
        sample_weight : array-like of shape (rows,), optional
        groups : array-like of shape (rows,), optional
            Rows of one group are never on both sides of an inner split.
        """
        return self._fit(X, y, sample_weight, groups)

    def _fit(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, X_unlabeled: Any = None
    ) -> Self:
        check_flag("refit", self.refit)
        self._encoder = TableEncoder() if self._experts_need_numbers() else None
        encoded = None if self._encoder is None else self._encoder.fit_transform(X)
        classify = self._task == CLASSIFICATION
        training = Training.read(
            X, y, sample_weight, groups, classify=classify, random_state=self.random_state
        )
        self._check_columns(training.X, reset=True)
        if training.classes is not None:
            self.classes_ = training.classes
        self.combiner_ = self._new_combiner(training.random, unlabeled=X_unlabeled is not None)
        held_out = self._fit_experts(training if encoded is None else replace(training, X=encoded))
        self._check_answers(held_out.predictions)
        whole = len(held_out.rows) == len(training.y)
        self.held_out_rows_ = held_out.rows
        self._fit_combiner(
            held_out.predictions, training if whole else training.take(held_out.rows), X_unlabeled
        )
        return self

    def _fit_combiner(self, predictions: np.ndarray, held_out: Training, X_unlabeled: Any) -> None:
        """`held_out` has the rows of `predictions`, with X as it came."""
        self._losses = held_out_losses(predictions, held_out)
        y, extra = held_out.y, {}
        if held_out.classes is not None:
            y = held_out.classes[y]
            lacks_a_class = len(np.unique(held_out.y)) < len(held_out.classes)
            if lacks_a_class and has_fit_parameter(self.combiner_, "classes"):
                extra["classes"] = held_out.classes
        if X_unlabeled is not None:
            extra["unlabeled"], inputs = self._ask(X_unlabeled)
            if has_fit_parameter(self.combiner_, "unlabeled_inputs"):
                extra["unlabeled_inputs"] = inputs
        self._learn_combiner(predictions, y, held_out, **extra)

    def _learn_combiner(
        self, predictions: np.ndarray, y: np.ndarray, held_out: Training, **extra: Any
    ) -> None:
        weights, groups = held_out.weights, held_out.groups
        self.combiner_.fit(
            predictions, y, inputs=held_out.X, sample_weight=weights, groups=groups, **extra
        )

    def _combiner_object(self) -> Any:
        chosen = self._default_combiner if self.combiner is None else self.combiner
        return named_combiner(chosen) if isinstance(chosen, str) else chosen

    def _new_combiner(self, random: np.random.RandomState, *, unlabeled: bool) -> Any:
        combiner = self._combiner_object()
        if isinstance(combiner, type) or not hasattr(combiner, "fit"):
            raise TypeError(
                f"combiner={combiner!r} must be an instance, or one of {list(BY_NAME)}."
            )
        combiner = seeded_clone(combiner, random)
        if getattr(combiner, "task", None) == "auto":
            combiner.task = self._task
        if isinstance(combiner, Combiner) and combiner._known_task() != self._task:
            suitable = [name for name, kind in BY_NAME.items() if self._task in kind._tasks]
            raise ValueError(
                f"combiner={self.combiner!r} is not for {self._task}. Use one of {suitable}."
            )
        if not fit_accepts(combiner, "inputs"):
            raise TypeError(
                f"{type(combiner).__name__} is not a combiner: its fit takes no `inputs`. Wrap a "
                "scikit-learn estimator in Stacking(final_estimator=...)."
            )
        if unlabeled and not has_fit_parameter(combiner, "unlabeled"):
            raise ValueError(
                f"{type(combiner).__name__} cannot use X_unlabeled. Pass combiner='factor_pool' "
                "or 'cf', or leave X_unlabeled out."
            )
        return combiner

    def _check_columns(self, X: Any, *, reset: bool) -> None:
        # One axis is a column of documents, or a mistake that the experts explain better.
        if getattr(X, "ndim", 2) != 1:
            check_columns(self, X, reset=reset)

    def _check_answers(self, predictions: np.ndarray) -> None:
        if np.isfinite(predictions).all():
            return
        gaps_allowed = getattr(self.combiner_, "_allows_missing", True)
        bad = np.isinf(predictions) if gaps_allowed else ~np.isfinite(predictions)
        if bad.any():
            cell = np.unravel_index(bad.argmax(), bad.shape)
            fault = "infinity" if np.isinf(predictions[cell]) else "NaN"
            raise ValueError(
                f"Expert {self.expert_names_[cell[1]]!r} predicted {fault}. Mend or drop it. (The "
                "combiners Mean, Vote, CFEnsemble and FactorPool read NaN as no answer.)"
            )

    def _read_query(self, X: Any) -> tuple[Any, Any]:
        """X for the experts, and X for the combiner."""
        check_is_fitted(self, "combiner_")
        (X,) = indexable(X)
        self._check_columns(X, reset=False)
        return X if self._encoder is None else self._encoder.transform(X), X

    def _ask(self, X: Any) -> tuple[np.ndarray, Any]:
        """The experts' predictions, and X for the combiner."""
        for_experts, inputs = self._read_query(X)
        predictions = self._predict_experts(for_experts)
        self._check_answers(predictions)
        return predictions, inputs

    def predict(self, X: Any) -> np.ndarray:
        """The combined value or class for each row."""
        predictions, inputs = self._ask(X)
        return self.combiner_.predict(predictions, inputs=inputs)

    def transform(self, X: Any) -> np.ndarray:
        """The experts' predictions, a column each.

        For two classes a column is the second's probability; for more, there is one for each class.
        """
        predictions, _ = self._ask(X)
        if predictions.shape[2:] == (2,):
            return predictions[:, :, 1]
        return predictions.reshape(len(predictions), -1)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the columns of `transform`."""
        check_is_fitted(self, "combiner_")
        check_input_features(self, input_features)
        names = self.expert_names_
        if len(getattr(self, "classes_", ())) > 2:
            names = [f"{name}_{label}" for name in names for label in self.classes_]
        return np.array(names, dtype=object)

    def summary(self) -> Bunch:
        """Each expert's held-out loss and weight, and last the plain mean's loss.

        Returns
        -------
        Bunch
            Columns for a data frame: `expert`, `loss` (RMSE or log loss) and `weight` (NaN if the
            combiner has no weight for each expert).
        """
        check_is_fitted(self, "combiner_")
        return summary_table(self.expert_names_, self._losses, self.combiner_)

    @available_if(combiner_has("neighbors"))
    def neighbors(self, X: Any, n_neighbors: int = 5) -> tuple[np.ndarray, np.ndarray]:
        """The training rows that each prediction leans on most, if the combiner has a kernel.

        Returns
        -------
        rows : ndarray of shape (rows, n_neighbors)
            Positions in the X given to `fit`, heaviest first.
        weights : ndarray of shape (rows, n_neighbors)
            Each one's share of the kernel weight.
        """
        predictions, inputs = self._ask(X)
        rows, weights = self.combiner_.neighbors(
            predictions, inputs=inputs, n_neighbors=n_neighbors
        )
        return self.held_out_rows_[rows], weights

    def set_params(self, **params: Any) -> Self:
        """Set parameters. `combiner__...` also reaches a combiner that was given by name."""
        if any(name.startswith("combiner__") for name in params):
            self.combiner = params.pop("combiner", self.combiner)
            self.combiner = self._combiner_object()
        return super().set_params(**params)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
