"""scikit-learn's own estimator checks. The other estimators' are beside their tests."""

import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks

from consensio import (
    BregmanKMeans,
    BregmanMixture,
    ConsensusClassifier,
    ConsensusRegressor,
    DomainScaler,
)

ESTIMATORS = [
    BregmanKMeans(3),
    BregmanMixture(2),
    DomainScaler(),
    ConsensusRegressor(cv=2),
    ConsensusClassifier(cv=2),
    ConsensusRegressor([("a", Ridge()), ("b", DecisionTreeRegressor())], combiner="cobra", cv=2),
    ConsensusClassifier(
        [("a", LogisticRegression()), ("b", DecisionTreeClassifier())], combiner="log_pool", cv=2
    ),
]


def expected_failures(estimator):
    if isinstance(estimator, DomainScaler) or getattr(estimator, "estimators", None):
        return {}
    if isinstance(estimator, BregmanMixture):
        checks = ("check_estimator_sparse_array", "check_estimator_sparse_matrix")
        return dict.fromkeys(checks, "they take whatever has predict_proba for a classifier")
    checks = (f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse"))
    return dict.fromkeys(checks, "starts and experts are random; fixed ones are tested separately")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(ESTIMATORS, expected_failed_checks=expected_failures)
def test_estimator_checks(estimator, check):
    check(estimator)
