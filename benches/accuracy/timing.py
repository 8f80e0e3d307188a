"""A method's test loss, and its processor seconds to fit and predict on one thread."""

import time
import warnings
from pathlib import Path

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

CACHE = Path(__file__).parents[1] / ".cache"


def measure(method, data):
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        start = time.process_time()
        predicted = method(data)
        return data.loss(predicted), time.process_time() - start


def cached(name, method, data, warm_up=False):
    """As `measure`, but only once. Delete the cache after changing a peer or the machine."""
    path = CACHE / f"{name}-{data.name}-{len(data.y)}-{data.seed}.npy"
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        if warm_up:
            measure(method, data)
        np.save(path, measure(method, data))
    return tuple(np.load(path))
