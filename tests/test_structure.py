"""The architecture page's promises about the estimators."""

import pytest
from sklearn.base import BaseEstimator

import consensio
import consensio.dask
from consensio._estimators.base import TableModel


def estimators(package):
    found = (getattr(package, name) for name in package.__all__)
    return [kind for kind in found if isinstance(kind, type) and issubclass(kind, BaseEstimator)]


def our_bases(kind):
    return [base for base in kind.__mro__[1:] if base.__module__.startswith("consensio.")]


@pytest.mark.parametrize("kind", estimators(consensio) + estimators(consensio.dask))
def test_a_table_model_has_at_most_three_of_our_classes_above_it(kind):
    assert len(our_bases(kind)) <= 3 or not issubclass(kind, TableModel)


@pytest.mark.parametrize("kind", estimators(consensio.dask))
def test_dask_overrides_no_private_method(kind):
    inherited = {name for base in our_bases(kind) for name in vars(base)}
    private = {
        name for name, one in vars(kind).items() if name[0] == "_" != name[1] and callable(one)
    }
    assert not private & inherited
