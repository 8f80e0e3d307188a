"""COBRA and LocalStack written straight from their formulas, with the whole matrix of pairs."""

import math

import numpy as np
from scipy import special
from scipy.spatial.distance import cdist

KERNELS = {
    "gaussian": lambda t, power, threshold: np.exp(-t),
    "exponential": lambda t, power, threshold: np.exp(-(t**power)),
    "cauchy": lambda t, power, threshold: 1 / (1 + t),
    "reverse_cosh": lambda t, power, threshold: np.cosh(t) ** -power,
    "epanechnikov": lambda t, power, threshold: np.maximum(1 - t, 0),
    "biweight": lambda t, power, threshold: np.maximum(1 - t, 0) ** 2,
    "triweight": lambda t, power, threshold: np.maximum(1 - t, 0) ** 3,
    "cobra": lambda t, power, threshold: (t < threshold).astype(float),
}
KERNELS |= {"rbf": KERNELS["gaussian"], "radial": KERNELS["gaussian"]}
KERNELS |= {"triangular": KERNELS["epanechnikov"]}
DISTANCES = [
    "sqeuclidean",
    "euclidean",
    "manhattan",
    "chebyshev",
    "minkowski",
    "cosine",
    "hamming",
    "agreement",
]


def distances(queries, reference, distance="sqeuclidean", minkowski_power=3.0, agreement=1.0):
    if distance == "agreement":
        gaps = np.abs(queries[:, None] - reference)
        gaps = gaps.max(axis=3) if gaps.ndim == 4 else gaps
        return np.sort(gaps, axis=2)[:, :, math.ceil(agreement * gaps.shape[2]) - 1]
    if distance == "hamming" and queries.ndim == 3:
        queries, reference = queries.argmax(axis=2), reference.argmax(axis=2)
    flat = queries.reshape(len(queries), -1), reference.reshape(len(reference), -1)
    if distance == "minkowski":
        return cdist(*flat, distance, p=minkowski_power)
    return cdist(*flat, "cityblock" if distance == "manhattan" else distance)


def weights(scaled_distances, kernel="gaussian", kernel_power=1.0, threshold=0.5):
    return KERNELS[kernel](scaled_distances, kernel_power, threshold)


def weighted_mean(pair_weights, targets, sample_weight=None, epsilon=0.0, allowed=True):
    """A query with no weight gets the mean target of the rows that it is `allowed` to see."""
    plain = np.ones_like(pair_weights) * (1 if sample_weight is None else sample_weight) * allowed
    pair_weights = pair_weights * plain
    if not epsilon:
        pair_weights = np.where(pair_weights.any(axis=1, keepdims=True), pair_weights, plain)
    return pair_weights / (pair_weights.sum(axis=1, keepdims=True) + epsilon) @ targets


def gaussian_means(squared, bandwidth, targets, sample_weight=None, allowed=True):
    """With each query's least exponent taken out, so that no bandwidth underflows."""
    exponents = np.where(allowed, bandwidth * squared, np.inf)
    shifted = np.exp(exponents.min(axis=1, keepdims=True) - exponents)
    return weighted_mean(shifted, targets, sample_weight, allowed=allowed)


def local_ridge(pair_weights, features, residuals, query_features, penalty):
    """LocalStack's correction for regression."""
    ridge = penalty * np.diag(np.mean(features**2, axis=0))
    return np.array(
        [
            query @ np.linalg.solve(features.T * k @ features + ridge, features.T * k @ residuals)
            for query, k in zip(query_features, pair_weights, strict=True)
        ]
    )


def shifted_pool(pair_weights, pooled, y, query_pooled, penalty):
    """LocalStack's corrected probabilities."""
    n_classes = pooled.shape[1]
    steps = pair_weights @ (np.eye(n_classes)[y] - pooled)
    steps /= pair_weights @ (4 * pooled * (1 - pooled)) + penalty
    return special.softmax(np.log(query_pooled) + (2 if n_classes == 2 else 4) * steps, axis=1)
