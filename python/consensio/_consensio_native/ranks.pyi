import numpy as np

def transform(
    values: np.ndarray, knots: np.ndarray, ranks: np.ndarray, threads: int
) -> np.ndarray: ...
