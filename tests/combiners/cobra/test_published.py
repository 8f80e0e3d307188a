"""Model 1 of Biau, Fischer, Guedj and Malley (2016)."""

import numpy as np
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Lasso, Ridge
from sklearn.model_selection import ShuffleSplit
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor

from consensio import ConsensusRegressor
from consensio.combiners import Cobra

PUBLISHED_MSE = 0.0259


def test_classical_cobra_beats_its_best_expert_and_the_paper():
    X = np.random.default_rng(0).uniform(-1, 1, (2640, 50))
    y = X[:, 0] ** 2 + np.exp(-(X[:, 1] ** 2))
    experts = {
        "lasso": Lasso(0.03),
        "ridge": Ridge(100),
        "neighbors": KNeighborsRegressor(),
        "tree": DecisionTreeRegressor(min_samples_leaf=5),
        "forest": RandomForestRegressor(50, max_features=1 / 3, min_samples_leaf=5),
    }
    model = ConsensusRegressor(
        list(experts.items()),
        combiner=Cobra(kernel="cobra", distance="agreement"),
        cv=ShuffleSplit(1, test_size=0.5),
        refit=False,
        random_state=0,
    ).fit(X[:640], y[:640])
    best_expert = np.mean((model.transform(X[640:]) - y[640:, None]) ** 2, axis=0).min()
    assert np.mean((model.predict(X[640:]) - y[640:]) ** 2) < min(best_expert, PUBLISHED_MSE)
