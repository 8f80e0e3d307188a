"""Simulated classifiers' probabilities."""

import numpy as np
from scipy import special


def classifier_pool(n_rows=200, n_experts=6, n_classes=2, *, missing=0.0, seed=0):
    """Probabilities of shape (rows, experts, classes), and labels.

    Each expert is noisier than the one before, and they share a mistake in pairs.
    """
    random = np.random.default_rng(seed)
    truth = 1.5 * random.normal(size=(n_rows, 1, n_classes))
    y = (truth[:, 0] + random.gumbel(size=(n_rows, n_classes))).argmax(axis=1)
    y[:n_classes] = np.arange(n_classes)
    shared = random.normal(size=(n_rows, n_experts, n_classes))[:, np.arange(n_experts) // 2]
    own = random.normal(size=shared.shape) * np.linspace(0.2, 2.5, n_experts)[:, None]
    probabilities = special.softmax(truth + 0.4 * shared + own, axis=2)
    probabilities[random.random((n_rows, n_experts)) < missing] = np.nan
    return probabilities, y
