import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse, special
from sklearn.metrics import log_loss

from consensio.combiners import LocalStack, LogPool, WeightedMean
from consensio.combiners import stacks as _stacks
from consensio.combiners.local_stack import _Classes, _Values
from tests.combiners.cobra import data
from tests.reference import cobra as twin

pytestmark = pytest.mark.filterwarnings("error")


def offer_only(monkeypatch, kind, bandwidth, penalty):
    monkeypatch.setattr(kind, "prediction_bandwidths", (bandwidth,))
    monkeypatch.setattr(kind, "penalties", (penalty,))


def test_regression_matches_the_twin(monkeypatch):
    monkeypatch.setattr(_stacks, "_PRICE_A_ROW", 0.0)
    offer_only(monkeypatch, _Values, 4.0, 10.0)
    predictions, y = data.regression(400)
    predictions = np.tanh(predictions)
    queries = (predictions[:30] + predictions[30:60]) / 2
    model = LocalStack().fit(predictions, y)

    weights = optimize.nnls(predictions - y.mean(), y - y.mean())[0]
    stacks = [y.mean() + (part - y.mean()) @ weights for part in (predictions, queries)]
    features = [
        np.column_stack([np.ones(len(part)), part - stack[:, None]])
        for part, stack in zip((predictions, queries), stacks, strict=True)
    ]
    mean_distance = twin.distances(predictions, predictions).mean()
    kernel = twin.weights(4 * twin.distances(queries, predictions) / mean_distance)
    step = twin.local_ridge(kernel, features[0], y - stacks[0], features[1], 10.0)
    assert model.correction_share_ > 0.5
    assert_allclose(model.weights_, weights)
    assert_allclose(queries @ model.weights_ + model.intercept_, stacks[1])
    assert_allclose(model.predict(queries), stacks[1] + model.correction_share_ * step, atol=1e-9)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_classes_match_the_twin(monkeypatch, n_classes):
    # With these, the stack is `LogPool`.
    monkeypatch.setattr(_stacks, "_PRICE_A_ROW", 0.0)
    monkeypatch.setattr(_stacks, "_gain", lambda *arguments: 0.0)
    monkeypatch.setattr(_stacks, "_trust", lambda *arguments: 1.0)
    offer_only(monkeypatch, _Classes, 4.0, 3.0)
    predictions, y = data.classification(600, n_classes=n_classes)
    y[predictions[:, 0, 0] > 0.9] = 1
    queries, _ = data.classification(30, n_classes=n_classes, seed=1)
    predictions, queries = (0.97 * each + 0.03 / n_classes for each in (predictions, queries))
    model, pool = LocalStack().fit(predictions, y), LogPool().fit(predictions, y)

    heard = pool.weights_ > 0
    apart = twin.distances(predictions[:, heard], predictions[:, heard], "euclidean")
    # The mean distance is estimated from random pairs.
    bandwidth = model._bandwidths.item() / np.sqrt(np.mean(apart**2))
    assert bandwidth == pytest.approx(4 / apart.mean(), rel=0.1)
    far = twin.distances(queries[:, heard], predictions[:, heard], "euclidean")
    kernel = twin.weights(bandwidth * far)
    plain, share = pool.predict_proba(queries), model.correction_share_
    shifted = twin.shifted_pool(kernel, pool.predict_proba(predictions), y, plain, 3.0)
    assert share > 0.5
    assert_allclose(model.predict_proba(queries), plain + share * (shifted - plain), atol=1e-9)


def by_region(n_rows, seed):
    """Each expert fails on one side of the first input, which the predictions do not reveal."""
    random = np.random.default_rng(seed)
    inputs, y = random.normal(size=(n_rows, 3)), random.normal(size=n_rows)
    noise = random.normal(size=(n_rows, 2)) * np.column_stack([inputs[:, 0] > 0, inputs[:, 0] < 0])
    return (y + inputs[:, 0])[:, None] + noise, y + inputs[:, 0], inputs


@pytest.mark.parametrize("max_reference", [None, 300])
def test_inputs_show_where_each_expert_is_right(max_reference):
    (predictions, y, inputs), (queries, truth, new) = by_region(1500, 0), by_region(800, 1)
    frame, new = (pd.DataFrame(part).assign(note="text") for part in (inputs, new))
    frame.columns = new.columns = list("abcd")
    model = LocalStack(max_reference=max_reference).fit(predictions, y, inputs=frame)
    blind = LocalStack().fit(predictions, y)
    errors = [data.rmse(each.predict(queries, inputs=new), truth) for each in (model, blind)]
    assert errors[0] < 0.8 * errors[1]
    with pytest.raises(ValueError, match="Pass inputs="):
        model.predict(queries)


@pytest.mark.parametrize("inputs", [["some text"] * 90, sparse.eye_array(90, format="csr")])
def test_inputs_that_are_no_table_are_ignored(inputs):
    predictions, y = data.regression(90)
    found = LocalStack().fit(predictions, y, inputs=inputs).predict(predictions, inputs=inputs)
    assert_array_equal(found, LocalStack().fit(predictions, y).predict(predictions))


@pytest.mark.parametrize("n_rows", [100, 1000])
@pytest.mark.parametrize("seed", range(3))
def test_it_keeps_up_with_a_stack_that_is_already_right(n_rows, seed):
    random = np.random.default_rng(seed)
    y, inputs = random.normal(size=n_rows + 3000), random.normal(size=(n_rows + 3000, 5))
    predictions = y[:, None] + random.normal(size=(len(y), 5))
    model = LocalStack().fit(predictions[:n_rows], y[:n_rows], inputs=inputs[:n_rows])
    queries, truth = predictions[n_rows:], y[n_rows:]
    plain = data.rmse(queries @ model.weights_ + model.intercept_, truth)
    assert data.rmse(model.predict(queries, inputs=inputs[n_rows:]), truth) < 1.005 * plain

    (predictions, y), (queries, truth) = (
        data.classification(n, seed=n + seed) for n in (n_rows, 3000)
    )
    ours, pool = (kind().fit(predictions, y) for kind in (LocalStack, LogPool))
    losses = [log_loss(truth, each.predict_proba(queries)) for each in (ours, pool)]
    assert losses[0] < 1.01 * losses[1]


def test_biased_experts_get_an_intercept():
    (predictions, y), (queries, truth) = data.regression(300), data.regression(2000, seed=1)
    errors = [
        data.rmse(model.fit(predictions + 3, y).predict(queries + 3), truth)
        for model in (LocalStack(), WeightedMean(positive=True))
    ]
    assert errors[0] < 1.005 * errors[1]


def test_an_unused_expert_that_strays_cannot_wreck_a_prediction():
    predictions, y, inputs = by_region(1000, 0)
    noise = np.random.default_rng(1).normal(size=len(y))
    predictions = np.column_stack([predictions, noise - y])
    model = LocalStack().fit(predictions, y, inputs=inputs)
    assert model.weights_[2] == 0 < model.correction_share_
    strayed = model.predict(predictions + np.array([0, 0, 1e9]), inputs=inputs)
    assert data.rmse(strayed, y) < y.std()


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_the_unit_of_the_weights_changes_nothing(task):
    predictions, y = data.panel(task, 200)
    weights = np.random.default_rng(0).exponential(size=200)
    small, large = (
        LocalStack().fit(predictions, y, sample_weight=weights * u) for u in (1e-9, 1e9)
    )
    assert_allclose(data.combined(small, predictions), data.combined(large, predictions), atol=1e-6)


def test_copies_within_a_group_do_not_reward_memorising():
    (predictions, y), (queries, truth) = data.regression(200), data.regression(2000, seed=1)
    copies = np.repeat(predictions, 6, axis=0), np.repeat(y, 6)
    single, grouped, leaky = (
        data.rmse(model.predict(queries), truth)
        for model in (
            LocalStack().fit(predictions, y),
            LocalStack().fit(*copies, groups=np.arange(1200) // 6),
            LocalStack().fit(*copies),
        )
    )
    assert grouped < 1.01 * single < leaky


def test_neighbors_share_the_weight_and_are_near():
    predictions, y = data.regression(300)
    model = LocalStack().fit(np.tanh(predictions), y)
    rows, weights = model.neighbors(np.tanh(predictions[:20]), n_neighbors=300)
    assert_array_equal(rows[:, 0], np.arange(20))
    assert_allclose(weights.sum(axis=1), 1)
    assert_allclose(model.effective_neighbors(np.tanh(predictions[:20])), 1 / (weights**2).sum(1))


@pytest.mark.parametrize(("steepness", "most"), [([1, 1, 1, 1], 1.01), ([0.2, 1, 4, 1], 0.9)])
def test_classes_are_scaled_apart_only_where_that_helps(steepness, most):
    random = np.random.default_rng(0)
    logits = 2 * random.normal(size=(3000, 4))
    y = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    chances = special.softmax(0.3 * logits * steepness, axis=1)[:, None]
    ours, pool = (
        log_loss(y[500:], kind().fit(chances[:500], y[:500]).predict_proba(chances[500:]))
        for kind in (LocalStack, LogPool)
    )
    assert ours < most * pool


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_experts_that_add_nothing_have_no_say(task):
    predictions, y = data.panel(task, 1500)
    useful = predictions[:, :2]
    constant = np.broadcast_to(useful[:, :1].mean(axis=0), useful[:, :1].shape)
    padded = np.concatenate([constant, useful, useful[:, :1], useful[::-1, :1]], axis=1)
    model = LocalStack().fit(padded, y)
    needed = model._needed()
    assert needed.tolist() in ([1, 2], [2, 3])
    assert_array_equal(np.flatnonzero(model.weights_), needed)
    expected = data.combined(model, padded)
    model._keep(needed)
    assert_array_equal(data.combined(model, padded[:, needed]), expected)


def test_probabilities_level_off_where_labels_are_noise():
    random = np.random.default_rng(0)
    logits = 4 * random.normal(size=6000)
    truth = 0.06 + 0.88 * special.expit(3 * logits)
    y, predictions = random.random(6000) < truth, special.expit(logits)[:, None]
    model = LocalStack(task="classification").fit(predictions[:2000], y[:2000])
    ours = log_loss(y[2000:], model.predict_proba(predictions[2000:]))
    assert model._base.stack.calibration is not None
    assert ours < 1.03 * log_loss(y[2000:], truth[2000:])


def test_a_rare_class_keeps_its_small_probabilities():
    random = np.random.default_rng(0)
    truth = special.expit(2 * random.normal(size=20_000) - 8)
    y = random.random(20_000) < truth
    model = LocalStack(task="classification").fit(truth[:, None], y)
    low, high = model.predict_proba([[1e-4], [4e-3]])[:, 1]
    assert high > 10 * low
