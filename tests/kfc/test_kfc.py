import numpy as np
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.datasets import make_friedman1
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import adjusted_rand_score, log_loss
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.svm import LinearSVC

from consensio import BregmanKMeans, Divergence, DomainScaler, KFCRegressor, pairwise_divergences
from consensio.combiners import Cobra, MixCobra
from consensio.combiners.names import BY_NAME
from tests.kfc.problems import VALUES, WEIGHTS, X, answers, kfc, target

PUBLISHED = {
    "n_clusters": 3,
    "max_features": None,
    "include_global": False,
    "domain": None,
    "cv": [(np.arange(200), np.arange(200, 400))],
    "refit": False,
}


def test_the_published_form_step_by_step():
    combiner = Cobra(bandwidth=2.0, scale=None)
    model = kfc(**PUBLISHED, local_model=LinearRegression(), combiner=combiner).fit(X, VALUES)
    assert model.expert_names_ == ["euclidean_3", "gkl_3", "itakura_saito_3", "logistic_3"]
    experts = np.empty((400, 4))
    for index, view in enumerate(model.views_):
        labels = pairwise_divergences(X, view.centers, view.divergence).argmin(axis=1)
        for cluster in range(3):
            rows = np.flatnonzero(labels[:200] == cluster)
            np.testing.assert_allclose(view.centers[cluster], X[rows].mean(axis=0), atol=0.01)
            local = LinearRegression().fit(X[rows], VALUES[rows])
            experts[labels == cluster, index] = local.predict(X[labels == cluster])
    np.testing.assert_allclose(model.transform(X), experts, atol=1e-9)
    kernel = np.exp(-2 * ((experts[:, None] - experts[200:]) ** 2).sum(axis=2))
    np.testing.assert_allclose(model.predict(X), kernel @ VALUES[200:] / kernel.sum(1), atol=1e-9)


@pytest.mark.parametrize(
    ("family", "matching"),
    [("exponential", "itakura_saito"), ("poisson", "gkl"), ("normal", "euclidean")],
)
def test_the_matching_divergence_recovers_the_clusters_best(family, matching):
    random, truth = np.random.default_rng(0), np.arange(3000) % 3
    means = {"exponential": [0.5, 4, 30], "poisson": [2, 9, 24], "normal": [3, 6, 9]}[family]
    rows = getattr(random, family)(np.repeat(np.array(means)[truth, None], 2, axis=1))
    rows = np.maximum(rows, 1e-3)
    scores = {
        divergence: adjusted_rand_score(
            truth,
            BregmanKMeans(3, divergence=divergence, n_init=5, random_state=0).fit_predict(rows),
        )
        for divergence in ("euclidean", "gkl", "itakura_saito")
    }
    assert scores[matching] >= max(scores.values()) - 0.005
    assert scores[matching] > min(scores.values()) + 0.01


def test_the_default_beats_gradient_boosting_on_a_smooth_target():
    rows, y = make_friedman1(2000, noise=0.5, random_state=0)
    ours, theirs = (
        model.fit(rows[:1000], y[:1000]).score(rows[1000:], y[1000:])
        for model in (KFCRegressor(random_state=0), HistGradientBoostingRegressor())
    )
    assert ours > theirs


def test_views_without_weight_are_dropped():
    model = KFCRegressor(random_state=0).fit(X, VALUES)
    assert 1 < len(model.views_) < 60
    assert (model.combiner_.weights_[1:] > 0).all()
    assert model.transform(X).shape[1] == len(model.summary().expert) - 1 == 1 + len(model.views_)
    combined = (model.transform(X) @ model.combiner_.weights_).clip(VALUES.min(), VALUES.max())
    np.testing.assert_allclose(model.predict(X), combined, atol=1e-9)


def test_more_rows_get_more_clusters():
    rows = np.random.default_rng(0).random((4000, 1))
    model = kfc(n_clusters="auto", divergences="gkl", combiner="mean")
    for n_rows, most in [(3999, 32), (4000, 64)]:
        assert len(model.fit(rows[:n_rows], rows[:n_rows, 0]).views_[-1].centers) == most


COMBINERS = [
    (name, n_classes)
    for name, kind in BY_NAME.items()
    for n_classes, task in [(0, "regression"), (3, "classification")]
    if task in kind._tasks
]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "n_classes"), COMBINERS)
def test_every_combiner_works_by_name_and_as_an_object(name, n_classes):
    y, settings = target(n_classes), {"divergences": ["gkl", "is"], "n_clusters": 8, "n_draws": 2}
    by_name, given = (
        kfc(n_classes, combiner=combiner, **settings).fit(X[:250], y[:250])
        for combiner in (name, BY_NAME[name]())
    )
    np.testing.assert_array_equal(answers(by_name, X), answers(given, X))
    assert by_name.score(X[250:], y[250:]) > (0.4 if n_classes else 0.3)


def test_mixcobra_receives_the_real_inputs():
    class Recording(MixCobra):
        def fit(self, predictions, y, *, inputs=None, **others):
            self.given = inputs
            return super().fit(predictions, y, inputs=inputs, **others)

    model = kfc(**PUBLISHED, combiner=Recording()).fit(X, VALUES)
    np.testing.assert_array_equal(model.combiner_.given, X[200:])


@pytest.mark.parametrize("n_classes", [0, 3])
@pytest.mark.parametrize(
    "parameters",
    [
        {"cv": 3},
        {"cv": 3, "refit": False},
        {"softness": 0.2},
        {"include_global": False},
        {"domain": DomainScaler()},
        {"divergences": Divergence(np.exp, np.exp), "n_draws": 4},
    ],
    ids=str,
)
def test_each_form_beats_the_global_model(parameters, n_classes):
    y = target(n_classes)
    model = kfc(n_classes, **parameters | {"n_clusters": (4, 8)}).fit(X[:300], y[:300])
    linear = (LogisticRegression() if n_classes else LinearRegression()).fit(X[:300], y[:300])
    ours, theirs = (
        log_loss(y[300:], found) if n_classes else np.mean((found - y[300:]) ** 2)
        for found in (answers(model, X[300:]), answers(linear, X[300:]))
    )
    assert ours < 0.75 * theirs


@pytest.mark.parametrize("softness", [0, 0.2])
@pytest.mark.parametrize("local", [LogisticRegression(), KNeighborsClassifier(), LinearSVC()])
def test_any_classifier_is_a_local_model(local, softness):
    y = np.array(["low", "mid", "high"])[target(3)]
    model = kfc(3, local_model=local, divergences="gkl", n_clusters=6, cv=2, softness=softness)
    model.set_params(max_features=None).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1)
    assert model.score(X, y) > 0.5


def test_small_and_pure_clusters_fall_back_to_a_global_fit():
    rows = np.r_[X[:60], 50 + X[:4]]
    settings = {"divergences": "euclidean", "n_clusters": 2, "max_features": None, "domain": None}
    for n_classes, local in [(0, KNeighborsRegressor(5)), (2, LogisticRegression())]:
        y = np.r_[target(n_classes)[:60], 1, 1, 1, 1]
        model = kfc(n_classes, local_model=local, combiner="mean", **settings).fit(rows, y)
        assert model.n_fallbacks_ == 1
        overall = answers(local.fit(rows, y), rows[60:])
        np.testing.assert_allclose(answers(model, rows[60:]), overall)


class Witness(RegressorMixin, BaseEstimator):
    """Predicts the gap between a row's first column and the nearest, or latest, seen in `fit`."""

    def __init__(self, latest=False):
        self.latest = latest

    def fit(self, X, y):
        self.seen_ = X[:, 0]
        return self

    def predict(self, X):
        gaps = X[:, :1] - self.seen_
        return (gaps if self.latest else np.abs(gaps)).min(axis=1)


class Keeper(BaseEstimator):
    """A user's own combiner."""

    def fit(self, predictions, y, *, inputs=None, sample_weight=None, groups=None):
        self.predictions_ = predictions
        return self

    def predict(self, predictions, *, inputs=None):
        return predictions.mean(axis=1)


def test_no_local_model_sees_a_rows_group_or_its_future():
    groups, times = np.arange(60) // 4, np.arange(60)
    model = kfc(local_model=Witness(), combiner=Keeper(), divergences="gkl")
    model.fit(np.c_[groups, X[:60]], VALUES[:60], groups=groups)
    assert model.combiner_.predictions_.min() >= 1
    model.set_params(local_model=Witness(latest=True), cv=TimeSeriesSplit(3))
    model.fit(np.c_[times, X[:60]], VALUES[:60])
    assert model.combiner_.predictions_.min() >= 1
    np.testing.assert_array_equal(model.held_out_rows_, np.arange(15, 60))


def test_an_unseeded_local_model_is_seeded_and_left_untouched():
    forest = RandomForestRegressor(2)
    first, second = (
        kfc(local_model=forest, divergences="gkl", n_clusters=2, cv=2).fit(X, VALUES).predict(X)
        for _ in range(2)
    )
    np.testing.assert_array_equal(first, second)
    assert forest.random_state is None and not hasattr(forest, "estimators_")


def test_with_fixed_clusters_a_weight_is_a_number_of_copies():
    counts = np.ceil(WEIGHTS).astype(int)
    model = kfc(n_clusters=1, local_model=LinearRegression(), combiner="mean", divergences="gkl")
    weighted = model.fit(X, VALUES, counts).predict(X)
    repeated = model.fit(X.repeat(counts, axis=0), VALUES.repeat(counts)).predict(X)
    np.testing.assert_allclose(weighted, repeated, atol=1e-9)


def test_nested_parameters_can_be_searched():
    model = kfc(local_model=KNeighborsRegressor(), combiner="cobra", divergences="gkl", cv=2)
    grid = {"local_model__n_neighbors": [3, 90], "combiner__kernel": ["cauchy"]}
    search = GridSearchCV(model, grid, cv=2, error_score="raise").fit(X, VALUES)
    assert search.best_params_["local_model__n_neighbors"] == 3
    assert search.best_estimator_.combiner_.kernel == "cauchy"


def test_a_value_outside_the_domain_is_named_in_fit_and_in_predict():
    bad = X.copy()
    bad[311, 2] = -1
    model = kfc(**PUBLISHED, divergences="gkl")
    for call in (lambda: model.fit(bad, VALUES), lambda: model.fit(X, VALUES).predict(bad)):
        with pytest.raises(ValueError, match=r"(?s)(?=.*gkl)(?=.*row 311, column 2).*DomainScaler"):
            call()


@pytest.mark.parametrize(
    "parameters",
    [
        {"divergences": []},
        {"divergences": "cosine"},
        {"n_clusters": 0},
        {"n_clusters": "many"},
        {"n_clusters": [2, 10**9]},
        {"n_clusters": []},
        {"n_draws": 10**9},
        {"n_clusters": 1000, "n_draws": 100},
        {"max_features": 0.5},
        {"local_model": "linear_regression"},
        {"local_model": LinearRegression},
        {"include_global": "no"},
        {"domain": "minmax"},
        {"softness": -1},
        {"combiner": "vote"},
        {"cv": 1},
    ],
    ids=str,
)
def test_a_bad_parameter_is_named_and_leaves_no_model(parameters):
    model = kfc(**parameters)
    with pytest.raises((ValueError, TypeError), match=next(iter(parameters)).rstrip("s")):
        model.fit(X, VALUES)
    assert vars(model) == model.get_params(deep=False)
