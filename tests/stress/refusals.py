"""Which inputs may be refused, and with what words."""

import contextlib
import re

import numpy as np


@contextlib.contextmanager
def clear_refusal(patterns, *, must_succeed):
    """Lets through only the product's own messages. Any other comes from a library: a fault."""
    try:
        yield
    except ValueError as error:
        if must_succeed or not re.search("|".join(patterns), str(error)):
            raise


def moderate(*arrays, gaps=False):
    """Whether every value is zero or from 1e-40 to 1e40 in size, so that squares are safe."""
    sizes = np.abs(np.concatenate([np.ravel(array) for array in arrays]))
    return bool(((sizes == 0) | ((sizes > 1e-40) & (sizes < 1e40)) | gaps & np.isnan(sizes)).all())


def rows_with_weight(weights, n_rows):
    """Zero if the weights are extreme."""
    return n_rows if weights is None else moderate(weights) * np.count_nonzero(weights)
