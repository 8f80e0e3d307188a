"""`loss`, `class_weight` and `monotonic_cst`, as a user meets them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logit
from sklearn import metrics
from sklearn.base import clone, is_classifier
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, QuantileRegressor, Ridge
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor

import consensio
from consensio import ConsensusClassifier, ConsensusRegressor, KFCBoostRegressor
from consensio._objective.losses import Pinball
from consensio.combiners.stacks import LossStack

pytestmark = pytest.mark.filterwarnings("error")

_random = np.random.default_rng(0)
X, NEW = np.split(_random.normal(size=(2500, 3)), [500])
RATES, NEW_RATES = (np.exp(rows[:, 0] + 0.5 * np.sin(3 * rows[:, 1])) for rows in (X, NEW))
COUNTS, NEW_COUNTS = _random.poisson(RATES), _random.poisson(NEW_RATES)
COSTS, NEW_COSTS = _random.gamma(2, RATES / 2), _random.gamma(2, NEW_RATES / 2)
MEANS = [("ridge", Ridge()), ("neighbors", KNeighborsRegressor(15))]
METRICS = {
    "absolute_error": metrics.mean_absolute_error,
    "quantile": lambda y, found: metrics.mean_pinball_loss(y, found, alpha=0.9),
    "poisson": metrics.mean_poisson_deviance,
    "gamma": metrics.mean_gamma_deviance,
    "tweedie": lambda y, found: metrics.mean_tweedie_deviance(y, found, power=1.5),
}


@pytest.mark.parametrize("loss", METRICS)
def test_experts_of_the_mean_are_combined_and_judged_by_the_loss(loss):
    frozen = [(name, FrozenEstimator(expert.fit(NEW, NEW_COSTS))) for name, expert in MEANS]
    model = ConsensusRegressor(frozen, loss=loss, quantile=0.9, random_state=0).fit(X, COSTS)
    metric, (_, neighbors, _) = METRICS[loss], model.summary().loss
    assert neighbors == pytest.approx(metric(COSTS, frozen[1][1].predict(X)))
    assert np.isfinite(model.summary().loss).all()
    assert metric(COSTS, model.predict(X)) < neighbors
    assert model.held_out_loss_ == pytest.approx(metric(COSTS, model.predict(X)), rel=0.05)


def test_the_stack_finds_the_least_pinball_loss():
    experts = NEW_RATES[:, None] * np.random.default_rng(1).uniform(0.5, 1.5, (2000, 2))
    oracle = QuantileRegressor(quantile=0.9, alpha=0).fit(experts[:800], NEW_COSTS[:800])
    stack = LossStack(Pinball(0.9)).fit(experts[:800], NEW_COSTS[:800])
    ours, best = (
        METRICS["quantile"](NEW_COSTS[:800], m.predict(experts[:800])) for m in (stack, oracle)
    )
    assert best <= ours < 1.01 * best


@pytest.mark.parametrize("combiner", ["local_stack", "mean", "weighted_mean", "cobra"])
@pytest.mark.parametrize("experts", [MEANS, [("own", QuantileRegressor(quantile=0.9, alpha=0))]])
def test_any_combiner_gives_the_quantile(combiner, experts):
    model = ConsensusRegressor(
        experts, combiner=combiner, loss="quantile", quantile=0.9, random_state=0
    )
    found = model.fit(X, COSTS).predict(NEW)
    assert np.mean(found >= NEW_COSTS) == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("combiner", ["local_stack", "mean"])
def test_counts_get_positive_rates_from_a_linear_expert(combiner):
    model = ConsensusRegressor(MEANS[:1], combiner=combiner, loss="poisson").fit(X, COUNTS)
    assert model.transform(NEW).min() < 0 < model.predict(10 * NEW).min()


@pytest.mark.slow
def test_rates_with_exposure_as_weights():
    exposure = np.random.default_rng(1).uniform(0.1, 5, 500)
    rates = np.random.default_rng(2).poisson(RATES * exposure) / exposure
    model = ConsensusRegressor(loss="poisson", random_state=0).fit(X, rates, exposure)
    ours, best = (METRICS["poisson"](NEW_COUNTS, m) for m in (model.predict(NEW), NEW_RATES))
    assert ours < 1.1 * best


def test_an_expert_follows_the_ensembles_loss_unless_it_has_its_own():
    experts = [(name, KFCBoostRegressor(loss=name)) for name in ("squared_error", "absolute_error")]
    model = ConsensusRegressor(experts, loss="quantile", quantile=0.9, random_state=0).fit(X, COSTS)
    assert_allclose(
        (model.transform(NEW) >= NEW_COSTS[:, None]).mean(axis=0), [0.9, 0.5], atol=0.08
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", [ConsensusRegressor, KFCBoostRegressor])
@pytest.mark.parametrize("loss", ["huber", "absolute_error"])
def test_robust_losses_ignore_gross_outliers(kind, loss):
    y = np.where(np.arange(500) % 25, 10 * X[:, 0] + NEW[:500, 2], 1e7)
    found = kind(loss=loss, random_state=0).fit(X, y).predict(NEW)
    assert np.abs(found - 10 * NEW[:, 0]).mean() < 0.8


@pytest.mark.parametrize(
    ("parameters", "y", "message"),
    [
        ({"loss": "poisson"}, COUNTS - 1, "'poisson' needs a non-negative"),
        ({"loss": "gamma"}, COUNTS, "'gamma' needs a positive"),
        ({"loss": "tweedie", "power": 3}, COUNTS, "power"),
        ({"loss": "quantile", "quantile": 90}, COUNTS, "quantile"),
        ({"monotonic_cst": [1, 0]}, COUNTS, "for all 3 columns"),
        ({"monotonic_cst": {"age": 1}}, COUNTS, "'age', which is not a column"),
        ({"monotonic_cst": {0: 2}}, COUNTS, "-1, 0 or 1"),
        ({"monotonic_cst": {0: 1}, "columns": {0: "category"}}, COUNTS, "read as category"),
        ({"monotonic_cst": {0: 1}, "combiner": "cobra"}, COUNTS, "Cobra cannot keep"),
        ({"monotonic_cst": {0: 1}, "estimators": MEANS}, COUNTS, "No expert can keep"),
    ],
)
def test_refusals_name_their_cause(parameters, y, message):
    with pytest.raises(ValueError, match=message):
        ConsensusRegressor(**parameters).fit(X.round(), y)


@pytest.mark.parametrize("name", ["KFC", "KFCBoost", "KFCKernel", "Consensus"])
def test_class_weight_multiplies_the_sample_weights(name):
    kind, y = getattr(consensio, f"{name}Classifier"), np.where(COUNTS[:150] > 2, "many", "few")
    options = {"estimators": [("linear", LogisticRegression())]} if name == "Consensus" else {}
    by_class = kind(class_weight={"many": 4}, random_state=0, **options).fit(
        X[:150], y, RATES[:150]
    )
    by_row = kind(random_state=0, **options).fit(
        X[:150], y, RATES[:150] * np.where(y == "many", 4, 1)
    )
    assert_allclose(by_class.predict_proba(NEW[:50]), by_row.predict_proba(NEW[:50]))


def test_balanced_classes_raise_the_recall_even_of_an_expert_that_takes_no_weights():
    def recall(class_weight):
        model = ConsensusClassifier([("near", KNeighborsClassifier(25))], class_weight=class_weight)
        return (
            model.set_params(random_state=0).fit(X, COUNTS > 3).predict(NEW)[NEW_COUNTS > 3].mean()
        )

    assert recall("balanced") > recall(None) + 0.15
    for wrong in "even", {"yes": 2}, {True: -1}:
        with pytest.raises(ValueError, match="class_weight"):
            recall(wrong)


def assert_monotonic(predict, frame):
    """Along `a` and against `b`, from any row, and far beyond the training data."""
    grid = np.sort(np.r_[np.linspace(-3, 3, 60), -1e9, 1e9, frame.a.dropna()[:20]])
    for column, sign in ("a", 1), ("b", -1):
        rows = frame.iloc[np.repeat(np.arange(25), len(grid))].assign(**{column: np.tile(grid, 25)})
        steps = sign * np.diff(predict(rows).reshape(25, -1))
        assert steps.min() >= 0 and (column == "b" or steps.max() > 0)


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["squared_error", "quantile", "poisson", "log_loss"])
def test_constraints_hold_exactly_on_a_raw_table(loss):
    frame = pd.DataFrame({"shop": np.arange(500) % 30, "a": X[:, 0], "b": X[:, 1]})
    frame = frame.assign(shop=frame.shop.map("s{}".format), a=frame.a.mask(X[:, 2] > 1))
    options = {"monotonic_cst": {"a": 1, 2: -1}, "random_state": 0}
    if loss == "log_loss":
        model = ConsensusClassifier(**options).fit(frame, COUNTS > 1)
        assert_monotonic(lambda rows: model.predict_proba(rows)[:, 1], frame)
    else:
        assert_monotonic(ConsensusRegressor(loss=loss, **options).fit(frame, COUNTS).predict, frame)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["linear", "forest", "boosting"])
@pytest.mark.parametrize("task", ["regression", "classification"])
def test_an_experts_own_constraints_hold_alone_and_in_an_ensemble(name, task):
    frame, y = pd.DataFrame(X[:, ::-1], columns=list("cba")), COUNTS > 1
    expert = dict(consensio.default_experts(task))[name].set_params(random_state=0)
    kind = ConsensusRegressor if task == "regression" else ConsensusClassifier
    alone = clone(expert).set_params(monotonic_cst={"a": 1, "b": -1})
    shared = kind([(name, expert.set_params(monotonic_cst={"b": -1}))], monotonic_cst={"a": 1})
    for model in alone.fit(frame, y), shared.set_params(random_state=0).fit(frame, y):
        predict = getattr(model, "predict_proba", model.predict)
        assert_monotonic(lambda rows, f=predict: f(rows).reshape(len(rows), -1)[:, -1], frame)


def test_a_series_of_constraints_is_read_by_its_labels():
    frame, signs = pd.DataFrame(X, columns=list("abc")), pd.Series({"c": 0, "b": -1, "a": 1})
    model = ConsensusRegressor([("tree", DecisionTreeRegressor())], monotonic_cst=signs)
    assert_monotonic(model.set_params(random_state=0).fit(frame, COUNTS).predict, frame)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        ConsensusRegressor(loss="huber"),
        ConsensusRegressor(loss="gamma", monotonic_cst={0: 1}),
        ConsensusRegressor(loss="quantile", quantile=0.2, combiner="blend"),
        ConsensusClassifier(class_weight={True: 3}, monotonic_cst=[1, 0, 0]),
    ],
    ids=repr,
)
def test_such_a_model_is_pruned_saved_and_explained(model, tmp_path):
    y = COSTS[:200] > 1 if is_classifier(model) else COSTS[:200]
    model = clone(model).set_params(random_state=0).fit(X[:200], y)
    consensio.save(model.prune(), tmp_path / "model.safetensors")
    loaded = consensio.load(tmp_path / "model.safetensors")
    assert loaded.get_params() == model.get_params()
    for method in "predict", "predict_proba" if is_classifier(model) else "predict_quantiles":
        assert_array_equal(getattr(loaded, method)(NEW), getattr(model, method)(NEW))
    why, rows = loaded.explain(NEW[:5]), NEW[:5]
    total = logit(model.predict_proba(rows)[:, 1]) if is_classifier(model) else model.predict(rows)
    assert_allclose(why.baseline + why.contributions.sum(axis=1), total)
    assert loaded.feature_importances_.argmax() == 0


def test_the_users_experts_get_the_constraints_or_are_left_out():
    frame = pd.DataFrame(X, columns=list("abc"))
    experts = [
        ("tree", DecisionTreeRegressor()),
        ("boost", HistGradientBoostingRegressor(max_iter=9)),
    ]
    model = ConsensusRegressor([*experts, MEANS[1]], monotonic_cst=[1, -1, 0], random_state=0)
    with pytest.warns(UserWarning, match=r"\['neighbors'\] have no monotonic_cst"):
        assert_monotonic(model.fit(frame, COUNTS).predict, frame)
    assert model.expert_names_ == ["tree", "boost"] and experts[0][1].monotonic_cst is None
    with pytest.raises(ValueError, match="two classes"):
        experts = [("boost", HistGradientBoostingClassifier())]
        ConsensusClassifier(experts, monotonic_cst=[1, 0, 0]).fit(X, COUNTS % 3)
