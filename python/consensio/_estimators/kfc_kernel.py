"""KFC with Gaussian processes as the local models, in a learned metric."""

from consensio._core.estimator import estimator
from consensio._data.dataset import ClassWeight
from consensio._estimators.base import CLASSIFIER_DOC, TABLE_DOC, TableModel
from consensio._estimators.tasks import TableClassifier, TableRegressor
from consensio._learn.kfc_kernel import KFCKernelLearner
from consensio._learn.learner import Learner

_SHARED_DOC = f"""
    It learns how to warp, scale and mix the columns, clusters the rows in that space, and solves an
    exact Gaussian process in each cluster. It is at its best on smooth signals, and has nothing to
    tune. Time and memory are linear in the rows. Raw data frames are welcome.

    Parameters
    ----------
    {TABLE_DOC}
    verbose : bool, default=False
        Whether to show a progress bar.
    {CLASSIFIER_DOC}
"""


@estimator()
class _KFCKernel(TableModel):
    verbose: bool = False

    def _learner(self) -> Learner:
        return KFCKernelLearner.of(self)


@estimator("KFCKernelRegressor")
class KFCKernelRegressor(_KFCKernel, TableRegressor):
    __doc__ = f"""Clusterwise Gaussian process regression in a learned metric.
    {_SHARED_DOC}
    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> X, y = make_friedman1(600, noise=0.5, random_state=0)
    >>> model = KFCKernelRegressor(random_state=0).fit(X[:400], y[:400])
    >>> model.score(X[400:], y[400:]) > 0.97
    True
    """


@estimator("KFCKernelClassifier")
class KFCKernelClassifier(_KFCKernel, TableClassifier):
    __doc__ = f"""Clusterwise Gaussian processes on class indicators, calibrated on held-out rows.
    {_SHARED_DOC}
    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> X, y = make_moons(600, noise=0.15, random_state=0)
    >>> model = KFCKernelClassifier(random_state=0).fit(X[:400], y[:400])
    >>> model.score(X[400:], y[400:]) > 0.97
    True
    """

    class_weight: ClassWeight = None
