"""The encoder and the decoder, written once for NumPy arrays and PyTorch tensors.

Each is a linear map plus a hidden layer. A row has one vector of expert scores for two classes, and
otherwise one per class (the "layers" axis). All of them go through the same weights.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from consensio.combiners.cf.factor_pool import SMOOTHING
from consensio.combiners.predictions import with_class_axis

#: A NumPy array or a PyTorch tensor.
Array: TypeAlias = Any
#: The network's parameters by name. A matrix has shape (outputs, inputs).
Network = dict[str, Array]
#: A function that applies a matrix to the last axis.
Product = Callable[[Array, Array], Array]

# Scores are divided by this typical log-odds, since hidden units learn fastest on inputs near 1.
_TYPICAL_SCORE = 3.0


def scores_of(predictions: np.ndarray) -> np.ndarray:
    """Log-odds or centred log-probabilities, of shape (rows, layers, experts), NaN if missing."""
    logs = np.log(with_class_axis(predictions) + SMOOTHING).transpose(2, 0, 1)
    scores = logs[1:] - logs[0] if len(logs) == 2 else logs - sum(logs) / len(logs)
    return np.ascontiguousarray(scores.swapaxes(0, 1))


def new_network(directions: np.ndarray, hidden_size: int, random: np.random.RandomState) -> Network:
    """A network that at first projects the scores on orthonormal `directions`, (experts, rank)."""
    n_experts, rank = directions.shape

    def draw(n_inputs: int) -> np.ndarray:
        return random.normal(0, n_inputs**-0.5, (hidden_size, n_inputs))

    return {
        "encoder_linear": directions.T.copy(),
        "encoder_scores": draw(n_experts),
        "encoder_gaps": draw(n_experts),
        "encoder_bias": random.normal(0, 0.3, hidden_size),
        "encoder_out": np.zeros((rank, hidden_size)),
        "decoder_linear": directions.copy(),
        "decoder_factors": draw(rank),
        "decoder_bias": random.normal(0, 0.3, hidden_size),
        "decoder_out": np.zeros((n_experts, hidden_size)),
    }


def fill_gaps(scores: Array, mask: Array) -> Array:
    """A missing entry takes the row's mean. `mask`, of shape (rows, 1, experts), is 0 there."""
    mean = (scores * mask).sum(-1) / mask.sum(-1).clip(min=1)
    return scores * mask + mean[..., None] * (1 - mask)


def encode(network: Network, scores: Array, mask: Array, product: Product) -> Array:
    """The factors, of shape (rows, layers, rank), from finite scores."""
    filled = fill_gaps(scores, mask) / _TYPICAL_SCORE
    hidden = product(filled, network["encoder_scores"]) + product(1 - mask, network["encoder_gaps"])
    hidden = (hidden + network["encoder_bias"]).clip(min=0)
    return product(filled, network["encoder_linear"]) + product(hidden, network["encoder_out"])


def decode(network: Network, factors: Array, product: Product) -> Array:
    """Every expert's rebuilt score."""
    hidden = (product(factors, network["decoder_factors"]) + network["decoder_bias"]).clip(min=0)
    rebuilt = product(factors, network["decoder_linear"]) + product(hidden, network["decoder_out"])
    return _TYPICAL_SCORE * rebuilt
