"""KFCKernel against scikit-learn's exact Gaussian process and its Nyström ridge."""

import warnings
from functools import partial

import numpy as np
from sklearn.datasets import make_friedman1
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import RidgeCV
from sklearn.metrics import root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benches.accuracy import tables
from benches.speed.harness import OURS, Case
from consensio import KFCKernelRegressor

# The rows on which the exact process learns its length scales, at a cost that is cubic in them.
TUNING_ROWS = 500


def ours(X, y, X_test):
    return KFCKernelRegressor(random_state=0).fit(X, y).predict(X_test)


def exact(X, y, X_test):
    """A length scale for each column, learned on a few rows; then one solve on all of them."""
    kernel = ConstantKernel() * RBF(np.ones(X.shape[1])) + WhiteKernel(0.1)
    with warnings.catch_warnings():
        # An irrelevant column's length scale runs to its bound.
        warnings.simplefilter("ignore", ConvergenceWarning)
        tuned = GaussianProcessRegressor(kernel, normalize_y=True)
        tuned.fit(X[:TUNING_ROWS], y[:TUNING_ROWS])
    model = GaussianProcessRegressor(tuned.kernel_, normalize_y=True, optimizer=None)
    return model.fit(X, y).predict(X_test)


def nystroem(X, y, X_test):
    """It is given its best bandwidth, and chooses its ridge by leave-one-out."""
    features = Nystroem(gamma=0.1, n_components=1500, random_state=0)
    return make_pipeline(features, RidgeCV(np.logspace(-8, 0, 9))).fit(X, y).predict(X_test)


def cases():
    for n_rows, peers in [
        (8000, {"exact process": exact, "Nyström ridge": nystroem}),
        (30_000, {"Nyström ridge": nystroem}),
    ]:
        X, y = make_friedman1(n_rows + 5000, noise=1.0, random_state=0)
        job = X[:n_rows], y[:n_rows], X[n_rows:]
        contenders = {name: partial(fit, *job) for name, fit in ({OURS: ours} | peers).items()}
        loss = partial(root_mean_squared_error, y[n_rows:])
        yield Case(f"KFCKernel fit and predict, {n_rows:,} x 10", contenders, loss)
    data = tables.split("diamonds", 0, 8000)
    scale = StandardScaler().fit(data.X).transform
    job = scale(data.X), data.y, scale(data.X_test)
    contenders = {OURS: partial(ours, *job), "exact process": partial(exact, *job)}
    yield Case("KFCKernel fit and predict, diamonds, 6,000 x 26", contenders, data.loss)
