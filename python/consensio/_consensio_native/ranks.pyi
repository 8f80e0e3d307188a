import numpy as np

__all__ = ["transform"]

def transform(
    values: np.ndarray, knots: np.ndarray, ranks: np.ndarray, threads: int
) -> np.ndarray: ...
