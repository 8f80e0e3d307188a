"""Fine detail in one number becomes a feature, and nothing else does."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from sklearn.datasets import make_friedman1
from sklearn.metrics import root_mean_squared_error

from consensio import ConsensusRegressor, default_experts
from tests.fitting import prepared
from tests.io.models import as_file, from_file

random = np.random.default_rng(0)
X = pd.DataFrame(random.uniform(size=(3000, 4)), columns=list("abcd"))
WAVE = np.sin(40 * np.pi * X.a) + X.b + random.normal(0, 0.3, 3000)


def with_curves(X, y, **parameters):
    encoder = prepared(ConsensusRegressor(**parameters), X, y)[0].table.encoder
    return encoder.sources[encoder.roles == "curve", 0].tolist()


def test_a_wave_of_twenty_cycles_is_learned_better_than_by_lightgbm():
    model = ConsensusRegressor(default_experts("regression")[:1], random_state=0)
    ours, peer = (
        root_mean_squared_error(WAVE[1500:], one.fit(X[:1500], WAVE[:1500]).predict(X[1500:]))
        for one in (model, LGBMRegressor(verbose=-1, n_jobs=1))
    )
    assert ours < 0.9 * peer
    assert model.held_out_loss_ == pytest.approx(ours, rel=0.1)
    assert "fine detail" in model.columns_.note[0]
    rows = X[:40].assign(a=[np.nan, -5, 1e300, *X.a[3:40]])
    one_by_one = [model.predict([row])[0] for row in rows.to_dict("records")]
    np.testing.assert_array_equal(from_file(as_file(model)).predict(rows), one_by_one)


def test_broad_shapes_noise_and_repeated_values_get_no_curve():
    assert with_curves(X, WAVE) == [0]
    assert not with_curves(*make_friedman1(2000, noise=0.1, random_state=0))
    assert not with_curves(X, random.normal(size=3000))
    mixes = random.integers(100, size=3000)
    assert not with_curves(X.assign(a=mixes), random.normal(size=100)[mixes] + 0.1 * WAVE)


def test_a_constraint_rules_curves_out():
    assert not with_curves(X, WAVE, monotonic_cst={"a": 1})


def test_tiny_values_light_rows_and_missing_values_do_not_mislead():
    assert with_curves(X * 1e-306, WAVE) == [0]
    weights, junk = np.where(X.c < 0.25, 1e-9, 1), np.where(X.c < 0.25, 9 * X.d, WAVE)
    encoder = prepared(ConsensusRegressor(), X, junk, weights)[0].table.encoder
    assert "curve" in encoder.roles
    assert not with_curves(X.assign(a=X.a.where(X.c > 0.05)), X.b + 4 * (X.c <= 0.05) + X.d / 9)


def test_a_curve_holds_its_last_height():
    encoder = prepared(ConsensusRegressor(), X, WAVE)[0].table.encoder
    last, beyond = encoder.transform(X[:2].assign(a=[X.a.max(), 2]))[:, encoder.roles == "curve"]
    assert last == beyond != 0
