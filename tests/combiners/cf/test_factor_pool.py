import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn import metrics

from consensio.combiners import FactorPool, pool_report
from tests.reference import factorization as reference
from tests.simulated import classifier_pool


@pytest.mark.slow
@pytest.mark.parametrize("missing", [0, 0.3])
def test_matches_the_numpy_twin(missing):
    probabilities, y = classifier_pool(130, missing=missing)
    labeled, unlabeled, query = np.split(probabilities, [50, 100])
    model = FactorPool().fit(labeled, y[:50], unlabeled=unlabeled)
    expected = reference.factor_pool(labeled, y[:50], unlabeled, query)
    np.testing.assert_allclose(model.predict_proba(query)[:, 1], expected, atol=1e-6)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_em_matches_the_twin_and_raises_the_gaussian_likelihood(n_classes):
    probabilities, y = classifier_pool(80, 7, n_classes, missing=0.2)
    scores = reference.helmert_scores(probabilities)
    loadings, offsets, noise = reference.factor_analysis(scores, 2, n_sweeps=5)
    model = FactorPool(n_components=2, max_iter=5).fit(probabilities, y)
    np.testing.assert_allclose(model.confidence_, 1 / noise, rtol=1e-8)
    covariance = loadings @ loadings.T + np.diag(noise)
    likelihood = sum(
        stats.multivariate_normal(cov=covariance[seen][:, seen])
        .logpdf((row - offsets)[seen].T)
        .sum()
        for row, seen in zip(scores, ~np.isnan(scores[:, :, 0]), strict=True)
    )
    curve = model.set_params(max_iter=20).fit(probabilities, y).loss_curve_
    assert curve[5] == pytest.approx(-likelihood)
    assert (np.diff(curve) < 0).all()


def test_trust_is_the_slope_of_the_log_odds():
    probabilities, y = classifier_pool(missing=0.3)
    model, row = (
        FactorPool().fit(probabilities, y),
        np.array([[0.3, np.nan, 0.8, 0.6, np.nan, 0.1]]),
    )
    other = np.array([[0.9, np.nan, 0.2, 0.5, np.nan, 0.7]])
    before, after = (special.logit(model.predict_proba(p)[0, 1]) for p in (row, other))
    moves = np.log((other + 0.01) / (1.01 - other)) - np.log((row + 0.01) / (1.01 - row))
    assert after - before == pytest.approx(np.nansum(model.trust(row) * moves))


def test_the_report_matches_scikit_learns_metrics():
    probabilities, y = classifier_pool(n_experts=3)
    frame = pd.DataFrame(probabilities[:, :, 1], columns=["sharp", "fair", "noisy"])
    frame.loc[:49, "fair"] = np.nan
    weights = np.random.default_rng(0).uniform(size=200)
    report = pool_report(frame, y, sample_weight=weights)
    experts = pd.DataFrame(report["experts"]).set_index("expert")
    for column, scores in [
        *((frame[name], experts.loc[name]) for name in frame),
        (frame.mean(axis=1), report["mean"]),
    ]:
        rows = column.notna()
        truth, given, weighted = y[rows], column[rows], {"sample_weight": weights[rows]}
        assert scores["coverage"] == pytest.approx(np.average(rows, weights=weights))
        assert scores["accuracy"] == pytest.approx(
            metrics.accuracy_score(truth, given > 0.5, **weighted)
        )
        assert scores["log_loss"] == pytest.approx(metrics.log_loss(truth, given, **weighted))
        assert scores["brier"] == pytest.approx(metrics.brier_score_loss(truth, given, **weighted))


def test_the_report_gives_the_noisiest_expert_the_least_confidence():
    experts = pool_report(*classifier_pool(2000, 12))["experts"]
    assert np.corrcoef(np.log(experts["confidence"]), np.arange(12))[0, 1] < -0.8
    assert experts["weight"][:3].sum() > 3 * experts["weight"][-3:].sum()


def test_diversity_is_measured_on_the_rows_that_a_pair_shares():
    probabilities, y = classifier_pool(n_experts=2, missing=0.3)
    both = ~np.isnan(probabilities).any(axis=(1, 2))
    errors = 1 - probabilities[both][np.arange(both.sum()), :, y[both]]
    assert pool_report(probabilities, y)["diversity"] == pytest.approx(
        {
            "disagreement": np.ptp(probabilities[both].argmax(axis=2), axis=1).mean(),
            "error_correlation": np.corrcoef(errors.T)[0, 1],
        }
    )
