import numpy as np
import pytest
from scipy import linalg, optimize

from consensio.factorization.logistic import Labels
from tests.reference import factorization as reference


@pytest.mark.parametrize("focal_gamma", [0, 2])
@pytest.mark.parametrize(
    "basis", [np.array([[0.0, 1.0]]), np.eye(3), linalg.helmert(2), linalg.helmert(4)]
)
def test_the_expansion_matches_finite_differences(basis, focal_gamma):
    random = np.random.default_rng(0)
    n_layers, n_classes = basis.shape
    labels = Labels(random.integers(n_classes, size=30), random.random(30), basis, focal_gamma)
    design, at = random.normal(size=(30, n_layers, 5)), random.normal(0, 0.1, 5 + n_layers)

    def loss(parameters):
        logits = (design @ parameters[:5] + parameters[5:]) @ basis
        return reference.label_loss(logits, labels.codes, labels.weights, focal_gamma)

    value, gradient, hessian = labels.expand(design, at)
    assert value == pytest.approx(loss(at))
    np.testing.assert_allclose(gradient, optimize.approx_fprime(at, loss), atol=1e-5)
    slopes = optimize.approx_fprime(at, lambda point: labels.expand(design, point)[1])
    np.testing.assert_allclose(hessian, slopes, atol=1e-5)
