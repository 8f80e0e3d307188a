"""Fitting and predicting with scikit-learn estimators that the user chose."""

import inspect

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.feature_selection import RFECV
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import get_scorer_names
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRequest, MetadataRouter, get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from consensio._core.checks import draw_seed
from consensio._core.folds import seeded_splitter
from consensio._core.inputs import Table


def seeded_clone(estimator: BaseEstimator, random: np.random.RandomState) -> BaseEstimator:
    """Clone the estimator, and seed each unset `random_state` and unseeded splitter inside it."""
    estimator = clone(estimator, safe=False)
    if isinstance(estimator, FrozenEstimator) or not hasattr(estimator, "get_params"):
        return estimator
    seeds = {}
    for name, value in sorted(estimator.get_params().items()):
        if name.rpartition("__")[2] == "random_state" and value is None:
            seeds[name] = draw_seed(random)
        elif hasattr(value, "get_n_splits"):
            seeds[name] = seeded_splitter(value, random)
    return estimator.set_params(**seeds) if seeds else estimator


def check_libraries(estimator: BaseEstimator) -> None:
    """Load the libraries that this estimator and its nested ones need, before a long fit starts."""
    if isinstance(estimator, FrozenEstimator | type) or not hasattr(estimator, "get_params"):
        return
    for inner in (estimator, *estimator.get_params().values()):
        if not isinstance(inner, FrozenEstimator | type) and hasattr(inner, "_learner"):
            inner._learner().check()


def fit_accepts(estimator: BaseEstimator, keyword: str) -> bool:
    parameters = inspect.signature(estimator.fit).parameters.values()
    return any(p.name == keyword or p.kind is p.VAR_KEYWORD for p in parameters)


def fit_arguments(
    estimator: BaseEstimator, weights: np.ndarray | None, groups: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    """The keywords that pass weights to the estimator's `fit`, and groups if it uses them."""
    given = {"sample_weight": weights, "groups": groups}
    arguments = {name: value for name, value in given.items() if value is not None}
    if not arguments:
        return {}
    if get_config()["enable_metadata_routing"]:
        routing = get_routing_for_object(estimator)
        if not isinstance(routing, MetadataRequest):
            wanted = routing.consumes("fit", arguments)
            # Unless a step declines the weights, pass them on, so that scikit-learn raises an error
            # if no step requests them.
            wanted |= set() if _declines_weights(routing) else {"sample_weight"}
            return {name: value for name, value in arguments.items() if name in wanted}
        declined = {name for name, request in routing.fit.requests.items() if request is False}
        arguments = {name: value for name, value in arguments.items() if name not in declined}
    elif isinstance(estimator, Pipeline):
        *earlier, (_, last) = estimator.steps
        by_step = {
            name: fit_arguments(step, None, groups)
            for name, step in earlier
            if hasattr(step, "fit")
        }
        by_step[estimator.steps[-1][0]] = fit_arguments(last, weights, groups)
        return {f"{name}__{k}": v for name, own in by_step.items() for k, v in own.items()}
    # A hyperparameter search accepts `groups` through `**params`, which `has_fit_parameter` misses.
    searches = hasattr(estimator, "error_score") or isinstance(estimator, RFECV)
    if not (has_fit_parameter(estimator, "groups") or searches):
        arguments.pop("groups", None)
    if "sample_weight" in arguments and not fit_accepts(estimator, "sample_weight"):
        raise ValueError(
            f"{type(estimator).__name__} takes no sample_weight. Replace it, or drop the weights."
        )
    return arguments


def _declines_weights(routing: MetadataRequest | MetadataRouter) -> bool:
    if isinstance(routing, MetadataRequest):
        return routing.fit.requests.get("sample_weight") is False
    return any(_declines_weights(route.router) for _, route in routing)


def class_probabilities(classifier: BaseEstimator, X: Table, classes: np.ndarray) -> np.ndarray:
    """The probabilities of all `classes`. Without `predict_proba`, the predicted label gets 1."""
    known = np.asarray(getattr(classifier, "classes_", classes))
    if not np.array_equal(known, classes) and not set(known.tolist()) <= set(classes.tolist()):
        raise ValueError(
            f"it knows the classes {known.tolist()}, but y has {classes.tolist()}. Fit it on the "
            "same labels."
        )
    if not hasattr(classifier, "predict_proba"):
        return (np.reshape(classifier.predict(X), (-1, 1)) == classes).astype(float)
    own = np.asarray(classifier.predict_proba(X))
    probabilities = np.zeros((len(own), len(classes)))
    probabilities[:, np.searchsorted(classes, known)] = own
    return probabilities


def is_scorer(given: object) -> bool:
    return callable(given) or (isinstance(given, str) and given in get_scorer_names())


def labels_for(scoring: object, classes: np.ndarray) -> np.ndarray:
    """The labels to give a scorer.

    A named scorer treats 1 as the positive class, so labels without a 1 are numbered from 0.
    """
    renumbered = isinstance(scoring, str) and 1 not in classes.tolist()
    return np.arange(len(classes)) if renumbered else classes


class AsRegressor(RegressorMixin, BaseEstimator):
    """A stand-in regressor for a scorer: it is given the predictions as X, and returns them."""

    def predict(self, values: np.ndarray) -> np.ndarray:
        return values


class AsClassifier(ClassifierMixin, BaseEstimator):
    """A stand-in classifier for a scorer: it is given the probabilities as X."""

    def __init__(self, classes: np.ndarray) -> None:
        self.classes = self.classes_ = classes

    def predict_proba(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities.clip(0, 1)

    def predict(self, probabilities: np.ndarray) -> np.ndarray:
        return self.classes_[probabilities.argmax(axis=1)]
