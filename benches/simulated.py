"""Simulated experts, for benchmarks that need more rows than a real table has."""

import numpy as np


def simulated_experts(n_rows, n_experts, *, seed):
    """Predictions and a target. Each expert bends the truth its own way and adds its own noise."""
    random = np.random.default_rng(seed)
    truth = random.normal(size=n_rows)
    predictions = np.empty((n_rows, n_experts))
    for expert, column in enumerate(predictions.T):
        bend = 0.4 * np.sin((1 + expert % 3) * truth + expert)
        column[:] = truth + bend + random.normal(0, 0.2 + 0.1 * (expert % 5), n_rows)
    return predictions, truth + random.normal(0, 0.3, n_rows)
