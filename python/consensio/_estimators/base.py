"""What every table model offers. Its whole fitted state is one `Model`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import Bunch, Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from consensio._core.checks import Seed
from consensio._core.estimator import estimator
from consensio._core.inputs import (
    Table,
    as_rows,
    check_input_features,
    count_rows,
    frame_labels,
)
from consensio._core.results import ResultTable
from consensio._data.budget import Budget
from consensio._data.encoding import Kinds
from consensio._estimators.targets import (
    as_figures,
    as_first,
    as_list,
    as_mean,
    as_one_check,
    as_one_explanation,
    as_one_table,
    findings_table,
    for_each_target,
    prefixed,
    side_by_side,
)
from consensio._explain.reasons import explain, importances
from consensio._fit.pipeline import fit_targets
from consensio._fit.reading import groups_by_name, read_rows, targets_in
from consensio._learn.ensemble import without_idle_experts
from consensio._learn.learner import AUTO, Learner
from consensio._model.adapted import AdaptedCombiner
from consensio._model.cases import expectations, key_columns
from consensio._model.ensemble import Ensemble
from consensio._model.model import Model, Summary, Targets
from consensio._model.table import PreparedTable
from consensio._parsing.containers import find_labels
from consensio.combiners.names import named_combiner

NOT_VALIDATED = "it is an expert of an ensemble, or an earlier release saved it"
#: The parameters that every table model has, for its docstring.
TABLE_DOC = """columns : dict, optional
        Kinds for some columns, by label or position: "number", "category", "text", "tags",
        "date", "drop", a `strftime` format, "1,234.5" or "1.234,5". The others are inferred.
    time, subject : column name, None or "auto", default="auto"
        The date or number that orders the rows, and the column that says whose they are. Later
        dates and new subjects then get answers and intervals that were validated on such rows.
        "auto" searches for both, if `cv` is not a splitter and every expert is built in.
    random_state : int or RandomState, optional
        Seeds the splits, and every part that has no seed of its own."""


#: The parameters that every table classifier has.
CLASSIFIER_DOC = """class_weight : dict or "balanced", optional
        For the classifier: multiplies the weights of each class's rows.
    decision : str, scorer or dict, optional
        For the classifier: what `predict` optimises. A scorer or its name, such as "f1", sets the
        `threshold_` of two classes. Costs are given as `{(true, predicted): cost}`, in which any
        other mistake costs 1. It never changes `predict_proba`."""


def _is_ensemble(shell: "TableModel") -> bool:
    return shell._current_combiner() is not None


def combiner_has(method: str) -> Callable[["TableModel"], bool]:
    return lambda shell: hasattr(shell._current_combiner(), method)


@estimator()
class TableModel(BaseEstimator, ABC):
    """The base of the table models. A subclass declares parameters and implements `_learner`."""

    columns: Kinds | None = None
    time: Hashable = AUTO
    subject: Hashable = AUTO
    random_state: Seed = None

    _takes_several_targets = False
    # With several targets, only the first model warns of drift, so that no warning is repeated.
    _warns_of_drift = True
    # Request `groups` by default, so that an outer cross-validation passes them to the inner folds.
    __metadata_request__fit: ClassVar = {"groups": True}

    @abstractmethod
    def _learner(self) -> Learner: ...

    def fit(
        self,
        X: Table,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | Hashable = None,
    ) -> Self:
        """Read the table, and fit the model.

        Parameters
        ----------
        X : data frame, array or list of dicts, of shape (rows, columns)
        y : array-like of shape (rows,)
            The Consensus and KFCBoost estimators also take several targets, as (rows, targets).
        sample_weight : array-like of shape (rows,), optional
            Only their proportions matter, except to an estimator of your own, such as `Ridge`.
        groups : array-like of shape (rows,), or a column's name, optional
            Rows of one group are never on both sides of an inner split. A named column is not used
            as a feature.
        """
        return self._fit(X, y, sample_weight, groups)

    def _fit(
        self,
        X: Table,
        y: ArrayLike,
        weights: ArrayLike | None,
        groups: ArrayLike | Hashable,
        unlabeled: Table = None,
    ) -> Self:
        groups, dropped = groups_by_name(X, groups)
        learner = self._dropping(dropped)._learner()
        budget = Budget.after(learner.time_limit)
        targets = targets_in(y, several=self._takes_several_targets)
        read = read_rows(learner, X, targets, weights, groups, classify=is_classifier(self))
        read = [(replace(dataset, unlabeled=unlabeled), validation) for dataset, validation in read]
        return self._keep(fit_targets(learner, read, budget))

    def _keep(self, models: list[Model]) -> Self:
        self._model: Model | Targets = models[0] if len(models) == 1 else Targets(models)
        self.__dict__.pop("metadata_", None)
        return self

    def _dropping(self, dropped: Kinds) -> Self:
        """This estimator, or a shallow copy whose `columns` also drops the `dropped` ones."""
        if not dropped:
            return self
        shell = object.__new__(type(self))
        shell.__dict__.update(vars(self), columns={**(self.columns or {}), **dropped})
        return shell

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    @property
    def _fitted(self) -> Model:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        if isinstance(self._model, Targets):
            raise AttributeError("This model has several targets. Ask each of its estimators_.")
        return self._model

    @property
    def _models(self) -> list[Model]:
        """The fitted model of each target."""
        several = vars(self).get("_model")
        return several.models if isinstance(several, Targets) else [self._fitted]

    def _read(self, X: Table) -> PreparedTable:
        """Encode the rows to predict, and warn if they have clearly drifted since `fit`."""
        table, profiles = self._fitted.read(X), self._fitted.profiles
        if profiles is not None and self._warns_of_drift:
            profiles.warn_if_broken(table)
        return table

    def _targets_like(self, y: Any) -> list[Any]:
        """The columns of `y` in the order of the targets of `fit`, by label if both have them."""
        names = self.target_names_
        given = targets_in(y, several=len(names) > 1)
        by_label = names != list(range(len(names))) or set(names) <= set(given)
        if len(names) > 1 and frame_labels(y) is not None and by_label:
            return [list(given.values())[place] for place in find_labels(list(given), names)]
        if len(given) != len(names):
            raise ValueError(
                f"y has {len(given)} column(s), and this model {len(names)} target(s)."
            )
        return list(given.values())

    def _holding(self, model: Model) -> Self:
        """A shallow copy of this estimator, with `model` as its fitted state."""
        shell = object.__new__(type(self))
        shell.__dict__.update(vars(self), _model=model)
        return shell

    @property
    def estimators_(self) -> list[Self]:
        """With several targets, a fitted estimator for each."""
        models = _present(self._models if len(self._models) > 1 else None, "it has one target")
        return [self._holding(model) for model in models]

    @property
    def target_names_(self) -> list[Hashable | None]:
        """The name of each target, or its position. A lone target with no name has None."""
        return [None if one.target is None else one.target.name for one in self._models]

    @property
    @for_each_target(as_first)
    def n_features_in_(self) -> int:
        """The number of columns in `fit`."""
        return _present(self._fitted.n_columns, "X had no columns")

    @property
    @for_each_target(as_first)
    def feature_names_in_(self) -> np.ndarray:
        """The labels of the columns in `fit`, if all were strings."""
        labels = self._fitted.labels
        named = labels is not None and all(isinstance(label, str) for label in labels)
        return _present(np.array(labels, object) if named else None, "X had no column names")

    @property
    @for_each_target(as_list)
    def classes_(self) -> np.ndarray:
        """A classifier's classes, in sorted order."""
        return _present(self._fitted.classes, "it is a regressor")

    @property
    @for_each_target(as_first)
    def columns_(self) -> Bunch:
        """How each input column was read (for the first target): its `name`, `kind` and `note`."""
        encoder = _present(self._fitted.encoder, "only its own experts read X")
        return ResultTable(
            name=encoder.column_names, kind=list(encoder.kinds), note=list(encoder.notes)
        )

    @property
    @for_each_target(as_list)
    def time_(self) -> Hashable | None:
        """The column that was used as the time, or None."""
        return key_columns(self._fitted)[0]

    @property
    @for_each_target(as_list)
    def subject_(self) -> Hashable | None:
        """The column that was used as the subject, or None."""
        return key_columns(self._fitted)[1]

    @property
    @for_each_target(as_one_table)
    def validation_(self) -> Bunch:
        """Each `case`'s `loss`, its `standard_error`, and the best constant's `baseline_loss`.

        A case is a kind of new row. The table lists those that apply, out of "shuffled",
        "duplicate", "new_subject" and "future". Squared error is given as the RMSE.
        """
        losses = _present(self._fitted.validation or None, NOT_VALIDATED)
        return ResultTable(
            case=[one.case for one in losses],
            loss=np.array([one.loss for one in losses]),
            standard_error=np.array([one.standard_error for one in losses]),
            baseline_loss=np.array([one.baseline_loss for one in losses]),
        ).with_remarks(expectations(self._fitted))

    @property
    @for_each_target(as_list)
    def held_out_rows_(self) -> np.ndarray:
        """The positions of the training rows on which the whole model was validated."""
        return _present(self._fitted.held_out, NOT_VALIDATED).rows

    @property
    @for_each_target(as_list)
    def held_out_predictions_(self) -> np.ndarray:
        """The out-of-fold values or probabilities of `held_out_rows_`.

        An ensemble's combiner is cross-fitted too.
        """
        held_out = _present(self._fitted.held_out, NOT_VALIDATED)
        return _present(held_out.predictions, NOT_VALIDATED)

    @property
    @for_each_target(as_figures)
    def held_out_loss_(self) -> float:
        """The loss of `held_out_predictions_`, or NaN if rows are too few to cross-fit.

        The loss is measured on later dates if `time` names a column, and otherwise on new subjects
        if `subject` names one or `groups` were given.
        """
        return _present(self._fitted.held_out, NOT_VALIDATED).loss

    @for_each_target(as_one_check)
    def check(self, X: Table) -> Bunch:
        """Which columns of a batch no longer look as they did in `fit`.

        Returns
        -------
        Bunch
            A table with a row for each column in use. `shifted` says whether its change is large
            and beyond chance, and `note` what changed. `missing` and `unseen` are the shares of
            missing values, and of new levels or unparsable values. `distance`, from 0 to 1, is the
            Kolmogorov-Smirnov statistic for numbers and the total variation distance for
            categories. Later dates and new subjects do not count as a shift.
        """
        if (profiles := self._fitted.profiles) is None:
            raise ValueError(
                "This model kept no summary of its columns: X was no table, or "
                f"{NOT_VALIDATED}. Fit it again."
            )
        if not count_rows(X := as_rows(X)):
            raise ValueError("X has no rows. Give a batch of one row or more.")
        return findings_table(profiles.check(X, profiles.columns))

    @for_each_target(as_one_explanation)
    def explain(self, X: Table) -> Bunch:
        """Each row's prediction, split among the input columns.

        Returns
        -------
        Bunch
            `baseline` plus the sum of a row's `contributions`, which are (rows, columns), gives
            `predict`, or for two classes the second class's log odds. With more classes both have a
            last axis of classes, and the sum's softmax is `predict_proba`. `columns` has the names.
            KFCBoost, and KFC with its built-in models and a linear combiner, add each row's
            `clusters`. The other models' contributions are Shapley values. Several targets add a
            last axis, or give lists if any has three classes or more.
        """
        return explain(self._fitted, self._fitted.read(X))

    @property
    @for_each_target(as_mean)
    def feature_importances_(self) -> np.ndarray:
        """Each input column's share of the mean absolute contribution, over 100 training rows."""
        return importances(self._fitted)

    def __dir__(self) -> list[str]:
        """Avoid computing the importances: scikit-learn's `__dir__` evaluates every attribute."""
        if not self.__sklearn_is_fitted__() or self._models[0].examples is None:
            return super().__dir__()
        return [*dir(self._without_examples()), "feature_importances_"]

    def _get_fitted_attr_html(self, doc_link: str = "") -> object:
        """Avoid computing the importances when scikit-learn displays the model in a notebook."""
        return BaseEstimator._get_fitted_attr_html(self._without_examples(), doc_link)

    def _without_examples(self) -> Self:
        if not self.__sklearn_is_fitted__():
            return self
        return self._holding(self._models[0])._keep(
            [replace(one, examples=None) for one in self._models]
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.target_tags.multi_output = self._takes_several_targets
        if tags.classifier_tags is not None:
            tags.classifier_tags.multi_label = self._takes_several_targets
        return tags

    # The rest is for ensembles: the Consensus and KFC estimators.

    def _current_combiner(self) -> BaseEstimator | None:
        if not self.__sklearn_is_fitted__():
            return self._learner().given_combiner
        summary = self._models[0].summary
        return None if summary is None else summary.combiner

    @property
    def _summary(self) -> Summary:
        return _present(self._fitted.summary, "it is no ensemble")

    @property
    def _ensemble(self) -> Ensemble:
        predictor = self._fitted.predictor
        return _present(predictor if isinstance(predictor, Ensemble) else None, "it is no ensemble")

    @property
    def combiner_(self) -> BaseEstimator:
        """An ensemble's fitted combiner."""
        return self._summary.combiner

    @property
    def expert_names_(self) -> list[str]:
        """The names of an ensemble's experts."""
        return list(self._ensemble.names)

    @available_if(_is_ensemble)
    @for_each_target(as_one_table)
    def summary(self) -> Bunch:
        """Each expert's out-of-fold loss, weight and time, with a last row for the plain mean.

        Returns
        -------
        Bunch
            Columns for a data frame: `expert`, `loss` (the model's own, with squared error as the
            RMSE), `weight` (NaN if the combiner has no weight for each expert) and `seconds` of
            fitting. It prints as a table, with the loss to expect on each kind of row.
        """
        names, seconds = self._ensemble.names, self._summary.seconds
        seconds = np.full(len(names), np.nan) if seconds is None else seconds
        return ResultTable(
            expert=[*names, "plain mean"],
            loss=self._summary.expert_losses.copy(),
            weight=np.append(self._ensemble.weights, np.nan),
            seconds=np.append(seconds, seconds.sum()),
        ).with_remarks(expectations(self._fitted))

    @available_if(combiner_has("neighbors"))
    @for_each_target(as_list)
    def neighbors(self, X: Table, n_neighbors: int = 5) -> tuple[np.ndarray, np.ndarray]:
        """The training rows that each prediction leans on most, if the combiner has a kernel.

        Returns
        -------
        rows : ndarray of shape (rows, n_neighbors)
            Positions in the X given to `fit`, heaviest first.
        weights : ndarray of shape (rows, n_neighbors)
            Each neighbour's share of the kernel weight.
        """
        rows, weights = self._ask_combiner("neighbors", X, n_neighbors=n_neighbors)
        return self._summary.rows[rows], weights

    def _ask_combiner(self, method: str, X: Table, **options: object) -> Any:
        """The combiner's `method`, on the active experts' predictions for X."""
        table, ensemble, combiner = self._fitted.read(X), self._ensemble, self.combiner_
        if len(ensemble.active) < len(ensemble.names):
            combiner = without_idle_experts(combiner)[1]
        inputs = AdaptedCombiner(combiner).inputs(table)
        return getattr(combiner, method)(
            ensemble.ask(table, ensemble.active), inputs=inputs, **options
        )

    @for_each_target(side_by_side)
    def _expert_columns(self, X: Table) -> np.ndarray:
        table, ensemble = self._fitted.read(X), self._ensemble
        predictions = ensemble.ask(table, np.arange(len(ensemble.names)))
        if predictions.shape[2:] == (2,):
            return predictions[:, :, 1]
        return predictions.reshape(len(predictions), -1)

    @for_each_target(prefixed)
    def _expert_column_names(self, input_features: ArrayLike | None) -> np.ndarray:
        names, classes = self._ensemble.names, self._fitted.classes
        check_input_features(self, input_features)
        if classes is not None and len(classes) > 2:
            names = [f"{name}_{label}" for name in names for label in classes]
        return np.array(names, dtype=object)


_Value = TypeVar("_Value")


def _present(value: _Value | None, reason: str) -> _Value:
    if value is None:
        raise AttributeError(f"This model lacks that attribute, since {reason}.")
    return value


def combiner_object(given: str | BaseEstimator | None, default: str) -> BaseEstimator:
    chosen = default if given is None else given
    return named_combiner(chosen) if isinstance(chosen, str) else chosen


def with_combiner_object(
    shell: BaseEstimator, parameters: dict[str, Any], default: str
) -> dict[str, Any]:
    """Arguments of `set_params`, in which `combiner__...` can reach a combiner given by name."""
    if not any(name.startswith("combiner__") for name in parameters):
        return parameters
    return parameters | {
        "combiner": combiner_object(parameters.get("combiner", shell.combiner), default)
    }
