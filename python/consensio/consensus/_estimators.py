"""Named experts and a combiner."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import Bunch, Tags, get_tags

from consensio._core import atomic_fit
from consensio._ensemble import (
    Ensemble,
    EnsembleClassifier,
    EnsembleRegressor,
    HeldOut,
    Training,
    cross_fit,
    predict_panel,
)
from consensio.consensus._pool import default_pool


class _Consensus(Ensemble):
    _default_combiner: ClassVar[str] = "local_stack"

    def __init__(
        self,
        estimators: list[tuple[str, Any]] | None = None,
        *,
        combiner: Any = "local_stack",
        cv: Any = 5,
        refit: bool = True,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.estimators = estimators
        self.combiner = combiner
        self.cv = cv
        self.refit = refit
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def _experts_need_numbers(self) -> bool:
        return self.estimators is None

    def _fit_experts(self, training: Training) -> HeldOut:
        if self.estimators is None:
            experts = default_pool(classify=is_classifier(self))
        else:
            experts = self._checked_experts()
        self.expert_names_ = [name for name, _ in experts]
        if all(isinstance(expert, FrozenEstimator) for _, expert in experts) and isinstance(
            self.cv, int | None
        ):
            splits = [(np.arange(0), np.arange(len(training.y)))]
        else:
            splits = training.splits(self.cv)
        self._panel, held_out = cross_fit(
            experts,
            training,
            splits,
            refit=self.refit,
            n_jobs=self.n_jobs,
            verbose=bool(self.verbose),
        )
        return held_out

    def _predict_experts(self, X: Any) -> np.ndarray:
        return predict_panel(self._panel, X)

    @property
    def named_estimators_(self) -> Bunch:
        named = Bunch()
        for name, expert in self._panel.items():
            models = expert["models"]
            if self._encoder is not None:
                models = [
                    Pipeline([("table", self._encoder), ("model", model)]) for model in models
                ]
            named[name] = models[0] if len(models) == 1 else models
        return named

    def _named(self) -> dict[str, Any]:
        """The experts by name, or nothing while `estimators` is not a list of pairs."""
        pairs = self.estimators if isinstance(self.estimators, list | tuple) else ()
        sound = all(
            isinstance(p, list | tuple) and len(p) == 2 and isinstance(p[0], str) for p in pairs
        )
        return dict(pairs) if sound else {}

    def _checked_experts(self) -> list[tuple[str, Any]]:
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


def _is_dropped(expert: Any) -> bool:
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
        A combiner from `consensio.combiners`, its name, or your own with the same methods.
    cv : int, splitter or iterable, default=5
        How rows are held out for the combiner. A number means shuffled folds that keep groups
        whole and classes balanced.
    refit : bool, default=True
        Whether to fit the experts again on all rows. Otherwise each predicts the mean of its
        splits' models; with `cv=ShuffleSplit(1, test_size=0.5)` that is the papers' half split.
    n_jobs : int, optional
        How many experts joblib fits at a time.
    random_state : int, RandomState or None
        Seeds the splits, and every expert and combiner that has no seed of its own.
    verbose : bool, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    named_estimators_ : Bunch
        The fitted experts. Without `refit` and with several splits, each is a list of models.
    expert_names_ : list of str
    combiner_ : combiner
    held_out_rows_ : ndarray
        The rows that the combiner learned from, in its order.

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


class ConsensusClassifier(_Consensus, EnsembleClassifier):
    """Classifiers, joined by a combiner that learns from their held-out probabilities.

    An expert with no `predict_proba` gives probability 1 to its label. As in scikit-learn's
    stacking, experts learn classes numbered from 0, unless they are frozen or have a
    `class_weight` dictionary.

    The parameters and attributes are those of `ConsensusRegressor`, with `classes_` besides.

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

    @atomic_fit
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        X_unlabeled: Any = None,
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
        return self._fit(X, y, sample_weight, groups, X_unlabeled)
