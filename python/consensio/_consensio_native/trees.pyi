import numpy as np

__all__ = ["predict", "shapley_values"]

def predict(trees: object, x: np.ndarray, threads: int) -> np.ndarray: ...
def shapley_values(
    trees: object,
    x: np.ndarray,
    background: np.ndarray,
    players: np.ndarray,
    n_players: int,
    threads: int,
) -> np.ndarray: ...
