"""What holds for every factorising combiner."""

import importlib.util
import io

import joblib
import numpy as np
import pytest
import skops.io
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

from consensio import ConsensusClassifier, KFCClassifier
from consensio.combiners import CFEnsemble, FactorPool
from consensio.neural import NeuralCFEnsemble
from tests.simulated import classifier_pool

SHORT = {"max_iter": 5, "random_state": 0}
NEEDS_TORCH = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
DEFAULTS = [
    pytest.param(FactorPool(), id="factor pool"),
    pytest.param(CFEnsemble(**SHORT), id="cf"),
    pytest.param(NeuralCFEnsemble(**SHORT), id="neural", marks=NEEDS_TORCH),
]
PRONE_TO_LEAK = [
    pytest.param(CFEnsemble(n_components=3, rho=0.1, confidence=name, **SHORT), id=name)
    for name in ("label_aware", "learned")
]


@pytest.fixture(params=DEFAULTS + PRONE_TO_LEAK)
def model(request):
    return clone(request.param)


@pytest.mark.slow
@pytest.mark.parametrize("model", DEFAULTS, indirect=True)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_it_keeps_up_with_stacking_and_fills_gaps(model, n_classes):
    whole, y = classifier_pool(2000, 8, n_classes)
    gaps = np.random.default_rng(1).random((2000, 8)) < 0.3
    probabilities = np.where(gaps[:, :, None], np.nan, whole)
    model.fit(probabilities[:600], y[:600])
    flat = probabilities.reshape(2000, -1)
    stack = make_pipeline(SimpleImputer(), LogisticRegression()).fit(flat[:600], y[:600])
    ours = log_loss(y[600:], model.predict_proba(probabilities[600:]))
    assert ours < 1.02 * log_loss(y[600:], stack.predict_proba(flat[600:]))
    if isinstance(model, CFEnsemble):  # Below 1, the gaps are where labels get stored.
        model.set_params(rho=1).fit(probabilities[:600], y[:600])
    rebuilt = model.reconstruct(probabilities)
    np.testing.assert_allclose(rebuilt.sum(axis=2), 1)
    assert np.mean((rebuilt - whole)[gaps] ** 2) < 0.9 * whole.var(axis=0).mean()


def test_shuffled_labels_do_not_leak(model):
    probabilities, y = classifier_pool(800, missing=0.2)
    y = np.random.default_rng(0).permutation(y)
    predicted = model.fit(probabilities, y).predict_proba(probabilities)
    assert roc_auc_score(y, predicted[:, 1]) < 0.6


@pytest.mark.parametrize("n_classes", [2, 3])
def test_empty_rows_silent_experts_and_exact_zeros_and_ones(model, n_classes):
    whole, y = classifier_pool(90, n_classes=n_classes)
    whole[:, 0] = np.eye(n_classes)[whole[:, 0].argmax(axis=1)]
    probabilities = whole.copy()
    probabilities[7] = probabilities[:, 4] = np.nan
    predicted = model.fit(probabilities, y).predict_proba(probabilities)
    np.testing.assert_allclose(predicted.sum(axis=1), 1)
    np.testing.assert_allclose(predicted[7], np.bincount(y) / 90, atol=0.2)
    assert np.isfinite(model.reconstruct(probabilities)).all()


@pytest.mark.slow
@pytest.mark.parametrize("n_classes", [2, 4])
def test_an_unlabelled_row_gets_the_same_bits_alone_in_a_batch_and_when_saved(model, n_classes):
    probabilities, y = classifier_pool(150, n_classes=n_classes, missing=0.1)
    without = clone(model).fit(probabilities[:60], y[:60]).predict_proba(probabilities)
    model.fit(probabilities[:60], y[:60], unlabeled=probabilities[60:])
    together = model.predict_proba(probabilities)
    assert not np.allclose(together, without)
    for row in (60, 101, 149):
        assert np.array_equal(model.predict_proba(probabilities[[row]])[0], together[row])
    saved, file = skops.io.dumps(model), io.BytesIO()
    joblib.dump(model, file)
    file.seek(0)
    trusted = skops.io.get_untrusted_types(data=saved)
    for loaded in (joblib.load(file), skops.io.loads(saved, trusted=trusted)):
        assert np.array_equal(loaded.predict_proba(probabilities), together)


@pytest.mark.slow
@pytest.mark.parametrize("model", DEFAULTS, indirect=True)
def test_the_same_bits_on_any_number_of_threads(model):
    probabilities, y = classifier_pool(3000, 12, missing=0.1)
    results = []
    for threads in (1, 2, 4):
        with threadpool_limits(threads):
            model.fit(probabilities[:400], y[:400], unlabeled=probabilities[400:])
            results.append(model.predict_proba(probabilities))
    assert all(np.array_equal(results[0], result) for result in results)


@pytest.mark.parametrize("kind", [FactorPool, CFEnsemble])
def test_no_label_is_reserved_and_a_weight_of_zero_means_unlabelled(kind):
    probabilities, y = classifier_pool(missing=0.2)
    expected = kind(n_components=2).fit(probabilities[:80], y[:80], unlabeled=probabilities[80:])
    model = kind(n_components=2).fit(probabilities, 2 * y - 1, sample_weight=np.arange(200) < 80)
    np.testing.assert_allclose(
        model.predict_proba(probabilities), expected.predict_proba(probabilities), atol=1e-7
    )
    assert np.array_equal(model.predict(probabilities), 2 * expected.predict(probabilities) - 1)
    with pytest.raises(ValueError, match=r"In `unlabeled`.* 5 experts"):
        model.fit(probabilities, y, unlabeled=probabilities[:, :5])


@pytest.mark.parametrize("kind", [FactorPool, CFEnsemble])
def test_the_sharpest_expert_is_trusted_most_and_a_silent_one_not_at_all(kind):
    probabilities, y = classifier_pool(3000, 5, 3, missing=0.2)
    trust = kind().fit(probabilities, y).trust(probabilities)
    assert not trust[np.isnan(probabilities[:, :, 0])].any()
    assert trust.mean(axis=0).argmax() == 0


@pytest.mark.parametrize("model", DEFAULTS, indirect=True)
def test_progress_shows_only_when_asked_for(model, capsys):
    for verbose in (False, True):
        model.set_params(verbose=verbose).fit(*classifier_pool(30))
        assert ("%|" in capsys.readouterr().err) == verbose


@pytest.mark.parametrize("name", ["cf", "factor_pool"])
def test_inside_the_ensembles(name):
    X, y = make_classification(400, 5, n_clusters_per_class=1, class_sep=2, random_state=0)
    experts = [("linear", LogisticRegression()), ("bayes", GaussianNB())]
    model = ConsensusClassifier(experts, combiner=name, random_state=0)
    without = model.fit(X[:80], y[:80]).predict_proba(X)
    assert model.fit(X[:80], y[:80], X_unlabeled=X[80:]).score(X, y) > 0.85
    assert not np.allclose(model.predict_proba(X), without)
    kfc = KFCClassifier(n_clusters=2, n_draws=1, combiner=name, random_state=0)
    assert kfc.fit(X[:200], y[:200]).score(X[200:], y[200:]) > 0.85
