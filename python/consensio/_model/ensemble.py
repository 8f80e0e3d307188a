"""Experts and a combiner."""

from abc import abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator

from consensio._core.estimator import part
from consensio._model.adapted import AdaptedCombiner, blamed_on
from consensio._model.predictor import Breakdown, Predictor, TreeSum
from consensio._model.stacks import Combination, Stack
from consensio._model.table import PreparedTable


class Panel(Predictor):
    """Several experts. Its predictions have a second axis, of experts."""

    @abstractmethod
    def predict(self, table: PreparedTable, experts: np.ndarray | None = None) -> np.ndarray:
        """The predictions of the experts at these positions, or of all experts."""

    @abstractmethod
    def take(self, experts: np.ndarray) -> Self:
        """A panel of the experts at these sorted positions."""

    def any_reads_raw_rows(self, experts: np.ndarray) -> bool:
        """Whether any of these experts needs X as it came."""
        return False

    def weighted_tree_sums(self, experts: np.ndarray, weights: np.ndarray) -> list[TreeSum]:
        return []

    def break_down_sum(
        self, table: PreparedTable, weights: np.ndarray, intercept: np.ndarray
    ) -> Breakdown | None:
        """`break_down` for a linear combiner."""
        return None

    def clip(self, combined: np.ndarray) -> np.ndarray:
        """Clip the combined prediction to the experts' bounds, if they have any."""
        return combined


@part("expert")
class Expert:
    name: str
    #: The models' predictions are averaged. There is one model, unless those of the folds are kept.
    models: list[Predictor]
    #: For a built-in expert, this is an unfitted estimator with the parameters of the models.
    estimator: BaseEstimator | None

    def predict(self, table: PreparedTable) -> np.ndarray:
        with blamed_on(self.name):
            answers = [model.predict(table) for model in self.models]
        if len(answers) == 1:
            return answers[0]
        return np.sum([answer / len(answers) for answer in answers], axis=0)


@part("pool")
class Pool(Panel):
    experts: list[Expert]

    def predict(self, table: PreparedTable, experts: np.ndarray | None = None) -> np.ndarray:
        asked = self if experts is None else self.take(experts)
        return np.stack([expert.predict(table) for expert in asked.experts], axis=1)

    def take(self, experts: np.ndarray) -> Self:
        return type(self)([self.experts[expert] for expert in experts])

    def any_reads_raw_rows(self, experts: np.ndarray) -> bool:
        return any(self.experts[expert].models[0].reads_raw_rows for expert in experts)

    def weighted_tree_sums(self, experts: np.ndarray, weights: np.ndarray) -> list[TreeSum]:
        return [
            replace(tree_sum, weight=weight / len(expert.models))
            for expert, weight in zip(self.take(experts).experts, weights, strict=True)
            for model in expert.models
            for tree_sum in model.tree_sums()
        ]


@part("ensemble")
class Ensemble(Predictor):
    names: list[str]
    experts: Panel
    #: The positions of the experts that the combiner reads. `predict` does not ask the others.
    active: np.ndarray
    combiner: Combination
    #: Each expert's weight, or NaN if the combiner has none.
    weights: np.ndarray
    #: If the combiner is linear in the experts' values or logits: their weights and its intercept.
    linear_form: tuple[np.ndarray, np.ndarray] | None
    #: If the combiner does not minimise the model's loss, this recalibrates its output to do so.
    recalibration: Stack | None

    def ask(self, table: PreparedTable, experts: np.ndarray) -> np.ndarray:
        """The predictions of the experts at those positions."""
        predictions = self.experts.predict(table, experts)
        check_answers(
            predictions, [self.names[one] for one in experts], self.combiner.allows_missing
        )
        return predictions

    def predict(self, table: PreparedTable) -> np.ndarray:
        return self._combined(self.ask(table, self.active), table)

    def _combined(self, predictions: np.ndarray, table: PreparedTable) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            combined = self.combiner.combine(predictions, table)
            if self.recalibration is not None:
                combined = self.recalibration.combine(combined[:, None], None)
        if not self.combiner.allows_missing:
            check_combined(combined)
        return self.experts.clip(combined)

    def predict_with_experts(self, table: PreparedTable) -> tuple[np.ndarray, np.ndarray]:
        predictions = self.ask(table, self.active)
        combined = self._combined(predictions, table)
        return combined, with_answers(predictions, combined)

    @property
    def chooses_labels(self) -> bool:
        return isinstance(self.combiner, AdaptedCombiner)

    def predict_labels(self, table: PreparedTable) -> np.ndarray:
        assert isinstance(self.combiner, AdaptedCombiner)
        return self.combiner.labels(self.ask(table, self.active), table)

    @cached_property
    def reads_raw_rows(self) -> bool:
        return self.experts.any_reads_raw_rows(self.active) or self.combiner.reads_raw_rows

    def break_down(self, table: PreparedTable) -> Breakdown | None:
        return self.linear_form and self.experts.break_down_sum(table, *self.linear_form)

    def tree_sums(self) -> list[TreeSum]:
        weights = np.nan_to_num(self.weights[self.active], nan=1 / len(self.active))
        return self.experts.weighted_tree_sums(self.active, weights)

    def pruned(self) -> Self:
        """The ensemble with only its active experts."""
        kept, form = self.active, self.linear_form
        return replace(
            self,
            names=[self.names[expert] for expert in kept],
            experts=self.experts.take(kept),
            active=np.arange(len(kept)),
            weights=self.weights[kept],
            linear_form=form and (form[0][kept], form[1]),
        )


def with_answers(predictions: np.ndarray, combined: np.ndarray) -> np.ndarray:
    """The experts' values, with the combined one where an expert gave no answer."""
    return np.where(np.isnan(predictions), combined[:, None], predictions)


def check_answers(predictions: np.ndarray, names: list[str], allow_missing: bool) -> None:
    if np.isfinite(predictions).all():
        return
    if (bad := np.isinf(predictions) if allow_missing else ~np.isfinite(predictions)).any():
        entry = np.unravel_index(bad.argmax(), bad.shape)
        fault = "infinity" if np.isinf(predictions[entry]) else "NaN"
        raise ValueError(
            f"Expert {names[entry[1]]!r} predicted {fault}. Mend or drop it. (The combiners Mean, "
            "Vote, CFEnsemble and FactorPool read NaN as no answer.)"
        )


def check_combined(combined: np.ndarray) -> None:
    if not np.isfinite(combined).all():
        raise ValueError(
            f"The combination overflows in row {np.argwhere(~np.isfinite(combined))[0, 0]}, "
            "whose predictions are far beyond those of fit. Check the experts."
        )
