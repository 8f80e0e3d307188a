"""Small simulated panels of experts."""

import numpy as np
from scipy import special


def regression(n_rows, n_experts=4, seed=0):
    random = np.random.default_rng(seed)
    truth = random.normal(size=n_rows)
    noise = random.normal(size=(n_rows, n_experts)) * np.linspace(0.2, 0.6, n_experts)
    bends = 0.4 * np.sin(2 * truth[:, None] + np.arange(n_experts))
    return truth[:, None] + bends + noise, truth + random.normal(0, 0.3, n_rows)


def classification(n_rows, n_experts=4, n_classes=3, seed=0):
    random = np.random.default_rng(seed)
    logits = 2 * random.normal(size=(n_rows, n_classes))
    y = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    noisy = logits[:, None] + random.normal(size=(n_rows, n_experts, n_classes))
    return special.softmax(noisy, axis=2), y


def panel(task, n_rows, seed=0):
    return (regression if task == "regression" else classification)(n_rows, seed=seed)


def combined(model, predictions, **inputs):
    """Values, or probabilities for classes."""
    return getattr(model, "predict_proba", model.predict)(predictions, **inputs)


def rmse(predicted, y):
    return np.sqrt(np.mean((predicted - y) ** 2))
