"""COBRA: exact prediction at a fixed bandwidth, and tuning with each package's defaults."""

import contextlib
import io

import numpy as np
from gradientcobra.gradientcobra import GradientCOBRA
from kfc_procedure.cobra.gradientcobra import GradientCOBRA as KfcCobra

from benches.simulated import simulated_experts
from benches.speed.harness import OURS, Case
from consensio.combiners import Cobra

BANDWIDTH = 2.0
# A difference and a square for each expert; then the shift, the exponential's argument reduction
# and polynomial, and the two sums. Comparisons and bit moves are not counted.
PER_EXPERT, PER_PAIR = 2, 1 + 3 + 8 + 2


def tiled_numpy(reference, y, queries, tile=(256, 256)):
    """Matrix product, exp, matrix product, on tiles that stay in the cache."""
    squares = np.einsum("nm,nm->n", reference, reference)
    right = BANDWIDTH * np.vstack([2 * reference.T, -squares, -np.ones(len(y))])
    left = np.column_stack([queries, np.ones(len(queries)), (queries**2).sum(axis=1)])
    payload = np.column_stack([np.ones(len(y)), y])
    sums = np.zeros((len(queries), 2))
    for start in range(0, len(y), tile[1]):
        columns = slice(start, start + tile[1])
        block = np.ascontiguousarray(right[:, columns])
        for first in range(0, len(queries), tile[0]):
            weights = left[first : first + tile[0]] @ block
            sums[first : first + tile[0]] += np.exp(weights, out=weights) @ payload[columns]
    return sums[:, 1] / sums[:, 0]


def untuned_gradientcobra(reference, y):
    """Its fit always tunes, so fit a few rows and then hand it the whole reference set."""
    model = GradientCOBRA(random_state=0, show_progress=False)
    model.fit(reference[:50], y[:50], as_predictions=True)
    model.normalize_constant, model.pred_X_l, model.y_l_ = 1.0, reference, y
    return model


def fit_kfc(reference, y, **options):
    # Its progress bar cannot be turned off.
    with contextlib.redirect_stderr(io.StringIO()):
        return KfcCobra(random_state=0, **options).fit(reference, y, as_predictions=True)


def prediction_case(n_reference, n_queries, n_experts, *, with_packages):
    reference, y = simulated_experts(n_reference, n_experts, seed=0)
    queries, truth = simulated_experts(n_queries, n_experts, seed=1)
    ours = Cobra(bandwidth=BANDWIDTH, scale=None, max_reference=None).fit(reference, y)
    contenders = {
        OURS: lambda: ours.predict(queries),
        "tiled NumPy": lambda: tiled_numpy(reference, y, queries),
    }
    if with_packages:
        gradient = untuned_gradientcobra(reference, y)
        unscaled = (np.abs(y).max() + 1e-12) * n_experts
        kfc = fit_kfc(reference, y, bandwidth_list=[BANDWIDTH], norm_constant=unscaled)
        contenders["gradientcobra"] = lambda: gradient.predict(queries, bandwidth=BANDWIDTH)
        contenders["kfc-procedure (unsquared)"] = lambda: kfc.predict(queries)
    return Case(
        f"Exact COBRA prediction, {n_queries:,} x {n_reference:,} x {n_experts}",
        contenders,
        objective=lambda predicted: np.mean((predicted - truth) ** 2),
        multiply_adds=n_queries * n_reference * (PER_EXPERT * n_experts + PER_PAIR),
    )


def tuning_case(n_rows, n_experts):
    reference, y = simulated_experts(n_rows, n_experts, seed=0)
    queries, truth = simulated_experts(n_rows, n_experts, seed=1)
    gradient = GradientCOBRA(random_state=0, show_progress=False)
    return Case(
        f"COBRA tuning, {n_rows:,} x {n_experts}",
        {
            OURS: lambda: Cobra().fit(reference, y),
            "gradientcobra": lambda: gradient.fit(reference, y, as_predictions=True),
            "kfc-procedure": lambda: fit_kfc(reference, y),
        },
        objective=lambda model: np.mean((model.predict(queries) - truth) ** 2),
    )


def cases():
    yield tuning_case(2000, 5)
    yield prediction_case(5003, 3001, 13, with_packages=False)
    yield prediction_case(10_000, 10_000, 5, with_packages=True)
