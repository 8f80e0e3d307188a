"""The estimator that asks a teacher, then trains a student."""

from dataclasses import KW_ONLY, replace
from typing import Self

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, is_regressor
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags, check_array, get_tags, indexable
from sklearn.utils.validation import check_is_fitted

from consensio._core.checks import Seed, check_number
from consensio._core.delegation import class_probabilities, seeded_clone
from consensio._core.estimator import atomic_fit, estimator
from consensio._core.inputs import Table, check_columns, check_same_order, count_rows, take_rows
from consensio._core.targets import accuracy
from consensio._data.dataset import Dataset
from consensio._data.encoding import encoder_if_table
from consensio._data.validation import Validation
from consensio._estimators.consensus import ConsensusClassifier
from consensio._learn.learner import classes_for, fit_expert
from consensio._model.encoder import Encoder
from consensio._parsing.containers import is_records
from consensio.distillation.softmax import DistillationLoss, SoftmaxStudent

# A user's student is fitted on one weighted duplicate of each row per class. Duplicates with less
# than this share of the row's weight are dropped.
_NEGLIGIBLE = 1e-10


@estimator("DistilledClassifier")
class DistilledClassifier(ClassifierMixin, BaseEstimator):
    """One cheap model that learns from a teacher's probabilities as well as from the labels.

    The loss is `alpha` T² KL(softened teacher ‖ softened student) + (1 - `alpha`) times the log
    loss on the labels. Only the student is kept.

    Parameters
    ----------
    teacher : classifier with `predict_proba`, optional
        `ConsensusClassifier()` by default. A `FrozenEstimator` is never refitted.
    student : classifier that takes `sample_weight`, optional
        The default is a linear softmax model, which minimises the loss itself. Any other is fitted
        on a duplicate of each row for each class, weighted by the probabilities that would minimise
        that row's loss. It gets X as it came or, if it refuses that, encoded as numbers.
    temperature : float, default=2.0
        T, from 0.1 to 100. A higher one gives the teacher's small probabilities more weight.
    alpha : float, default=0.7
        From 0, where only the labels count, to 1, where only the teacher does.
    regularization : float, default=1e-4
        The default student's penalty on its squared coefficients, added to the summed loss.
    random_state : int, RandomState or None, default=None
        Seeds a teacher and a student that have no seed of their own.

    Attributes
    ----------
    student_ : fitted model
    classes_ : ndarray
        Those of `y`, and any others that a frozen teacher knows.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.ensemble import ExtraTreesClassifier
    >>> from consensio import DistilledClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = DistilledClassifier(ExtraTreesClassifier(30), random_state=0)
    >>> model.fit(X[::4], y[::4], X_unlabeled=X[2::4]).score(X[1::2], y[1::2]) > 0.9
    True
    """

    teacher: BaseEstimator | None = None
    student: BaseEstimator | None = None
    _: KW_ONLY
    temperature: float = 2.0
    alpha: float = 0.7
    regularization: float = 0.0001
    random_state: Seed = None

    @atomic_fit
    def fit(
        self,
        X: Table,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        X_unlabeled: Table = None,
    ) -> Self:
        """Fit the teacher on the labelled rows, then the student on all rows.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (rows, columns)
        y : array-like of shape (rows,)
        sample_weight : array-like of shape (rows,), optional
        groups : array-like of shape (rows,), optional
            For a teacher or a student that has inner splits.
        X_unlabeled : like X, optional
            Further rows, of weight 1, on which the student learns from the teacher alone.
        """
        temperature = check_number("temperature", self.temperature, 0.1, 100)
        alpha = check_number("alpha", self.alpha, high=1)
        ridge = check_number("regularization", self.regularization, high=1e100)
        teacher = ConsensusClassifier() if self.teacher is None else self.teacher
        _check_classifier("teacher", teacher, "predict_proba")
        if self.student is not None:
            _check_classifier("student", self.student, "predict")
        if isinstance(self.student, FrozenEstimator):
            raise TypeError("A frozen student cannot learn. Pass one that is not frozen.")
        check_same_order(X, y=y, sample_weight=sample_weight, groups=groups)
        training = Dataset.read(X, y, sample_weight, classify=True)
        validation = Validation.of(training, groups, self.random_state)
        self._check_columns(training.X, reset=True)
        every_row = training.X
        if X_unlabeled is not None and count_rows(X_unlabeled):
            every_row = _stack_rows(training.X, self._read_query(X_unlabeled))
        probabilities, codes = self._ask_teacher(teacher, training, validation, every_row)
        weights = np.ones(len(probabilities))
        if training.weights is not None:
            weights[: len(codes)] = training.weights
        loss = DistillationLoss.of(probabilities, codes, weights, temperature, alpha)
        if len(counted := np.flatnonzero(loss.weights)) < len(weights):
            every_row, loss = take_rows(every_row, counted), loss[counted]
        # If the teacher cannot take missing values, refuse them in `predict` too. Otherwise the
        # student's encoder would silently impute them.
        self._refuses_missing = not get_tags(self).input_tags.allow_nan and _is_clean(every_row)
        self._encoder: Encoder | None = None
        self._student_classes: np.ndarray | None = None
        if self.student is None:
            self.student_ = SoftmaxStudent()._learn(every_row, loss, ridge)
        else:
            groups = _with_own_groups(validation.groups, len(weights))
            groups = None if groups is None else groups[counted]
            rows = replace(training, X=every_row, classes=self.classes_)
            self._teach(seeded_clone(self.student, validation.random), rows, groups, loss)
        return self

    def _ask_teacher(
        self, teacher: BaseEstimator, training: Dataset, validation: Validation, every_row: Table
    ) -> tuple[np.ndarray, np.ndarray]:
        """The teacher's probabilities, and each label's position in `classes_`."""
        labels = np.asarray(training.classes)
        if isinstance(teacher, FrozenEstimator):
            known = np.asarray(getattr(teacher, "classes_", labels))
            ours, theirs = set(labels.tolist()), set(known.tolist())
            if not (ours <= theirs or theirs <= ours):
                raise ValueError(
                    f"The teacher knows the classes {known.tolist()}, but y has {labels.tolist()}. "
                    "Fit it on the same labels."
                )
            self.classes_ = asked = np.unique(known) if ours < theirs else labels
        else:
            self.classes_, asked = labels, np.asarray(classes_for(teacher, training))
            teacher = fit_expert(
                seeded_clone(teacher, validation.random), training, validation.groups, asked
            )
        probabilities = class_probabilities(teacher, every_row, asked)
        totals = probabilities.sum(axis=1)
        if not (sound := (probabilities.min(axis=1) >= 0) & (abs(totals - 1) < 0.05)).all():
            raise ValueError(
                f"The teacher gave {probabilities[sound.argmin()].tolist()} for row "
                f"{sound.argmin()}, which are not probabilities. Mend or replace it."
            )
        return probabilities, np.searchsorted(self.classes_, labels)[training.y]

    def _teach(
        self,
        student: BaseEstimator,
        training: Dataset,
        groups: np.ndarray | None,
        loss: DistillationLoss,
    ) -> None:
        """Fit the user's student on weighted duplicates of the rows, one for each class."""
        shares = (loss.weights * loss.best_probabilities()).T
        rows, codes = np.nonzero(shares > _NEGLIGIBLE * loss.weights[:, None])
        groups = None if groups is None else groups[rows]
        copies = replace(training, y=codes, weights=shares[rows, codes])
        self._student_classes = classes = classes_for(student, copies)
        try:
            self.student_ = fit_expert(
                student, replace(copies, X=take_rows(copies.X, rows)), groups, classes
            )
        except (TypeError, ValueError):
            # No tag says whether an estimator accepts text, dates and NaN, so the raw table is
            # tried first and the encoded one second.
            self._encoder = encoder_if_table(copies.X)
            if self._encoder is None:
                raise
            encoded = self._encoder.transform(copies.X)[rows]
            self.student_ = fit_expert(student, replace(copies, X=encoded), groups, classes)

    def _check_columns(self, X: Table, *, reset: bool) -> None:
        # A 1-D X is not checked: it is either documents, or a mistake for which the teacher or
        # student gives a clearer error.
        if getattr(X, "ndim", 2) != 1 and not is_records(X):
            check_columns(self, X, reset=reset)

    def _read_query(self, X: Table) -> Table:
        (X,) = indexable(X)
        self._check_columns(X, reset=False)
        return X

    def predict_proba(self, X: Table) -> np.ndarray:
        """The student's probabilities, of shape (rows, classes)."""
        check_is_fitted(self, "student_")
        X = self._read_query(X)
        if self._refuses_missing:
            check_array(X, accept_sparse=True, input_name="X")
        if self._student_classes is None:
            return self.student_.predict_proba(X)
        X = X if self._encoder is None else self._encoder.transform(X)
        return class_probabilities(self.student_, X, self._student_classes)

    def predict(self, X: Table) -> np.ndarray:
        """The student's likeliest class for each row."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def score(self, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The student's accuracy."""
        check_same_order(X, y=y, sample_weight=sample_weight)
        return accuracy(y, self.predict(X), sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        teacher = ConsensusClassifier() if self.teacher is None else self.teacher
        models = [model for model in (teacher, self.student) if hasattr(model, "__sklearn_tags__")]
        accepted = [get_tags(model).input_tags for model in models]
        tags.input_tags.allow_nan = all(inputs.allow_nan for inputs in accepted[:1])
        tags.input_tags.sparse = all(inputs.sparse for inputs in accepted)
        return tags


def _check_classifier(role: str, model: BaseEstimator, method: str) -> None:
    if isinstance(model, type) or not hasattr(model, method):
        raise TypeError(f"The {role} must be a classifier instance with {method}, not {model!r}.")
    if hasattr(model, "__sklearn_tags__") and is_regressor(model):
        raise TypeError(f"The {role} must be a classifier, but {model!r} is a regressor.")


def _is_clean(X: Table) -> bool:
    values = np.asarray(X)
    return values.dtype.kind in "biuf" and bool(np.isfinite(values).all())


def _with_own_groups(groups: np.ndarray | None, n_rows: int) -> np.ndarray | None:
    """Extend the groups, so that each unlabelled row is a group of its own."""
    return None if groups is None else np.append(groups, np.arange(len(groups), n_rows))


def _stack_rows(X: Table, more: Table) -> Table:
    """The rows of both, in the container of `X`."""
    if sparse.issparse(X):
        return sparse.vstack([X, type(X)(more)], format="csr")
    if isinstance(X, list | tuple):
        return [*X, *more]
    top, bottom = (nw.from_native(t, allow_series=True, pass_through=True) for t in (X, more))
    if not isinstance(top, nw.DataFrame):
        return np.concatenate([X, more.toarray() if sparse.issparse(more) else more])
    if not (isinstance(bottom, nw.DataFrame) and bottom.implementation == top.implementation):
        raise TypeError(
            f"X_unlabeled must be a data frame of the same library as X, not a {type(more)}."
        )
    return nw.concat([top, bottom]).to_native()
