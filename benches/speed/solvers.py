"""CF-Ensemble's three solvers, each run just long enough to reach the same objective.

The goal lies 0.2% above the higher of the objectives at which ALS and gradient descent stop by
themselves. This needs PyTorch.
"""

import importlib.util
from functools import partial

import numpy as np
from scipy import special

from benches.simulated import simulated_experts
from benches.speed.harness import OURS, Case
from consensio.combiners import CFEnsemble

SHAPES = [(300, 8, 3), (5_000, 15, 5), (50_000, 50, 10)]
SWEEPS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 100)
SOLVERS = {OURS: "als", "solver='gradient'": "gradient", "solver='hybrid'": "hybrid"}


def fitter(n_rows, n_experts, rank):
    """A tenth of the entries are missing, and a fifth of the rows have labels."""
    scores, target = simulated_experts(n_rows, n_experts, seed=0)
    missing = np.random.default_rng(0).random(scores.shape) < 0.1
    labeled, unlabeled = np.split(
        np.where(missing, np.nan, special.expit(2 * scores)), [n_rows // 5]
    )

    def fit(**settings):
        model = CFEnsemble(n_components=rank, **settings)
        return model.fit(labeled, target[: len(labeled)] > 0, unlabeled=unlabeled).loss_curve_[-1]

    return fit


def shortest_run(fit, solver, goal):
    runs = [partial(fit, solver=solver, max_iter=sweeps, tol=0) for sweeps in SWEEPS]
    return next((run for run in runs if run() <= goal), runs[-1])


def cases():
    if not importlib.util.find_spec("torch"):
        print("\nSkipping the solvers' comparison, which needs PyTorch.")
        return
    for n_rows, n_experts, rank in SHAPES:
        fit = fitter(n_rows, n_experts, rank)
        goal = 1.002 * max(fit(solver="als"), fit(solver="gradient"))
        yield Case(
            f"CFEnsemble to the objective {goal:.5g}, {n_experts} x {n_rows:,}, rank {rank}",
            {name: shortest_run(fit, solver, goal) for name, solver in SOLVERS.items()},
            float,
        )
