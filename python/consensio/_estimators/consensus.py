"""The Consensus estimators, which join named experts by a combiner, and their default pool."""

from collections.abc import Hashable
from dataclasses import KW_ONLY, replace
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    TransformerMixin,
    clone,
    is_classifier,
    is_regressor,
)
from sklearn.utils import Bunch, Tags, get_tags

from consensio._core.checks import check_choice
from consensio._core.estimator import estimator
from consensio._core.inputs import Table
from consensio._data.dataset import ClassWeight
from consensio._data.encoding import Kinds
from consensio._data.kinds import DROP
from consensio._estimators.base import (
    CLASSIFIER_DOC,
    TABLE_DOC,
    TableModel,
    combiner_object,
    with_combiner_object,
)
from consensio._estimators.experts import (
    BoostingClassifier,
    BoostingRegressor,
    ForestClassifier,
    ForestRegressor,
    LinearClassifier,
    LinearRegressor,
    NeighborsClassifier,
    NeighborsRegressor,
)
from consensio._estimators.kfc import (
    LOSS_DOC,
    KFCBoostClassifier,
    KFCBoostRegressor,
    KFCKernelClassifier,
    KFCKernelRegressor,
)
from consensio._estimators.tasks import TableClassifier, TableRegressor
from consensio._fit.consensus import ConsensusLearner, NamedExperts
from consensio._fit.members import learner_of
from consensio._learn.ensemble import pruned
from consensio._learn.learner import Constraints, Learner
from consensio._model.adapted import Adapted
from consensio._model.cases import NewSubjects
from consensio._model.ensemble import Ensemble, Pool
from consensio._model.model import Model, OwnTable, Summary, Targets
from consensio._model.predictor import Predictor
from consensio.combiners.base import CLASSIFICATION, REGRESSION

_DEFAULT_COMBINER = "local_stack"

_POOL = {
    "linear": (LinearRegressor, LinearClassifier),
    "neighbors": (NeighborsRegressor, NeighborsClassifier),
    "forest": (ForestRegressor, ForestClassifier),
    "boosting": (BoostingRegressor, BoostingClassifier),
    "kernel": (KFCKernelRegressor, KFCKernelClassifier),
    "kfc_boost": (KFCBoostRegressor, KFCBoostClassifier),
}


def default_experts(task: str) -> list[tuple[str, BaseEstimator]]:
    """The experts of a default `ConsensusRegressor` or `ConsensusClassifier`.

    Parameters
    ----------
    task : {"regression", "classification"}

    Returns
    -------
    list of (str, estimator)
        New, unfitted estimators of raw tables.

    Examples
    --------
    >>> from sklearn.linear_model import Lasso
    >>> from consensio import ConsensusRegressor, default_experts
    >>> model = ConsensusRegressor([*default_experts("regression"), ("lasso", Lasso())])
    >>> [name for name, _ in model.estimators]
    ['linear', 'neighbors', 'forest', 'boosting', 'kernel', 'kfc_boost', 'lasso']
    """
    check_choice("task", task, (REGRESSION, CLASSIFICATION))
    return [(name, kinds[task == CLASSIFICATION]()) for name, kinds in _POOL.items()]


@estimator()
class _Consensus(TransformerMixin, TableModel):
    estimators: NamedExperts | None = None
    _: KW_ONLY
    combiner: Any = _DEFAULT_COMBINER
    cv: object = 5
    refit: bool = True
    n_jobs: int | None = None
    verbose: bool = False
    effort: int = 1
    time_limit: float | None = None
    monotonic_cst: Constraints = None

    _takes_several_targets = True

    def _learner(self) -> Learner:
        combiner, experts = (
            combiner_object(self.combiner, _DEFAULT_COMBINER),
            self._checked_experts(),
        )
        experts = [(name, _with_columns(expert, self.columns)) for name, expert in experts]
        columns = self.columns
        if dropped := _dropped_by_all([expert for _, expert in experts]):
            columns = {**dropped, **(columns or {})}
        return ConsensusLearner.of(self, experts=experts, combiner=combiner, columns=columns)

    @property
    def _task(self) -> str:
        return CLASSIFICATION if isinstance(self, ClassifierMixin) else REGRESSION

    def transform(self, X: Table) -> np.ndarray:
        """The experts' predictions, a column each.

        For two classes an expert's column is the second class's probability. For more, each expert
        has a column for each class.
        """
        return self._expert_columns(X)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """The names of the columns of `transform`."""
        return self._expert_column_names(input_features)

    def prune(self) -> Self:
        """A copy without the experts that take no part in predictions or intervals.

        It gives the same answers, and is smaller. `transform`, `summary` and `named_estimators_`
        then have only the experts that remain.
        """
        models = [_pruned(model) for model in self._models]
        shell = self._holding(models[0])
        shell._model = models[0] if len(models) == 1 else Targets(models)
        kept = {name for model in models for name in cast(Ensemble, model.predictor).names}
        if self.estimators is not None:
            shell.estimators = [(n, e if n in kept else "drop") for n, e in self.estimators]
        return shell

    @property
    def named_estimators_(self) -> Bunch:
        """The fitted experts. Without `refit` and with several splits, each is a list of models."""
        named = Bunch()
        for expert in cast(Pool, self._ensemble.experts).experts:
            fitted = [_as_estimator(expert.estimator, model) for model in expert.models]
            named[expert.name] = fitted[0] if len(fitted) == 1 else fitted
        return named

    def _named(self) -> dict[str, BaseEstimator]:
        """The experts by name, or nothing while `estimators` is not a list of pairs."""
        pairs = self.estimators if isinstance(self.estimators, list | tuple) else ()
        sound = all(
            isinstance(p, list | tuple) and len(p) == 2 and isinstance(p[0], str) for p in pairs
        )
        return dict(pairs) if sound else {}

    def _checked_experts(self) -> NamedExperts:
        if self.estimators is None:
            return default_experts(self._task)
        named = self._named()
        experts = [(name, expert) for name, expert in named.items() if not _is_dropped(expert)]
        if not experts:
            raise ValueError(
                "estimators must be a list of (name, estimator) pairs, with at least one that is "
                "not 'drop', or None for the default pool."
            )
        reserved = set(self.get_params(deep=False))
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
        """The parameters; with `deep`, also each expert and its parameters, under its name."""
        params = super().get_params(deep)
        for name, expert in self._named().items() if deep else ():
            params[name] = expert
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
        if replaced := params.keys() & self._named().keys():
            self.estimators = [
                (name, params.pop(name) if name in replaced else expert)
                for name, expert in self._named().items()
            ]
        return super().set_params(**with_combiner_object(self, params, _DEFAULT_COMBINER))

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


def _pruned(model: Model) -> Model:
    ensemble, summary = pruned(cast(Ensemble, model.predictor), cast(Summary, model.summary))
    cases = [
        replace(case, model=_pruned(case.model)) if isinstance(case, NewSubjects) else case
        for case in model.cases
    ]
    return replace(model, predictor=ensemble, summary=summary, cases=cases)


def _is_dropped(expert: object) -> bool:
    return isinstance(expert, str) and expert == "drop"


def _with_columns(expert: BaseEstimator, columns: Kinds | None) -> BaseEstimator:
    """Pass the ensemble's `columns` on to a built-in expert that reads X itself."""
    if (
        columns is None
        or not isinstance(expert, TableModel)
        or "columns" not in expert.get_params()
    ):
        return expert
    if (learner := learner_of(expert)) is not None and learner.can_share_table:
        return expert
    return clone(expert).set_params(columns={**columns, **(expert.columns or {})})


def _dropped_by_all(experts: list[BaseEstimator]) -> Kinds:
    asked = [
        vars(one).get("columns") or {} if isinstance(one, TableModel) else {} for one in experts
    ]
    return {key: DROP for key in asked[0] if all(kinds.get(key) == DROP for kinds in asked)}


def _as_estimator(shell: BaseEstimator | None, model: Predictor) -> BaseEstimator:
    if shell is None:
        return cast(Adapted, model).estimator
    return shell._holding(model.model if isinstance(model, OwnTable) else model)


@estimator("ConsensusRegressor")
class ConsensusRegressor(_Consensus, TableRegressor):
    __doc__ = f"""Regressors, joined by a combiner that learns from their out-of-fold predictions.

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
    verbose : bool, default=False
        Whether to show a progress bar.
    effort : int, default=1
        How many times `forest`, `boosting`, `kernel` and `kfc_boost` are fitted and averaged, up
        to 100. The loss falls, while the time to fit and predict and the model's size grow in
        proportion. Under a `time_limit`, each is repeated only as often as there is time for.
    time_limit : float, optional
        Seconds of wall time for `fit`. Cheap experts go first, and each built-in one stops early
        with its fit so far; a table too large for the limit is sampled. A fit of your own expert is
        never interrupted. With a limit, results can vary by run.
    {TABLE_DOC}
    {LOSS_DOC}
    monotonic_cst : dict or array-like, optional
        By name or position: 1 for a column in which predictions never fall, and -1 for one in which
        they never rise. Only the experts that can enforce this take part.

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

    loss: str = "squared_error"
    quantile: float = 0.5
    power: float = 1.5


@estimator("ConsensusClassifier")
class ConsensusClassifier(_Consensus, TableClassifier):
    __doc__ = f"""Classifiers, joined by a combiner that learns from out-of-fold probabilities.

    An expert with no `predict_proba` gives probability 1 to its label. As in scikit-learn's
    stacking, experts learn classes numbered from 0, unless they are frozen or have or search a
    `class_weight` dictionary.

    The parameters and attributes are those of `ConsensusRegressor`, with `classes_` besides, and
    the parameters below in place of the loss. `monotonic_cst` is for two classes, and constrains
    the second class's probability.

    Parameters
    ----------
    {CLASSIFIER_DOC}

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

    class_weight: ClassWeight = None

    def fit(
        self,
        X: Table,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | Hashable = None,
        X_unlabeled: Table | None = None,
    ) -> Self:
        """Fit the experts, then the combiner on predictions for rows that they had not seen.

        Parameters
        ----------
        X : array or data frame of shape (rows, columns)
        y : array-like of shape (rows,) or (rows, targets)
        sample_weight : array-like of shape (rows,), optional
        groups : array-like of shape (rows,), or a column's name, optional
            Rows of one group are never on both sides of an inner split.
        X_unlabeled : array or data frame, optional
            Further rows, from which `CFEnsemble` and `FactorPool` learn how the experts covary.
        """
        return self._fit(X, y, sample_weight, groups, X_unlabeled)
