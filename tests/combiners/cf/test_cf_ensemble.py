import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, recall_score
from sklearn.model_selection import GridSearchCV, KFold

from consensio.combiners import CFEnsemble
from tests.reference import factorization as reference
from tests.simulated import classifier_pool

PROBABILITIES, Y = classifier_pool(missing=0.2)
MATRIX = PROBABILITIES[:, :, 1]
STRATEGIES = ["uniform", "certainty", "calibration", "adaptive", "label_aware", "learned"]


def predicted(**settings):
    model = CFEnsemble(**{"n_components": 3, "max_iter": 15, "random_state": 0} | settings)
    return model.fit(PROBABILITIES, Y).predict_proba(PROBABILITIES)


@pytest.mark.slow
@given(
    n_classes=st.integers(2, 4),
    missing=st.sampled_from([0, 0.5]),
    seed=st.integers(0, 99),
    rho=st.floats(0.01, 1),
    n_components=st.integers(1, 7),
    confidence=st.sampled_from(STRATEGIES[:-1]),
    class_weight=st.sampled_from([None, "balanced"]),
    focal_gamma=st.sampled_from([0, 2]),
)
def test_the_objective_never_rises(n_classes, missing, seed, **settings):
    probabilities, y = classifier_pool(60, 6, n_classes, missing=missing, seed=seed)
    model = CFEnsemble(max_iter=8, tol=0, **settings)
    curve = model.fit(probabilities[:40], y[:40], unlabeled=probabilities[40:]).loss_curve_
    assert len(curve) == 8
    assert (np.diff(curve) <= 0).all()
    assert curve[-1] < curve[0]


def test_rho_of_one_is_plain_als_over_labelled_and_unlabelled_rows():
    confidence = np.abs(MATRIX - 0.5)
    loadings = reference.unsupervised_loadings(MATRIX, confidence, 3, 0.01, n_sweeps=5)
    model = CFEnsemble(
        rho=1, n_components=3, confidence="certainty", aggregator="mean", max_iter=5, tol=0
    )
    model.fit(MATRIX[:50], Y[:50], unlabeled=MATRIX[50:])
    rebuilt = reference.fold_in(MATRIX, confidence, loadings, 0.01) @ loadings.T
    np.testing.assert_allclose(model.reconstruct(MATRIX), rebuilt.clip(0, 1), atol=1e-9)
    np.testing.assert_allclose(
        model.predict_proba(MATRIX)[:, 1], rebuilt.mean(axis=1).clip(0, 1), atol=1e-9
    )
    learned = model.set_params(aggregator="learned").fit(MATRIX, Y)
    np.testing.assert_allclose(learned.reconstruct(MATRIX), rebuilt.clip(0, 1), atol=1e-9)


@pytest.mark.parametrize("rho", [0.2, 1])
def test_at_full_rank_on_complete_data_it_is_logistic_stacking(rho):
    probabilities, y = classifier_pool()
    matrix, weights = probabilities[:, :, 1], np.random.default_rng(0).uniform(0, 2, 200)
    stack = LogisticRegression(solver="newton-cholesky", tol=1e-10)
    stack.fit(matrix, y, weights / weights.mean())
    model = CFEnsemble(rho=rho, regularization=1e-9).fit(matrix, y, sample_weight=weights)
    np.testing.assert_allclose(model.predict_proba(matrix), stack.predict_proba(matrix), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        {"rho": 0.1},
        {"rho": 1},
        {"aggregator": "mean"},
        {"refit": False},
        {"regularization": 1},
        {"alpha": 20},
        {"focal_gamma": 2},
        *({"confidence": name} for name in STRATEGIES[1:]),
    ],
    ids=str,
)
def test_every_setting_changes_the_output(change):
    assert np.abs(predicted(**change) - predicted()).max() > 0.01


def test_class_weights_are_sample_weights_and_raise_a_rare_class():
    keep = (Y == 0) | (np.arange(200) % 6 == 0)
    matrix, y = MATRIX[keep], np.array(["common", "rare"])[Y[keep]]
    plain, balanced, by_class, by_row = (
        CFEnsemble(n_components=2, class_weight=class_weight).fit(matrix, y, sample_weight=weights)
        for class_weight, weights in [
            (None, None),
            ("balanced", None),
            ({"rare": 4}, None),
            (None, np.where(y == "rare", 4, 1)),
        ]
    )
    np.testing.assert_allclose(by_class.predict_proba(matrix), by_row.predict_proba(matrix))
    before, after = (recall_score(Y[keep], m.predict(matrix) == "rare") for m in (plain, balanced))
    assert after > before + 0.2


def test_trust_adds_up_to_the_score():
    model = CFEnsemble(n_components=3, confidence="certainty").fit(MATRIX, Y)
    score = np.nansum(model.trust(MATRIX) * MATRIX, axis=1) + model.intercept_
    np.testing.assert_allclose(special.expit(score), model.predict_proba(MATRIX)[:, 1])


def test_auto_is_cross_validation_that_hides_labels_and_keeps_cells():
    settings, folds = {"n_components": 2, "max_iter": 10, "random_state": 0}, KFold(3)
    auto = CFEnsemble(rho="auto", cv=folds, **settings).fit(MATRIX, Y)
    for rho, loss in auto.rho_losses_.items():
        held_out = [
            CFEnsemble(rho=rho, **settings)
            .fit(MATRIX[train], Y[train], unlabeled=MATRIX[test])
            .predict_proba(MATRIX[test])
            for train, test in folds.split(MATRIX)
        ]
        assert loss == pytest.approx(log_loss(Y, np.concatenate(held_out)), rel=1e-6)
    assert auto.rho_ == min(auto.rho_losses_, key=auto.rho_losses_.get)
    chosen = CFEnsemble(rho=auto.rho_, **settings).fit(MATRIX, Y)
    assert np.array_equal(auto.predict_proba(MATRIX), chosen.predict_proba(MATRIX))


def test_a_schedule_gives_each_sweep_its_rho():
    settings = {"n_components": 2, "max_iter": 8}
    model = CFEnsemble(rho=lambda sweep: 1 if sweep < 5 else 0.3, **settings).fit(MATRIX, Y)
    plain = CFEnsemble(rho=1, tol=0, **settings).fit(MATRIX, Y)
    assert np.array_equal(model.loss_curve_[:5], plain.loss_curve_[:5])
    assert not np.allclose(model.components_, plain.components_)
    assert (model.n_iter_, model.rho_) == (8, 0.3)


def test_a_grid_search_runs_on_the_probabilities():
    grid = {"regularization": [0.01, 1e4]}
    search = GridSearchCV(CFEnsemble(max_iter=3), grid, scoring="neg_log_loss", cv=2)
    assert search.fit(PROBABILITIES, Y).best_params_ == {"regularization": 0.01}


@pytest.mark.parametrize(("n_classes", "missing"), [(2, 0), (2, 0.1), (3, 0.2)])
def test_all_solvers_reach_the_same_objective(n_classes, missing):
    pytest.importorskip("torch")
    probabilities, y = classifier_pool(80, 6, n_classes, missing=missing)
    als, gradient, hybrid = (
        CFEnsemble(n_components=2, regularization=0.1, solver=solver).fit(
            probabilities[:60], y[:60], unlabeled=probabilities[60:]
        )
        for solver in ("als", "gradient", "hybrid")
    )
    assert gradient.loss_curve_[-1] == pytest.approx(als.loss_curve_[-1], rel=0.01)
    assert np.array_equal(hybrid.loss_curve_[: als.n_iter_], als.loss_curve_)
    assert hybrid.loss_curve_[-1] < als.loss_curve_[-1]
    assert b"torch" not in pickle.dumps(hybrid)
    with pytest.raises(ValueError, match="device='abacus'"):
        CFEnsemble(solver="hybrid", device="abacus").fit(MATRIX, Y)


WITHOUT_TORCH = """
import sys

class Absent:
    def find_spec(self, name, path, target=None):
        if name == "torch":
            raise ModuleNotFoundError("No module named 'torch'")

sys.meta_path.insert(0, Absent())
from consensio.combiners import CFEnsemble
from consensio.neural import NeuralCFEnsemble

for model in CFEnsemble(), CFEnsemble(solver="gradient"), NeuralCFEnsemble():
    try:
        print(model.fit([[0.1, 0.2], [0.9, 0.7]], [0, 1]).predict([[0.8, 0.9]]))
    except ImportError as error:
        print(error)
"""


@pytest.mark.slow
def test_without_pytorch_als_works_and_the_rest_gives_the_install_command():
    run = subprocess.run([sys.executable, "-c", WITHOUT_TORCH], capture_output=True, text=True)
    als, *others = run.stdout.splitlines()
    assert als == "[1]"
    assert ["pip install" in line and "[neural]" in line for line in others] == [True, True]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rho": 0}, "rho must be"),
        ({"rho": "best"}, "rho='best'"),
        ({"rho": lambda sweep: 2}, "rho must be"),
        ({"rho": 1e-12}, "Raise rho"),
        ({"solver": "adam"}, "solver"),
        ({"aggregator": "median"}, "aggregator"),
        ({"confidence": "high"}, "confidence='high'"),
        ({"confidence": lambda p: -p[:, :, 0]}, "not negative"),
        ({"confidence": lambda p: p}, r"must return \(rows, experts\)"),
        ({"class_weight": {7: 2}}, "class_weight"),
        ({"regularization": 0}, r"row \d+ .*raise `regularization`"),
    ],
)
def test_bad_settings_are_named_and_leave_nothing_fitted(settings, message):
    model = CFEnsemble(**settings)
    with pytest.raises(ValueError, match=message):
        model.fit(MATRIX, Y)
    assert not hasattr(model, "classes_")
