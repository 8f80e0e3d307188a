import pickle

import numpy as np
import pytest
from sklearn.metrics import log_loss

from consensio.combiners import Mean
from consensio.neural import NeuralCFEnsemble
from tests.simulated import classifier_pool

torch = pytest.importorskip("torch")

PROBABILITIES, Y = classifier_pool(300, missing=0.2)


def fitted(**settings):
    return NeuralCFEnsemble(**{"max_iter": 2, "random_state": 0} | settings).fit(PROBABILITIES, Y)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_it_beats_the_plain_mean(n_classes):
    probabilities, y = classifier_pool(3000, 8, n_classes, missing=0.1)
    ours, mean = (
        log_loss(
            y[800:], model.fit(probabilities[:800], y[:800]).predict_proba(probabilities[800:])
        )
        for model in (NeuralCFEnsemble(max_iter=8, random_state=0), Mean())
    )
    assert ours < mean


def test_one_factor_rebuilds_a_curve_that_no_line_could():
    position = np.random.default_rng(0).uniform(-1, 1, 400)
    scores = np.column_stack([4 * position, 4 * position, 4 * np.abs(position) - 2])
    matrix = 1 / (1 + np.exp(-scores))
    settings = {"n_components": 1, "dropout": 0, "learning_rate": 0.02, "max_iter": 12}
    model = NeuralCFEnsemble(rho=1, random_state=0, **settings).fit(matrix, position > 0)
    assert np.mean((model.reconstruct(matrix) - matrix)[:, 2] ** 2) < 0.1 * matrix[:, 2].var()


def test_training_stops_early_and_keeps_the_best_epoch():
    model = fitted(max_iter=100, n_iter_no_change=2, learning_rate=0.03)
    best = model.validation_curve_.argmin() + 1
    assert model.n_iter_ == best + 2 < 100
    shorter = fitted(max_iter=best, learning_rate=0.03)
    assert np.array_equal(shorter.predict_proba(PROBABILITIES), model.predict_proba(PROBABILITIES))


@pytest.mark.parametrize(
    "change",
    [{"random_state": 1}, {"rho": 1}, {"confidence": "certainty"}, {"batch_size": 16}],
    ids=str,
)
def test_every_setting_changes_the_output(change):
    assert not np.allclose(*(m.predict_proba(PROBABILITIES) for m in (fitted(), fitted(**change))))


def test_pytorch_keeps_its_generator_and_is_not_in_the_saved_model():
    state = torch.get_rng_state()
    assert b"torch" not in pickle.dumps(fitted())
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("name", "value"), [("device", "abacus"), ("hidden_size", 10**9), ("rho", 0), ("dropout", 2)]
)
def test_bad_settings_are_named(name, value):
    with pytest.raises(ValueError, match=name):
        fitted(**{name: value})
