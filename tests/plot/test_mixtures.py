import numpy as np
import pytest
from matplotlib import pyplot

from consensio import BregmanKMeans, BregmanMixture
from consensio.plot import BICDisplay

COUNTS = np.random.default_rng(0).poisson(np.repeat([[1, 9], [7, 2], [20, 20]], 100, axis=0))
MIXTURE = BregmanMixture(divergence="gkl", random_state=0)


def test_it_draws_each_fits_bic_and_keeps_the_best():
    display = BICDisplay.from_estimator(MIXTURE, COUNTS, [4, 1, 3, 2])
    pyplot.close(display.figure_)
    fits = [BregmanMixture(k, divergence="gkl", random_state=0).fit(COUNTS) for k in range(1, 5)]
    expected = [[fit.n_components, fit.bic(COUNTS)] for fit in fits]
    np.testing.assert_array_equal(display.ax_.lines[0].get_xydata(), expected)
    np.testing.assert_array_equal(display.best_estimator.means_, fits[2].means_)
    assert not hasattr(MIXTURE, "means_")


def test_it_says_what_it_needs():
    with pytest.raises(TypeError, match="needs a BregmanMixture"):
        BICDisplay.from_estimator(BregmanKMeans(), COUNTS)
    with pytest.raises(ValueError, match="range"):
        BICDisplay.from_estimator(MIXTURE, COUNTS, 5)
