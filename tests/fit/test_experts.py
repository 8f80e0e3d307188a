"""Cross-fitting a user's own experts."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn import config_context, model_selection
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_diabetes, load_wine
from sklearn.ensemble import ExtraTreesRegressor, StackingClassifier, StackingRegressor
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from consensio import ConsensusClassifier, ConsensusRegressor
from consensio.combiners import Cobra, Mean
from consensio.combiners.names import BY_NAME

X, y = load_diabetes(return_X_y=True)
WINE, KIND = load_wine(return_X_y=True)
REGRESSORS = [("ridge", Ridge(0.1)), ("tree", DecisionTreeRegressor(max_depth=3, random_state=0))]
CLASSIFIERS = [("bayes", GaussianNB()), ("tree", DecisionTreeClassifier(random_state=0))]
ROWS = np.arange(60.0)[:, None]


class Witness(RegressorMixin, BaseEstimator):
    """Its one column numbers the rows. It predicts `answer(rows that it saw, rows asked)`."""

    def __init__(self, answer):
        self.answer = answer

    def fit(self, X, y):
        self.seen_ = X[:, 0]
        return self

    def predict(self, X):
        return self.answer(self.seen_, X[:, 0]) + np.zeros(len(X))


class Recorder(BaseEstimator):
    """A user's own combiner, which takes the mean and keeps what it was given."""

    def fit(self, predictions, y, *, inputs=None, sample_weight=None, groups=None):
        self.given_ = {"predictions": predictions, "y": y, "inputs": inputs, "groups": groups}
        return self

    def predict(self, predictions, *, inputs=None):
        return predictions.mean(axis=1)


def test_with_a_stacking_combiner_it_is_scikit_learns_stacking():
    cv = model_selection.KFold(4, shuffle=True, random_state=0)
    weights = np.random.default_rng(0).exponential(size=len(y))
    ours = ConsensusRegressor(REGRESSORS, combiner="stacking", cv=cv).fit(X, y, weights)
    theirs = StackingRegressor(REGRESSORS, LinearRegression(), cv=cv)
    np.testing.assert_allclose(ours.predict(X), theirs.fit(X, y, sample_weight=weights).predict(X))
    np.testing.assert_allclose(ours.transform(X), theirs.transform(X))
    ours = ConsensusClassifier(CLASSIFIERS, combiner="stacking", cv=cv).fit(WINE, KIND)
    theirs = StackingClassifier(CLASSIFIERS, cv=cv).fit(WINE, KIND)
    np.testing.assert_allclose(ours.predict_proba(WINE), theirs.predict_proba(WINE))


def test_a_time_series_split_never_shows_the_future():
    latest = [("latest", Witness(lambda seen, asked: seen.max()))]
    model = ConsensusRegressor(latest, combiner=Recorder(), cv=model_selection.TimeSeriesSplit(3))
    given = model.fit(ROWS, ROWS[:, 0]).combiner_.given_
    np.testing.assert_array_equal(given["y"], np.arange(15, 60))
    np.testing.assert_array_equal(given["inputs"], ROWS[15:])
    assert (given["predictions"][:, 0] < given["y"]).all()


@pytest.mark.parametrize("cv", [5, model_selection.GroupShuffleSplit(3)])
def test_no_group_is_on_both_sides(cv):
    leaks = [("leaks", Witness(lambda seen, asked: np.isin(asked // 6, seen // 6)))]
    model = ConsensusRegressor(leaks, combiner=Recorder(), cv=cv, random_state=0)
    given = model.fit(ROWS, ROWS[:, 0], groups=np.repeat(list("abcdefghij"), 6)).combiner_.given_
    assert not given["predictions"].any()
    np.testing.assert_array_equal(given["groups"], given["y"] // 6)


def test_a_splitter_that_ignores_groups_is_refused():
    with pytest.raises(ValueError, match="GroupKFold"):
        ConsensusRegressor(REGRESSORS, cv=model_selection.KFold()).fit(X, y, groups=y % 7)


def test_the_half_split_keeps_experts_and_combiner_apart():
    half = model_selection.ShuffleSplit(1, test_size=0.5)
    experts = [("witness", Witness(lambda seen, asked: asked))]
    model = ConsensusRegressor(experts, combiner="cobra", cv=half, refit=False)
    seen = model.fit(ROWS, ROWS[:, 0]).named_estimators_.witness.seen_
    assert len(seen) == 30
    assert sorted([*seen, *model.held_out_rows_]) == list(range(60))


def test_a_frozen_expert_is_never_refitted():
    ridge = Ridge().fit(X[:50], y[:50])
    expected = ridge.predict(X)
    for others in ([], REGRESSORS):
        model = clone(ConsensusRegressor([("frozen", FrozenEstimator(ridge)), *others]))
        np.testing.assert_array_equal(model.fit(X[50:], y[50:]).transform(X)[:, 0], expected)


def test_a_frozen_classifier_that_lacks_a_class_is_aligned():
    names = np.array(["b", "c", "a"])[KIND]
    partial = GaussianNB().fit(WINE[KIND < 2], names[KIND < 2])
    model = ConsensusClassifier([("partial", FrozenEstimator(partial))], combiner="mean")
    probabilities = model.fit(WINE, names).predict_proba(WINE)
    np.testing.assert_allclose(probabilities[:, 1:], partial.predict_proba(WINE))


def test_a_rare_class_and_an_expert_without_probabilities():
    rare = np.r_[KIND[:-1], 9]
    experts = [*CLASSIFIERS, ("ridge", RidgeClassifier())]
    model = ConsensusClassifier(experts, random_state=0).fit(WINE, rare)
    assert model.predict_proba(WINE).shape == (178, 4)
    assert model.score(WINE, rare) > 0.95


@pytest.mark.parametrize("library", [pd, pl])
def test_experts_get_the_frame_as_it_came(library):
    frame = library.DataFrame(
        {"kind": list("abc") * 20, "size": [None if i % 7 == 0 else float(i) for i in range(60)]}
    )
    target = np.tile([1.0, 5.0, 9.0], 20)
    steps = make_column_transformer((OneHotEncoder(), ["kind"]), (SimpleImputer(), ["size"]))
    model = ConsensusRegressor([("linear", make_pipeline(steps, LinearRegression()))])
    np.testing.assert_allclose(model.fit(frame, target).predict(frame), target, atol=1e-4)
    np.testing.assert_array_equal(model.predict(frame[["size", "kind"]]), model.predict(frame))


@pytest.mark.parametrize("layout", [sparse.csr_array, sparse.coo_matrix])
def test_sparse_input_reaches_the_experts(layout):
    model = ConsensusRegressor(REGRESSORS[1:], combiner="cobra", random_state=0)
    expected = clone(model).fit(X, y).predict(X)
    np.testing.assert_allclose(model.fit(layout(X), y).predict(layout(X)), expected)
    assert ConsensusRegressor(REGRESSORS).fit(layout(X), y).score(layout(X), y) > 0.45


@pytest.mark.parametrize("container", [list, np.array, pd.Series])
def test_documents_reach_the_experts(container):
    documents = container(["good fine film", "bad dull film"] * 15)
    model = ConsensusClassifier([("words", make_pipeline(CountVectorizer(), MultinomialNB()))])
    model.fit(documents, ["liked", "disliked"] * 15)
    assert model.predict(container(["a dull one", "fine"])).tolist() == ["disliked", "liked"]


@pytest.mark.slow
@pytest.mark.parametrize("as_object", [False, True])
@pytest.mark.parametrize(
    ("name", "task"), [(name, task) for name, kind in BY_NAME.items() for task in kind._tasks]
)
def test_every_combiner_works_inside(name, task, as_object):
    combiner = BY_NAME[name]() if as_object else name
    if task == "regression":
        model, data, floor = ConsensusRegressor(REGRESSORS), (X[::2], y[::2]), 0.4
    else:
        model, data, floor = ConsensusClassifier(CLASSIFIERS), (WINE, KIND), 0.9
    assert model.set_params(combiner=combiner, cv=3, random_state=0).fit(*data).score(*data) > floor


@pytest.mark.parametrize("combiner", ["cf", "factor_pool"])
def test_unlabelled_rows_reach_the_combiner(combiner):
    scaled = make_pipeline(StandardScaler(), LogisticRegression())
    experts = [*CLASSIFIERS, ("linear", scaled)]
    model = ConsensusClassifier(experts, combiner=combiner, random_state=0)
    without = model.fit(WINE[::3], KIND[::3]).predict_proba(WINE)
    model.fit(WINE[::3], KIND[::3], X_unlabeled=WINE[1::3])
    assert not np.array_equal(model.predict_proba(WINE), without)
    assert model.score(WINE, KIND) > 0.9
    with pytest.raises(ValueError, match="cannot use X_unlabeled"):
        model.set_params(combiner="mean").fit(WINE, KIND, X_unlabeled=WINE)


@pytest.mark.slow
def test_a_seed_fixes_unseeded_experts_on_any_number_of_jobs():
    forest, cv = ExtraTreesRegressor(5), model_selection.KFold(3, shuffle=True)
    model = ConsensusRegressor([("forest", forest)], combiner="mean", cv=cv, random_state=1)
    first = model.fit(X, y).predict(X)
    np.testing.assert_array_equal(model.set_params(n_jobs=2).fit(X, y).predict(X), first)
    assert forest.random_state is cv.random_state is None
    assert not hasattr(forest, "estimators_")


@pytest.mark.parametrize(
    ("expert", "weights", "message"),
    [
        (Witness(lambda seen, asked: 1 / 0), None, "'culprit'.*ZeroDivisionError"),
        (Witness(lambda seen, asked: np.inf), None, "'culprit' predicted infinity"),
        (KNeighborsRegressor(), np.ones(len(y)), "'culprit'.*sample_weight"),
        (GaussianNB(), None, "'culprit' is not for regression"),
    ],
)
def test_a_fault_names_the_expert_and_leaves_no_model(expert, weights, message):
    model = ConsensusRegressor([*REGRESSORS, ("culprit", expert)])
    with pytest.raises((ValueError, RuntimeError), match=message):
        model.fit(X, y, weights)
    assert not [name for name in vars(model) if name.endswith("_")]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"combiner": "median"}, "'mean', 'weighted_mean'"),
        ({"combiner": "vote"}, "not for regression"),
        ({"combiner": Mean}, "must be an instance"),
        ({"combiner": Ridge()}, "Stacking"),
        ({"estimators": [Ridge()]}, "pairs"),
        ({"estimators": [("a", Ridge()), ("a", Ridge())]}, "distinct"),
        ({"cv": 1}, "cv must be"),
    ],
)
def test_bad_parameters_name_the_cure(settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ConsensusRegressor(**{"estimators": REGRESSORS} | settings).fit(X, y)


@pytest.mark.parametrize("combiner", ["cobra", Cobra()])
def test_a_search_reaches_experts_and_combiner(combiner):
    grid = {"model__combiner__kernel": ["cauchy"], "model__tree__max_depth": [1, 2]}
    pipeline = make_pipeline(StandardScaler())
    pipeline.steps.append(("model", ConsensusRegressor(REGRESSORS, combiner=combiner, cv=2)))
    search = model_selection.GridSearchCV(pipeline, grid, cv=2).fit(X, y)
    best = search.best_estimator_[-1]
    assert best.combiner_.kernel == "cauchy"
    assert best.named_estimators_.tree.max_depth == search.best_params_["model__tree__max_depth"]
    assert REGRESSORS[1][1].max_depth == 3


def test_routing_brings_groups_and_weights():
    groups, weights = np.arange(len(y)) // 20, np.linspace(1, 3, len(y))
    with config_context(enable_metadata_routing=True):
        model = ConsensusRegressor([("ridge", Ridge())], combiner=Recorder())
        model.set_fit_request(sample_weight=True).set_score_request(sample_weight=False)
        outcome = model_selection.cross_validate(
            model,
            X,
            y,
            cv=model_selection.GroupKFold(2),
            params={"groups": groups, "sample_weight": weights},
            return_estimator=True,
            return_indices=True,
        )
    inner, rows = outcome["estimator"][0], outcome["indices"]["train"][0]
    assert len(set(inner.combiner_.given_["groups"])) == len(set(groups[rows]))
    expected = Ridge().fit(X[rows], y[rows], weights[rows]).coef_
    np.testing.assert_allclose(inner.named_estimators_.ridge.coef_, expected)


def test_transform_names_the_experts():
    model = ConsensusClassifier(CLASSIFIERS, combiner="mean").set_output(transform="pandas")
    assert list(model.fit_transform(WINE, KIND == 1)) == ["bayes", "tree"]
    assert list(model.fit_transform(WINE, KIND))[:3] == ["bayes_0", "bayes_1", "bayes_2"]


def test_the_summary_has_held_out_losses():
    cv = model_selection.KFold(3)
    model = ConsensusRegressor(REGRESSORS, combiner="weighted_mean", cv=cv).fit(X, y)
    held_out = [model_selection.cross_val_predict(e, X, y, cv=cv) for _, e in REGRESSORS]
    errors = np.array([*held_out, np.mean(held_out, axis=0)]) - y
    summary = pd.DataFrame(model.summary())
    assert summary.expert.tolist() == ["ridge", "tree", "plain mean"]
    np.testing.assert_allclose(summary.loss, np.sqrt((errors**2).mean(axis=1)))
    np.testing.assert_array_equal(summary.weight[:2], model.combiner_.weights_)


def test_progress_is_shown_only_when_asked(capsys):
    ConsensusRegressor(REGRESSORS).fit(X, y)
    assert capsys.readouterr() == ("", "")
    ConsensusRegressor(REGRESSORS, verbose=True).fit(X, y)
    assert "12/12" in capsys.readouterr().err


@pytest.mark.parametrize("combiner", ["weighted_mean", "ewa", Cobra(bandwidth=3.0)])
def test_with_fixed_experts_whole_weights_are_repeated_rows(combiner):
    frozen = [(name, FrozenEstimator(clone(expert).fit(X, y))) for name, expert in REGRESSORS]
    model = ConsensusRegressor(frozen, combiner=combiner)
    counts = np.random.default_rng(0).integers(0, 4, len(y))
    expected = model.fit(X.repeat(counts, axis=0), y.repeat(counts)).predict(X)
    np.testing.assert_allclose(model.fit(X, y, counts).predict(X), expected)


def test_neighbors_are_numbered_as_the_training_rows():
    experts, cv = [("copy", Witness(lambda seen, asked: asked))], model_selection.TimeSeriesSplit(3)
    model = ConsensusRegressor(experts, combiner=Cobra(bandwidth=50), cv=cv).fit(ROWS, ROWS[:, 0])
    assert model.neighbors(np.array([[40.2]]), n_neighbors=3)[0].tolist() == [[40, 41, 39]]
    assert not hasattr(ConsensusRegressor(combiner="mean"), "neighbors")
