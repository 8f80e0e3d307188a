"""KFCKernel's formulas in float64 NumPy, with every held-out prediction made by refitting."""

import numpy as np
from scipy import special
from scipy.spatial.distance import cdist

LEAST_NOISE, PIECES = 5e-5, 16


def covariance(left, right, smoothness):
    distances = cdist(left, right)
    return 1 + np.exp(-distances) * (1 + smoothness * distances)


def predict(points, targets, weights, queries, smoothness, ridge):
    gram = covariance(points, points, smoothness) + np.diag(ridge / weights + LEAST_NOISE)
    return covariance(queries, points, smoothness) @ np.linalg.solve(gram, targets)


def leave_groups_out(points, targets, weights, groups, smoothness, ridge):
    predictions = np.empty(targets.shape)
    for group in np.unique(groups):
        out = groups == group
        rest = points[~out], targets[~out], weights[~out]
        predictions[out] = predict(*rest, points[out], smoothness, ridge)
    return predictions


def embed(inputs, warps, mixing):
    grid = np.linspace(0, 1, warps.shape[1])
    warped = [np.interp(column, grid, warp) for column, warp in zip(inputs.T, warps, strict=True)]
    return np.transpose(warped) @ mixing


def loss(batch, frequencies, scalars, scales, shapes, mixing):
    """What metric learning minimises."""
    inputs, targets, weights, groups = batch
    pieces = np.arange(PIECES)
    steps = special.softmax(shapes.reshape(-1, PIECES) @ 0.37 ** abs(pieces - pieces[:, None]), 1)
    warps = np.exp(scales)[:, None] * np.pad(steps.cumsum(axis=1), [(0, 0), (1, 0)])
    points = embed(inputs, warps, mixing.reshape(len(scales), -1))
    kernel = special.expit(scalars[1]), np.exp(scalars[0])
    predictions = leave_groups_out(points, targets, weights, groups, *kernel)
    if frequencies is None:
        return weights @ ((targets - predictions) ** 2).sum(axis=1) / 2
    if len(frequencies) == 2:
        targets, predictions = targets * [-1, 1], predictions * [-1, 1]
    ramp = np.arcsinh((frequencies + predictions) / 0.1) - np.arcsinh(frequencies / 0.1)
    logits = np.log(frequencies) + scalars[2] * predictions + scalars[3] * ramp
    return -weights @ ((targets + frequencies) * special.log_softmax(logits, axis=1)).sum(axis=1)
