import numpy as np
from scipy import optimize, special

from consensio.combiners import AnchoredStack
from tests.simulated import classifier_pool


def test_values_minimise_the_pulled_squared_error():
    random = np.random.default_rng(0)
    y, weights = random.normal(size=300), random.exponential(size=300)
    weights /= weights.mean()
    predictions = y[:, None] * [0.2, 0.5, 0.4, -0.5] + 0.1 * random.normal(size=(300, 4))
    differences, rest = predictions[:, 1:] - predictions[:, :1], y - predictions[:, 0]
    pull = 30 * np.average((rest - differences.mean(axis=1)) ** 2, weights=weights)

    def loss(shares):
        return weights @ (rest - differences @ shares) ** 2 + pull * np.sum((shares - 1 / 3) ** 2)

    best = optimize.minimize(loss, np.ones(3), bounds=[(0, None)] * 3)
    stack = AnchoredStack().fit(predictions, y, sample_weight=weights)
    assert stack.weights_[3] == 0 and loss(stack.weights_[1:]) <= best.fun + 1e-9
    np.testing.assert_allclose(stack.predict(predictions), predictions @ stack.weights_)


def test_classes_minimise_the_pulled_log_loss():
    probabilities, y = classifier_pool(n_experts=4, n_classes=3)
    logs = np.log(probabilities)

    def pooled(shares, intercept):
        corrections = np.einsum("nmk,m->nk", logs[:, 1:] - logs[:, :1], shares)
        return special.softmax(logs[:, 0] + corrections + intercept, axis=1)

    def loss(point):
        pull = 15 * np.sum((point - np.repeat([1 / 3, 0], 3)) ** 2)
        return pull - np.log(pooled(*np.split(point, 2))[np.arange(len(y)), y]).sum()

    best = optimize.minimize(loss, np.ones(6), bounds=[(0, None)] * 3 + [(None, None)] * 3)
    stack = AnchoredStack().fit(probabilities, y)
    found = stack.weights_[1:], stack.intercept_
    assert loss(np.concatenate(found)) <= best.fun + 1e-6
    np.testing.assert_allclose(stack.predict_proba(probabilities), pooled(*found))
