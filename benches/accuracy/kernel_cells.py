"""Where KFCKernel wins and loses: `python -m benches.accuracy.kernel_cells`."""

import numpy as np
from catboost import CatBoostRegressor
from sklearn.metrics import root_mean_squared_error
from sklearn.tree import ExtraTreeRegressor

from consensio import KFCKernelRegressor

N_ROWS, N_COLUMNS = 4000, 10


def friedman(X):
    curved = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2
    return curved + 10 * X[:, 3] + 5 * X[:, 4]


def tree(X):
    noise = np.random.default_rng(0).normal(size=len(X))
    leaves = ExtraTreeRegressor(max_depth=4, max_features=1, random_state=0).fit(X, noise).apply(X)
    return noise[leaves]


SIGNALS = {
    "Friedman's first function": friedman,
    "A wave along a diagonal": lambda X: np.sin(3 * X[:, :5].sum(axis=1)),
    "A sum of one step in each column": lambda X: (X > 0.5).sum(axis=1),
    "A random tree of depth 4": tree,
    "A sum of fast waves, one in each column": lambda X: np.sin(25 * X).sum(axis=1),
}

if __name__ == "__main__":
    print("| Signal | KFCKernel | CatBoost |\n|---|---|---|")
    for name, signal in SIGNALS.items():
        random = np.random.default_rng(1)
        X = random.random((2 * N_ROWS, N_COLUMNS))
        truth = signal(X) / signal(X).std()
        y = truth[:N_ROWS] + random.normal(0, 0.2, N_ROWS)
        peer = CatBoostRegressor(thread_count=1, verbose=False, allow_writing_files=False)
        errors = [
            root_mean_squared_error(truth[N_ROWS:], model.fit(X[:N_ROWS], y).predict(X[N_ROWS:]))
            for model in (KFCKernelRegressor(random_state=0), peer)
        ]
        print(f"| {name} | {errors[0]:.3f} | {errors[1]:.3f} |", flush=True)
