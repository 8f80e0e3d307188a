"""Fitting a combiner to the experts' out-of-fold predictions, and judging it on unseen rows."""

import copy
import warnings
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import has_fit_parameter

from consensio._core.checks import check_flag
from consensio._core.delegation import fit_accepts, seeded_clone
from consensio._core.estimator import is_built_in
from consensio._core.folds import TooFewRowsError, average_held_out, is_fold_count, may_number_rows
from consensio._data.dataset import Dataset
from consensio._data.validation import Validation
from consensio._learn.learner import Combined, Learned, Learner
from consensio._model.adapted import AdaptedCombiner
from consensio._model.ensemble import Ensemble, Panel, check_answers, with_answers
from consensio._model.model import Summary
from consensio._model.quantiles import Predicted
from consensio._model.stacks import Combination, Stack
from consensio._model.table import PreparedTable
from consensio._objective.objective import Objective
from consensio.combiners.base import CLASSIFICATION, REGRESSION, Combiner
from consensio.combiners.names import BY_NAME
from consensio.combiners.stacks import LossStack

# Cross-fitting the combiner only measures its errors, so these limits keep it cheap.
_ROWS_FOR_TWO_FOLDS = 2000
_MAX_FOLD_ROWS = 5000
_PART_FOLDS = 3


@dataclass(frozen=True)
class Experts(Learned):
    """Fitted experts. `out_of_fold` is (rows, experts[, classes]), and covers only `rows`."""

    predictor: Panel
    rows: np.ndarray
    names: list[str]
    #: Each expert's time to fit.
    seconds: np.ndarray
    #: Whether each expert read the ensemble's prepared table, rather than X as it came.
    share_table: np.ndarray
    #: The combiner, which is seeded but not yet fitted.
    combiner: BaseEstimator

    def take(self, places: np.ndarray) -> Self:
        return replace(self, rows=self.rows[places], out_of_fold=self.out_of_fold[places])


@dataclass(frozen=True, eq=False, kw_only=True)
class EnsembleLearner(Learner):
    """The base of the learners that have a combiner. A subclass's `fit` returns `Experts`."""

    combiner: BaseEstimator
    refit: bool

    @property
    def given_combiner(self) -> BaseEstimator:
        return self.combiner

    @property
    def passes_raw_rows(self) -> bool:
        return not is_built_in(self.combiner)

    def new_combiner(self, dataset: Dataset, validation: Validation) -> BaseEstimator:
        """A seeded clone of the user's combiner, set to the task."""
        check_flag("refit", self.refit)
        given, task = self.combiner, REGRESSION if dataset.classes is None else CLASSIFICATION
        if isinstance(given, type) or not hasattr(given, "fit"):
            raise TypeError(f"combiner={given!r} must be an instance, or one of {list(BY_NAME)}.")
        combiner = seeded_clone(given, validation.random)
        if getattr(combiner, "task", None) == "auto":
            combiner.task = task
        if isinstance(combiner, Combiner) and combiner._known_task() != task:
            suitable = [name for name, kind in BY_NAME.items() if task in kind._tasks]
            raise ValueError(f"combiner={given!r} is not for {task}. Use one of {suitable}.")
        if not fit_accepts(combiner, "inputs"):
            raise TypeError(
                f"{type(combiner).__name__} is not a combiner: its fit takes no `inputs`. Wrap a "
                "scikit-learn estimator in Stacking(final_estimator=...)."
            )
        if dataset.unlabeled is not None and not has_fit_parameter(combiner, "unlabeled"):
            raise ValueError(
                f"{type(combiner).__name__} cannot use X_unlabeled. Pass combiner='factor_pool' "
                "or 'cf', or leave X_unlabeled out."
            )
        return combiner

    def combine(self, learned: Learned, dataset: Dataset, validation: Validation) -> Combined:
        assert isinstance(learned, Experts)
        experts, n_rows, validation = learned, len(dataset), validation.by_window()
        check_answers(
            experts.out_of_fold, experts.names, _trait(experts.combiner, "_allows_missing", True)
        )
        if len(experts.rows) < n_rows:
            dataset = replace(dataset, positions=dataset.numbers)
            dataset, validation = dataset.take(experts.rows), validation.take(experts.rows)
        # Rescale the weights to average 1, unless the user chose every expert and the combiner.
        # In that case they stay frequency weights, as in scikit-learn.
        as_chosen = isinstance(experts.combiner, type(self.combiner))
        if dataset.weights is not None and (experts.share_table.any() or not as_chosen):
            dataset = replace(dataset, weights=dataset.unit_weights)
        combiner = fit_combiner(experts, dataset, validation, **_unlabeled(experts, dataset))
        ensemble = assemble(experts.predictor, experts.names, combiner, all(experts.share_table))
        objective = dataset.objective
        if objective.is_robust and not objective.has_corner:
            scaled = objective.scaled_to_best(experts.out_of_fold, dataset.y, dataset.unit_weights)
            dataset = replace(dataset, objective=scaled)

        combined = cross_fitted = self.cross_fit(experts, dataset, validation)
        if cross_fitted is None:
            cross_fitted = np.full_like(experts.out_of_fold[:, 0], np.nan)
        judged = Predicted(cross_fitted, None, dataset.table.values)
        if dataset.classes is None:
            active = experts.out_of_fold.take(ensemble.active, axis=1)
            if combined is None:
                combined = ensemble.combiner.combine(active, dataset.table)
            if not (objective.is_standard or _trait(combiner, "_follows_objective")):
                ensemble = replace(ensemble, recalibration=_recalibrate(combined, dataset))
            order = _shuffled_rows(experts, dataset, validation)
            judged = Predicted(
                combined[order], with_answers(active, combined)[order], judged.inputs
            )

        losses = _expert_losses(experts, dataset)
        summary = Summary(dataset.numbers, losses, combiner, experts.seconds)
        out_of_fold = average_held_out(n_rows, [(experts.rows, cross_fitted)])
        return Combined(ensemble, out_of_fold, dataset, validation, judged, summary)

    def cross_fit(
        self, experts: Experts, dataset: Dataset, validation: Validation
    ) -> np.ndarray | None:
        """Each row's combined prediction, by a combiner that was fitted without it.

        The result is None if a fold has too few rows for the combiner, or the combiner gives no
        probabilities.
        """
        if dataset.classes is not None and not hasattr(experts.combiner, "predict_proba"):
            return None
        try:
            n_folds, parts = 2 if len(dataset) >= _ROWS_FOR_TWO_FOLDS else 3, []
            for train, test in _for_combiner(experts.combiner, dataset, validation).folds(n_folds):
                train = np.sort(validation.random.permutation(train)[:_MAX_FOLD_ROWS])
                some = experts.take(train), dataset.take(train), validation.take(train)
                asked = experts.out_of_fold[test], dataset.table.take(test)
                parts.append((test, combine_by_part(*some, *asked)))
        except TooFewRowsError as error:
            if _delegates(experts.combiner):
                warnings.warn(
                    f"{experts.combiner!r} cannot be fitted on a part of the rows ({error}). So "
                    "held_out_loss_ is NaN, and intervals may be too narrow. Use more rows, or "
                    "another combiner.",
                    stacklevel=2,
                )
            return None
        return average_held_out(len(dataset), parts)


def _trait(combiner: BaseEstimator, name: str, default: bool = False) -> bool:
    """One of the flags of `Combiner`, which a user's own combiner need not have."""
    return getattr(combiner, name, default)


def fit_combiner(
    experts: Experts, dataset: Dataset, validation: Validation, **extra: object
) -> BaseEstimator:
    """A clone of the experts' combiner, fitted to their predictions for the rows of `dataset`."""
    combiner, y = clone(experts.combiner, safe=False), dataset.y
    if dataset.classes is not None:
        y = dataset.classes[y]
        # Given `classes`, our combiners skip the test of whether y looks continuous.
        needed = isinstance(combiner, Combiner) or len(np.unique(dataset.y)) < len(dataset.classes)
        if needed and has_fit_parameter(combiner, "classes"):
            extra["classes"] = dataset.classes
    predictions = experts.out_of_fold[_shuffled_rows(experts, dataset, validation)]
    # Users' experts are not shuffled: rows with equal encoded inputs may differ in raw columns.
    predictions[:, ~experts.share_table] = experts.out_of_fold[:, ~experts.share_table]
    inputs = AdaptedCombiner(combiner).inputs(dataset.table)
    groups = _for_combiner(combiner, dataset, validation).groups
    combiner.fit(
        predictions, y, inputs=inputs, sample_weight=dataset.weights, groups=groups, **extra
    )
    return combiner


def combine_by_part(
    experts: Experts,
    dataset: Dataset,
    validation: Validation,
    predictions: np.ndarray,
    table: PreparedTable,
) -> np.ndarray:
    """The `predictions` for `table`, combined by a clone that is fitted to a part of the rows."""
    parameters = experts.combiner.get_params() if hasattr(experts.combiner, "get_params") else {}
    # Splits that index all the rows do not apply to a subset, so a number of folds replaces them.
    folds = {
        name: _PART_FOLDS
        for name, value in parameters.items()
        if name.rpartition("__")[2] == "cv" and may_number_rows(value)
    }
    if folds:
        experts = replace(experts, combiner=clone(experts.combiner).set_params(**folds))
    try:
        return AdaptedCombiner(fit_combiner(experts, dataset, validation)).combine(
            predictions, table
        )
    except ValueError as error:
        # All the rows were just accepted, so a ValueError on a subset means that it is too small.
        if _delegates(experts.combiner):
            raise TooFewRowsError(str(error)) from error
        raise


def without_idle_experts(combiner: BaseEstimator) -> tuple[np.ndarray | None, BaseEstimator]:
    """The positions of the experts that a combiner reads, and a copy that takes only those."""
    if not isinstance(combiner, Combiner):
        return None, combiner
    if len(active := combiner._needed()) < combiner.n_features_in_:
        combiner = copy.copy(combiner)
        combiner._keep(active)
    return active, combiner


def assemble(experts: Panel, names: list[str], combiner: BaseEstimator, built_in: bool) -> Ensemble:
    """Build the `Ensemble`. A built-in combiner may skip input checks for `built_in` experts."""
    active, kept = without_idle_experts(combiner)
    combination: Combination = AdaptedCombiner(kept, _trait(kept, "_allows_missing", True))
    if built_in and is_built_in(kept):
        combination = kept._combination()
    weights = getattr(combiner, "weights_", ())
    weights = (
        np.array(weights) if np.shape(weights) == (len(names),) else np.full(len(names), np.nan)
    )
    linear_form = combiner._linear_form() if isinstance(combiner, Combiner) else None
    active = np.arange(len(names)) if active is None else active
    return Ensemble(names, experts, active, combination, weights, linear_form, None)


def pruned(ensemble: Ensemble, summary: Summary) -> tuple[Ensemble, Summary]:
    """The ensemble and its summary, without the experts that the combiner does not read."""
    kept = ensemble.active
    if len(kept) == len(ensemble.names):
        return ensemble, summary
    return ensemble.pruned(), replace(
        summary,
        expert_losses=summary.expert_losses[[*kept, -1]],
        combiner=without_idle_experts(summary.combiner)[1],
        seconds=None if summary.seconds is None else summary.seconds[kept],
    )


def _unlabeled(experts: Experts, dataset: Dataset) -> dict[str, object]:
    if dataset.unlabeled is None:
        return {}
    table = PreparedTable.read(dataset.unlabeled, dataset.header, dataset.table.encoder)
    arguments = {
        "unlabeled": experts.predictor.predict(table),
        "unlabeled_inputs": dataset.unlabeled,
    }
    return {
        name: one for name, one in arguments.items() if has_fit_parameter(experts.combiner, name)
    }


def _for_combiner(combiner: BaseEstimator, dataset: Dataset, validation: Validation) -> Validation:
    # A combiner that tunes itself holds out rows with equal inputs together. If its `cv` is a
    # splitter, the groups stay as they are, since the user chose it for those.
    joins = _trait(combiner, "_holds_groups_out") and is_fold_count(getattr(combiner, "cv", None))
    return validation.with_equal_inputs_joined(dataset.table.values) if joins else validation


def _shuffled_rows(experts: Experts, dataset: Dataset, validation: Validation) -> np.ndarray:
    """A permutation that shuffles the predictions within each large set of rows with equal inputs.

    It keeps a combiner from reading a row's target out of its leave-one-out prediction.
    """
    order = np.arange(len(dataset))
    if _trait(experts.combiner, "_amplifies_differences") and experts.share_table.any():
        # Averaging within a set would not do: a stack would give huge weights to nearly constant
        # experts.
        random = np.random.default_rng(0)
        for members in validation.large_equal_sets(dataset.table.values):
            order[members] = random.permutation(members)
    return order


def _recalibrate(combined: np.ndarray, dataset: Dataset) -> Stack:
    """Fit a one-input stack that recalibrates `combined` to the loss, and apply it in place."""
    known = np.isfinite(combined)
    arguments = combined[known, None], dataset.y[known]
    stack = LossStack(dataset.objective).fit(*arguments, sample_weight=dataset.unit_weights[known])
    combined[known] = stack.predict(combined[known, None])
    return stack._combination()


def loss_where_answered(
    predictions: np.ndarray, y: np.ndarray, weights: np.ndarray, objective: Objective
) -> float:
    """The loss over the rows that have weight and a prediction, or NaN if there are none."""
    answered = ~np.isnan(predictions.reshape(len(predictions), -1)).any(axis=1)
    answered &= weights > 0
    if not answered.any():
        return np.nan
    return objective.summary(y[answered], predictions[answered], weights[answered])


def _expert_losses(experts: Experts, dataset: Dataset) -> np.ndarray:
    """Each expert's out-of-fold loss, and last the loss of their plain mean."""
    predictions, objective = experts.out_of_fold, dataset.objective
    if objective.log_link:
        least = objective.least_prediction(dataset.y, dataset.unit_weights)
        predictions = np.where(predictions <= 0, least, predictions)
    mean = np.ma.masked_invalid(predictions).mean(axis=1).filled(np.nan)
    return np.array(
        [
            loss_where_answered(one, dataset.y, dataset.unit_weights, objective)
            for one in (*predictions.swapaxes(0, 1), mean)
        ]
    )


def _delegates(combiner: BaseEstimator) -> bool:
    """Whether it is one of our combiners, with an estimator or a metric that the user chose."""
    return isinstance(combiner, Combiner) and any(
        (hasattr(value, "fit") and not is_built_in(value))
        or (name == "scoring" and value is not None)
        or (name == "loss" and callable(value))
        for name, value in combiner.get_params().items()
    )
