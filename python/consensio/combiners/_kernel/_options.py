"""The kernels and distances that COBRA's parameters name."""

import math

from consensio._core import check_choice, check_number
from consensio._smoothing import Kernel, Term

_KERNELS = [
    "gaussian",
    "exponential",
    "cauchy",
    "reverse_cosh",
    "epanechnikov",
    "biweight",
    "triweight",
    "cobra",
]
_KERNEL_ALIASES = {"rbf": "gaussian", "radial": "gaussian", "triangular": "epanechnikov"}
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


def read_kernel(name: str, power: float, threshold: float) -> Kernel:
    check_choice("kernel", name, [*_KERNELS, *_KERNEL_ALIASES])
    power = check_number("kernel_power", power, 0.01, 100)
    threshold = check_number("threshold", threshold, above=True)
    return _KERNEL_ALIASES.get(name, name), threshold if name == "cobra" else power


def read_term(distance: str, columns: range, width: int, power: float, agreement: float) -> Term:
    """The native form of a distance over `columns`, of which each expert has `width`."""
    order = check_number("minkowski_power", power, 0.1, 1e6)
    agreement = check_number("agreement", agreement, 0, 1, above=True)
    if distance == "agreement":
        # 0.28 * 25 is a hair above 7, and must not round up to 8.
        order = max(1, math.ceil(agreement * (len(columns) // width) - 1e-9))
    # Cosine distance is the squared distance between directions.
    name = "sqeuclidean" if distance == "cosine" else distance
    return name, columns.start, columns.stop, float(order), width
