"""One expert of an ensemble, whichever library it comes from."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import check_random_state

from consensio._core.estimator import is_built_in
from consensio._data.budget import Budget
from consensio._data.dataset import Dataset
from consensio._data.validation import Validation
from consensio._fit.pipeline import fit_model
from consensio._learn.intervals import calibrate
from consensio._learn.learner import Learner, classes_for, fit_expert
from consensio._model.adapted import Adapted
from consensio._model.model import OwnTable
from consensio._model.predictor import Predictor


@dataclass(frozen=True)
class Member(ABC):
    name: str
    #: The estimator is seeded and unfitted, unless it is frozen.
    estimator: BaseEstimator
    #: The class labels that the expert is trained on; None for regression.
    classes: np.ndarray | None
    #: The ensemble's `effort`, which applies only if `shares_table` is true.
    effort: int

    #: Whether the expert uses the ensemble's encoded table and makes its own out-of-fold
    #: predictions. Any other expert reads the raw X, and is validated on the ensemble's splits.
    shares_table: ClassVar[bool] = False

    @classmethod
    def of(cls, name: str, estimator: BaseEstimator, dataset: Dataset, effort: int) -> "Member":
        kind: type[Member] = _Foreign
        if (learner := learner_of(estimator)) is not None:
            kind = _Sharing if learner.can_share_table else _Reading
        return kind(name, estimator, classes_for(estimator, dataset), effort)

    @property
    def cost(self) -> float:
        return Learner.cost if (learner := learner_of(self.estimator)) is None else learner.cost

    @abstractmethod
    def fit(
        self, dataset: Dataset, validation: Validation, budget: Budget
    ) -> tuple[Predictor, np.ndarray | None]:
        """Return the fitted expert, and its out-of-fold predictions if `shares_table` is true."""


def learner_of(estimator: BaseEstimator) -> Learner | None:
    """The learner of a built-in table model, or None for any other estimator."""
    return (
        estimator._learner() if is_built_in(estimator) and hasattr(estimator, "_learner") else None
    )


class _Sharing(Member):
    shares_table = True

    def fit(
        self, dataset: Dataset, validation: Validation, budget: Budget
    ) -> tuple[Predictor, np.ndarray]:
        learner = replace(clone(self.estimator)._learner(), in_ensemble=True, effort=self.effort)
        header = dataset.header if learner.passes_raw_rows else None
        dataset = replace(dataset, classes=self.classes, header=header, unlabeled=None)
        dataset = learner.configure(dataset)
        random = check_random_state(learner.random_state)
        validation = replace(validation, weights=dataset.weights, random=random)
        learned = learner.fit(dataset, validation, min(budget, Budget.after(learner.time_limit)))
        combined = learner.combine(learned, dataset, validation)
        return combined.model(calibrate(combined, in_ensemble=True)), combined.out_of_fold


class _Reading(Member):
    """A built-in model that encodes X itself. By default it still uses the ensemble's loss."""

    def fit(
        self, dataset: Dataset, validation: Validation, budget: Budget
    ) -> tuple[Predictor, None]:
        learner = clone(self.estimator)._learner()
        # Only the ensemble searches for a time and a subject, so this expert does not.
        learner = replace(learner, **{"time": None, "subject": None} | learner.named_keys)
        unread: Any = dict.fromkeys(["positions", "unlabeled", "header", "prepared"])
        rows = learner.configure(replace(dataset, classes=self.classes, **unread))
        validation = Validation.of(rows, validation.given_groups, learner.random_state)
        model = fit_model(learner, rows, validation, min(budget, Budget.after(learner.time_limit)))
        return OwnTable(replace(model, profiles=None)), None


class _Foreign(Member):
    def fit(
        self, dataset: Dataset, validation: Validation, budget: Budget
    ) -> tuple[Predictor, None]:
        fitted = self.estimator
        if not isinstance(fitted, FrozenEstimator):
            fitted = fit_expert(fitted, dataset, validation.given_groups, self.classes)
        return Adapted(fitted, self.classes), None
