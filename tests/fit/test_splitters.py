"""Splitters of the user's own, wherever a `cv` is taken."""

import warnings

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import BaseCrossValidator, BaseShuffleSplit, KFold, LeaveOneOut

from consensio import ConsensusRegressor, KFCBoostRegressor, KFCRegressor
from consensio.combiners import CFEnsemble, Cobra, LearnedConfidence, MixCobra

X = np.random.default_rng(0).random((90, 2))
y, GROUPS = X.sum(axis=1), np.arange(90) % 3
SEEN = []


def masks(groups):
    SEEN.append(groups)
    return [groups == group for group in np.unique(groups)]


class Counted:
    def get_n_splits(self, X=None, y=None, groups=None):
        return 3


class Indices(Counted, BaseCrossValidator):
    def _iter_test_indices(self, X=None, y=None, groups=None):
        return map(np.flatnonzero, masks(groups))


class Masks(Counted, BaseCrossValidator):
    def _iter_test_masks(self, X=None, y=None, groups=None):
        return masks(groups)


class Folds(KFold):
    _iter_test_indices = Indices._iter_test_indices


class OneOut(LeaveOneOut):
    _iter_test_indices = Indices._iter_test_indices


class Duck(Counted):
    def split(self, X, y=None, groups=None):
        return [(np.flatnonzero(~test), np.flatnonzero(test)) for test in masks(groups)]


class Shuffled(BaseShuffleSplit):
    _iter_indices = Duck.split


FITS = {
    "consensus": lambda cv: ConsensusRegressor([("ridge", Ridge())], cv=cv).fit,
    "kfc": lambda cv: KFCRegressor(n_clusters=2, n_draws=1, cv=cv).fit,
    "kfc_boost": lambda cv: KFCBoostRegressor(max_iter=3, cv=cv).fit,
    "cobra": lambda cv: Cobra(cv=cv).fit,
    "mixcobra": lambda cv: lambda X, y, groups: MixCobra(cv=cv).fit(X, y, inputs=X, groups=groups),
    "cf": lambda cv: of_classes(CFEnsemble(rho="auto", max_iter=2, cv=cv)),
    "confidence": lambda cv: of_classes(
        CFEnsemble(confidence=LearnedConfidence(Ridge(), cv=cv), max_iter=2)
    ),
}


def of_classes(model):
    return lambda X, y, groups: model.fit(X, y > 0.5, groups=groups)


@pytest.mark.parametrize("place", FITS)
@pytest.mark.parametrize("splitter", [Indices, Masks, Folds, OneOut, Duck, Shuffled])
def test_a_users_splitter_gets_the_groups(place, splitter):
    SEEN.clear()
    with warnings.catch_warnings(action="error"):
        FITS[place](splitter())(X, y, groups=GROUPS)
    np.testing.assert_array_equal(SEEN[0], GROUPS)
