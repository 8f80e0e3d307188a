"""Named experts and a combiner."""

import copy
from dataclasses import replace
from typing import Any, ClassVar, Self

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import Bunch, Tags, get_tags
from sklearn.utils.validation import check_is_fitted

from consensio._core import (
    Seed,
    Table,
    as_rows,
    atomic_fit,
    check_columns,
    check_libraries,
    is_fold_count,
)
from consensio._ensemble import (
    ClassWeight,
    Constraints,
    Ensemble,
    EnsembleClassifier,
    EnsembleRegressor,
    HeldOut,
    TableModel,
    Training,
    check_combiner,
    column_labels,
    constrained,
    fit_experts,
    group_copies,
    input_signs,
    prepare,
    shares_table,
)
from consensio._explain import TreePart
from consensio._loss import LogLoss, SquaredError
from consensio._table import Encoded, Kinds, PreparedTable, TableEncoder, as_frame, is_records
from consensio.combiners import LocalStack, LogPool, LossStack
from consensio.consensus._default import default_experts
from consensio.consensus._time_limit import (
    cut_for_combiner,
    cut_for_experts,
    cut_for_reading,
    leave_time_to_combine,
)

# Parameters added after the first release. Existing programs may use them as experts' names.
_LATER_PARAMETERS = {
    "time_limit",
    "columns",
    "loss",
    "quantile",
    "power",
    "class_weight",
    "monotonic_cst",
}


class _Consensus(Ensemble):
    _default_combiner: ClassVar[str] = "local_stack"

    estimators: list[tuple[str, BaseEstimator]] | None
    cv: object
    monotonic_cst: Constraints
    n_jobs: int | None
    verbose: bool

    def _check_size(self, training: Training) -> None:
        if any(shares_table(expert) for _, expert in self._checked_experts()):
            super()._check_size(training)

    def _load_libraries(self) -> None:
        for _, expert in self._checked_experts():
            check_libraries(expert)

    def _prepare_training(self, training: Training) -> Training:
        self._load_libraries()
        sharing = [shares_table(expert) for _, expert in self._checked_experts()]
        # The user's own experts and splits are meant for all the rows, whatever the time limit.
        if all(sharing) and is_fold_count(self.cv):
            return cut_for_experts(super()._prepare_training(cut_for_reading(training)))
        if any(sharing):
            return super()._prepare_training(training)
        self._check_columns(training.X, reset=True)
        encoder = TableEncoder(self._lenient_kinds(), lenient=True)
        try:
            columns = encoder.read(training.X)
        except (TypeError, ValueError):
            if self.columns is not None:
                raise
            # The experts read something else, such as documents or images.
            return self._split(training).with_table(PreparedTable(training.X, None))
        if is_regressor(self) or encoder.columns is not None or self.monotonic_cst is not None:
            return prepare(training, encoder, columns, self._split)
        # A classifier has no intervals, which are what would use the encoded columns.
        return self._split(group_copies(training, columns)).with_table(
            PreparedTable(training.X, None)
        )

    def _lenient_kinds(self) -> Kinds | None:
        """`columns`, and those that every expert is told to drop."""
        first, *others = (
            (expert.columns or {}) if isinstance(expert, TableModel) else {}
            for _, expert in self._checked_experts()
        )
        dropped = {
            key: "drop" for key in first if all(o.get(key) == "drop" for o in [first, *others])
        }
        return {**dropped, **(self.columns or {})} if dropped else self.columns

    def _split(self, training: Training) -> Training:
        frozen = all(isinstance(expert, FrozenEstimator) for _, expert in self._checked_experts())
        if frozen and is_fold_count(self.cv):
            return replace(training, fixed_splits=[(np.arange(0), np.arange(len(training.y)))])
        return super()._split(training)

    def _can_share_table(self) -> bool:
        # Its experts may need X as it came, and rows that `cv` holds out from them.
        return False

    def _new_combiner(self, training: Training) -> BaseEstimator:
        combiner, loss = super()._new_combiner(training), training.loss
        monotonic = input_signs(self, loss.n_classes) is not None
        # LocalStack's local correction aims at the conditional mean, and is not monotone.
        if type(combiner) is LocalStack and (
            monotonic or not isinstance(loss, SquaredError | LogLoss)
        ):
            return LogPool() if loss.n_classes else LossStack(loss)
        if monotonic:
            check_combiner(combiner)
        return combiner

    def _fit_experts(self, training: Training) -> HeldOut:
        experts = [(name, self._passed_on(expert)) for name, expert in self._checked_experts()]
        if (signs := input_signs(self, training.loss.n_classes)) is not None:
            experts = constrained(experts, signs, column_labels(self))
        self._experts, held_out = fit_experts(
            experts,
            leave_time_to_combine(training),
            user_splits=not is_fold_count(self.cv),
            refit=self.refit,
            n_jobs=self.n_jobs,
            verbose=bool(self.verbose),
        )
        self.expert_names_ = [expert.name for expert in self._experts]
        self._default_pool = self.estimators is None
        frame = nw.from_native(training.X, eager_only=True, pass_through=True)
        self._frame_library = None if frame is training.X else frame.implementation.value
        return cut_for_combiner(held_out, training)

    def _passed_on(self, expert: BaseEstimator) -> BaseEstimator:
        """One of our experts that reads X itself still follows this model's `columns`."""
        reads_itself = isinstance(expert, TableModel) and not shares_table(expert)
        if self.columns is None or not reads_itself or "columns" not in expert.get_params():
            return expert
        return clone(expert).set_params(columns={**self.columns, **(expert.columns or {})})

    def _prepare(self, X: Table) -> PreparedTable:
        check_is_fitted(self, "combiner_")
        if is_records(X) and self._frame_library and not all(e.shares_table for e in self._experts):
            # The user's experts were fitted on a frame, and may not know dicts.
            X = as_frame(self._arranged(X), self._frame_library)
        if any(expert.shares_table for expert in self._experts):
            return super()._prepare(X)
        X = as_rows(self._arranged(X))
        self._check_columns(X, reset=False)
        return PreparedTable(X, self._encoder)

    def _check_columns(self, X: Table, *, reset: bool) -> None:
        # One axis is a column of documents, or a mistake that the experts explain better.
        if getattr(X, "ndim", 2) != 1 and not is_records(X):
            check_columns(self, X, reset=reset)

    def _predict_experts(self, table: PreparedTable, experts: np.ndarray) -> np.ndarray:
        return np.stack([self._experts[expert].predict(table) for expert in experts], axis=1)

    def _reads_raw_rows(self) -> bool:
        voters = (self._experts[voter] for voter in self._voters)
        raw = (not one.shares_table or one.models[0]._reads_raw_rows() for one in voters)
        return any(raw) or super()._reads_raw_rows()

    def _passes_raw_rows(self) -> bool:
        experts = (expert for _, expert in self._checked_experts())
        return not all(map(shares_table, experts)) or super()._passes_raw_rows()

    def _tree_parts(self) -> list[TreePart]:
        weights = self.summary().weight
        weights = np.where(np.isnan(weights), 1 / len(self._voters), weights)
        return [
            replace(part, weight=weights[voter] / len(expert.models))
            for voter in self._voters
            if (expert := self._experts[voter]).shares_table
            for model in expert.models
            for part in model._tree_parts()
        ]

    def prune(self) -> Self:
        """A copy without the experts that have no say in predictions or intervals.

        It gives the same answers, and is smaller. `transform`, `summary` and `named_estimators_`
        then have only the experts that remain.
        """
        check_is_fitted(self, "combiner_")
        pruned = copy.copy(self)
        # The combiner must keep this very encoder, by which it knows a table that is prepared.
        pruned.combiner_ = copy.deepcopy(self.combiner_, {id(self._encoder): self._encoder})
        pruned._experts = [self._experts[expert] for expert in self._voters]
        pruned._keep_voters()
        if self.estimators is not None:
            kept = pruned.expert_names_
            pruned.estimators = [(n, e if n in kept else "drop") for n, e in self.estimators]
        return pruned

    @property
    def named_estimators_(self) -> Bunch:
        named = Bunch()
        for expert in self._experts:
            models = expert.models
            if self._default_pool and expert.shares_table:
                models = [_as_pipeline(model) for model in models]
            named[expert.name] = models[0] if len(models) == 1 else models
        return named

    def _named(self) -> dict[str, BaseEstimator]:
        """The experts by name, or nothing while `estimators` is not a list of pairs."""
        pairs = self.estimators if isinstance(self.estimators, list | tuple) else ()
        sound = all(
            isinstance(p, list | tuple) and len(p) == 2 and isinstance(p[0], str) for p in pairs
        )
        return dict(pairs) if sound else {}

    def _checked_experts(self) -> list[tuple[str, BaseEstimator]]:
        if self.estimators is None:
            return default_experts(self._task)
        named = self._named()
        experts = [(name, expert) for name, expert in named.items() if not _is_dropped(expert)]
        if not experts:
            raise ValueError(
                "estimators must be a list of (name, estimator) pairs, with at least one that is "
                "not 'drop', or None for the default pool."
            )
        reserved = set(self.get_params(deep=False)) - _LATER_PARAMETERS
        if len(named) < len(self.estimators or ()) or any(
            "__" in n or n in reserved for n in named
        ):
            raise ValueError(
                "The experts' names must be distinct, have no '__', and differ from "
                f"{sorted(reserved)}."
            )
        is_other_kind = is_classifier if is_regressor(self) else is_regressor
        for name, expert in experts:
            if isinstance(expert, type) or not hasattr(expert, "fit"):
                raise TypeError(f"Expert {name!r} must be an estimator instance, not {expert!r}.")
            if hasattr(expert, "__sklearn_tags__") and is_other_kind(expert):
                raise ValueError(f"Expert {name!r} is not for {self._task}. Replace it.")
        return experts

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters; with `deep`, also each expert and its own, under its name."""
        params = super().get_params(deep)
        for name, expert in self._named().items() if deep else ():
            params.setdefault(name, expert)
            if hasattr(expert, "get_params") and not isinstance(expert, type):
                params |= {f"{name}__{key}": value for key, value in expert.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters. An expert's name replaces it, and `name__parameter` reaches into it."""
        self.estimators = params.pop("estimators", self.estimators)
        if self.estimators is None:
            pool = default_experts(self._task)
            if dict(pool).keys() & {name.partition("__")[0] for name in params}:
                self.estimators = pool
        if replaced := (params.keys() & self._named().keys()) - self.get_params(deep=False).keys():
            self.estimators = [
                (name, params.pop(name) if name in replaced else expert)
                for name, expert in self._named().items()
            ]
        return super().set_params(**params)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        experts = [
            expert for expert in self._named().values() if hasattr(expert, "__sklearn_tags__")
        ]
        if experts:
            accepted = [get_tags(expert).input_tags for expert in experts]
            tags.input_tags.allow_nan = all(inputs.allow_nan for inputs in accepted)
            tags.input_tags.sparse = all(inputs.sparse for inputs in accepted)
        return tags


def _as_pipeline(model: TableModel) -> Pipeline:
    """The encoder, and then the model as an estimator of the encoded columns."""
    encoder, model = model._encoder, copy.copy(model)
    assert encoder is not None
    model._encoder = Encoded(encoder)
    model.n_features_in_ = model._encoder.n_features_in_
    model.__dict__.pop("feature_names_in_", None)
    return Pipeline([("table", encoder), ("model", model)])


def _is_dropped(expert: object) -> bool:
    return isinstance(expert, str) and expert == "drop"


class ConsensusRegressor(_Consensus, EnsembleRegressor):
    """Regressors, joined by a combiner that learns from their held-out predictions.

    Parameters
    ----------
    estimators : list of (str, estimator), optional
        The experts, which get X as it came. A `FrozenEstimator` is never refitted, and "drop"
        leaves one out. The default pool (a linear model, nearest neighbours, a forest, gradient
        boosting, a kernel machine and KFCBoost) takes raw tables.
    combiner : str or combiner, default="local_stack"
        A combiner from `consensio.combiners`, its name, or your own with the same methods. Under
        another `loss` or `monotonic_cst`, a plain non-negative stack replaces `LocalStack`.
    cv : int, splitter or iterable, default=5
        How rows are held out for the combiner. A number means shuffled folds that keep groups
        whole and classes balanced. This package's experts use it in place of a number of their own.
    refit : bool, default=True
        Whether to fit the experts again on all rows. Otherwise each predicts the mean of its
        splits' models; with `cv=ShuffleSplit(1, test_size=0.5)` that is the papers' half split.
    n_jobs : int, optional
        How many experts joblib fits at a time.
    random_state : int, RandomState or None
        Seeds the splits, and every expert and combiner that has no seed of its own.
    verbose : bool, default=False
        Whether to show a progress bar.
    time_limit : float, optional
        Seconds of wall time for `fit`. Cheap experts go first, and each of ours stops with what it
        has; a table too large for the limit is sampled. A fit of your own expert is never
        interrupted. With a limit, results can vary by run.
    columns : dict, optional
        Kinds for some columns, by label or position: "number", "category", "text", "tags",
        "date", "drop", a `strftime` format, "1,234.5" or "1.234,5". The others are inferred.
    loss : str, default="squared_error"
        Or "absolute_error", "huber", "quantile", "poisson", "gamma" or "tweedie". The combiner
        minimises it, and so do this package's experts unless they are given another.
    quantile : float, default=0.5
        The level of `loss="quantile"`.
    power : float, default=1.5
        That of `loss="tweedie"`, from 1 (Poisson) to 2 (gamma).
    monotonic_cst : dict or array-like, optional
        By name or position: 1 for a column in which predictions never fall, and -1 for one in
        which they never rise. Only the experts that can keep this take part.

    Attributes
    ----------
    columns_ : Bunch
        The `name` and `kind` of each input column, with a `note` on how it was read.
    named_estimators_ : Bunch
        The fitted experts. Without `refit` and with several splits, each is a list of models.
    expert_names_ : list of str
    combiner_ : combiner
    held_out_rows_ : ndarray
        The rows that the combiner learned from, in its order.
    held_out_loss_ : float
        The ensemble's loss on those rows, with the combiner cross-fitted too. NaN if they are too
        few to fit the combiner to a part of them.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn.neighbors import KNeighborsRegressor
    >>> from consensio import ConsensusRegressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> experts = [("ridge", Ridge(0.1)), ("neighbors", KNeighborsRegressor(15))]
    >>> model = ConsensusRegressor(experts, combiner="cobra", random_state=0).fit(X[:350], y[:350])
    >>> model.score(X[350:], y[350:]) > 0.45
    True
    """

    def __init__(
        self,
        estimators: list[tuple[str, BaseEstimator]] | None = None,
        *,
        combiner: Any = "local_stack",
        cv: object = 5,
        refit: bool = True,
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: bool = False,
        time_limit: float | None = None,
        columns: Kinds | None = None,
        loss: str = "squared_error",
        quantile: float = 0.5,
        power: float = 1.5,
        monotonic_cst: Constraints = None,
    ) -> None:
        self.estimators = estimators
        self.combiner = combiner
        self.cv = cv
        self.refit = refit
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.time_limit = time_limit
        self.columns = columns
        self.loss = loss
        self.quantile = quantile
        self.power = power
        self.monotonic_cst = monotonic_cst


class ConsensusClassifier(_Consensus, EnsembleClassifier):
    """Classifiers, joined by a combiner that learns from their held-out probabilities.

    An expert with no `predict_proba` gives probability 1 to its label. As in scikit-learn's
    stacking, experts learn classes numbered from 0, unless they are frozen or have or search a
    `class_weight` dictionary.

    The parameters and attributes are those of `ConsensusRegressor`, with `classes_` besides, and
    `class_weight` (a dict or "balanced", as in scikit-learn) in place of the loss. `monotonic_cst`
    is for two classes, and binds the second's probability.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn.neighbors import KNeighborsClassifier
    >>> from consensio import ConsensusClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> experts = [("bayes", GaussianNB()), ("neighbors", KNeighborsClassifier())]
    >>> model = ConsensusClassifier(experts, random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.9
    True
    """

    def __init__(
        self,
        estimators: list[tuple[str, BaseEstimator]] | None = None,
        *,
        combiner: Any = "local_stack",
        cv: object = 5,
        refit: bool = True,
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: bool = False,
        time_limit: float | None = None,
        columns: Kinds | None = None,
        class_weight: ClassWeight = None,
        monotonic_cst: Constraints = None,
    ) -> None:
        self.estimators = estimators
        self.combiner = combiner
        self.cv = cv
        self.refit = refit
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.time_limit = time_limit
        self.columns = columns
        self.class_weight = class_weight
        self.monotonic_cst = monotonic_cst

    @atomic_fit
    def fit(
        self,
        X: Table,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        X_unlabeled: Table | None = None,
    ) -> Self:
        """Fit the experts, then the combiner on predictions for rows that they had not seen.

        Parameters
        ----------
        X : array or data frame of shape (rows, columns)
        y : array-like of shape (rows,)
        sample_weight : array-like of shape (rows,), optional
        groups : array-like of shape (rows,), optional
            Rows of one group are never on both sides of an inner split.
        X_unlabeled : array or data frame, optional
            Further rows, from which `CFEnsemble` and `FactorPool` learn how the experts covary.
        """
        training = self._read_training(X, y, sample_weight, groups)
        self._adopt(training)
        self._fit_prepared(training, X_unlabeled)
        return self._finish(training)
