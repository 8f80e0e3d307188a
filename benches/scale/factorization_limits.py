"""Time and memory of the factorisations on 50 classifiers.

    python -m benches.scale.factorization_limits

Memory is the peak beyond the input, as a multiple of the input's size.
"""

import time
from functools import partial

import numpy as np
from scipy import special
from threadpoolctl import threadpool_limits

from benches.simulated import simulated_experts
from benches.speed.harness import with_peak_memory
from consensio import WeightedALS
from consensio.combiners import CFEnsemble, FactorPool

MODELS = [
    WeightedALS(max_iter=5, tol=0),
    CFEnsemble(max_iter=5, tol=0),
    CFEnsemble(max_iter=5, tol=0, confidence="certainty"),
    FactorPool(),
]

for n_rows in (100_000, 1_000_000):
    scores, target = simulated_experts(n_rows, 50, seed=0)
    answers = special.expit(scores, out=scores)
    answers[np.random.default_rng(0).random(answers.shape) < 0.2] = np.nan
    for model in MODELS:
        with threadpool_limits(1):
            start = time.process_time()
            _, megabytes = with_peak_memory(partial(model.fit, answers, target > 0))
        seconds, share = time.process_time() - start, megabytes * 2**20 / answers.nbytes
        print(f"{n_rows:>9,} rows {seconds:6.1f} s {share:5.2f}x  {model}", flush=True)
