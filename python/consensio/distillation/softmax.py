"""The built-in student."""

from typing import Self

import numpy as np
from scipy import optimize, sparse, special
from sklearn.base import BaseEstimator
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_array

from consensio._core.estimator import estimator
from consensio._core.inputs import Table
from consensio._core.numerics import rebuild
from consensio._core.threads import serial_blas
from consensio._data.encoding import strict_encoder
from consensio.distillation.loss import DistillationLoss

_MAX_STEPS = 200
# A row far beyond the training range must still get finite logits.
_FARTHEST = 1e100


@estimator("SoftmaxStudent")
class SoftmaxStudent(BaseEstimator):
    """A linear softmax model of the encoded and standardised columns.

    Attributes
    ----------
    coef_ : ndarray of shape (classes, encoded columns)
    intercept_ : ndarray of shape (classes,)
    """

    @serial_blas
    def _learn(self, X: Table, loss: DistillationLoss, ridge: float) -> Self:
        self._encoder = None if sparse.issparse(X) else strict_encoder(X)
        numbers = _as_sparse(X) if self._encoder is None else self._encoder.transform(X)
        largest = abs(numbers).max(axis=0)
        largest = largest.toarray().ravel() if self._encoder is None else largest
        # Dividing by a power of two is exact, and keeps squares finite.
        self._units = np.ldexp(1.0, np.frexp(largest)[1].clip(-1000) - 1)
        self._center, self._spread = np.zeros_like(largest), np.ones_like(largest)
        if self._encoder is not None:
            scaler = StandardScaler().fit(numbers / self._units, sample_weight=loss.weights)
            self._center, self._spread = scaler.mean_, scaler.scale_
        parameters = _minimize(self._standardize(numbers), loss, ridge)
        self.coef_, self.intercept_ = parameters[:, :-1].copy(), parameters[:, -1].copy()
        return self

    @np.errstate(over="ignore")
    def _standardize(self, numbers: Table) -> Table:
        if self._encoder is not None:
            features = (numbers / self._units - self._center) / self._spread
            return features.clip(-_FARTHEST, _FARTHEST, out=features)
        data = (numbers.data / self._units[numbers.indices]).clip(-_FARTHEST, _FARTHEST)
        return sparse.csr_array((data, numbers.indices, numbers.indptr), shape=numbers.shape)

    def predict_proba(self, X: Table) -> np.ndarray:
        """Probabilities of shape (rows, classes)."""
        if self._encoder is None:
            logits = self._standardize(_as_sparse(X)) @ self.coef_.T
        else:
            logits = rebuild(self._standardize(self._encoder.transform(X)), self.coef_)
        return special.softmax(logits + self.intercept_, axis=1)


def _as_sparse(X: Table) -> sparse.csr_array:
    return sparse.csr_array(check_array(X, "csr", dtype=np.float64, input_name="X"))


def _minimize(features: Table, loss: DistillationLoss, ridge: float) -> np.ndarray:
    """Each class's coefficients, with its intercept last, by Newton's method in a trust region."""
    shape, total = (len(loss.soft), features.shape[1] + 1), loss.weights.sum()
    penalty = np.broadcast_to(np.append(np.full(shape[1] - 1, 2 * ridge), 0), shape).ravel()
    latest: dict[bytes, tuple] = {}

    def logits(flat: np.ndarray) -> np.ndarray:
        parameters = flat.reshape(shape)
        return np.add(parameters[:, :-1] @ features.T, parameters[:, -1:], order="C")

    def pull_back(by_logits: np.ndarray, flat: np.ndarray) -> np.ndarray:
        by_parameters = np.column_stack([by_logits @ features, by_logits.sum(axis=1)])
        return (by_parameters.ravel() + penalty * flat) / total

    def expand(flat: np.ndarray) -> tuple:
        # Many Hessian products are taken at each point.
        if (key := flat.tobytes()) not in latest:
            latest.clear()
            latest[key] = loss.expand(logits(flat))
        return latest[key]

    return optimize.minimize(
        lambda flat: (expand(flat)[0] + penalty @ flat**2 / 2) / total,
        np.zeros(len(penalty)),
        method="trust-ncg",
        jac=lambda flat: pull_back(expand(flat)[1], flat),
        hessp=lambda flat, step: pull_back(expand(flat)[2](logits(step)), step),
        options={"gtol": 1e-11, "maxiter": _MAX_STEPS},
    ).x.reshape(shape)
