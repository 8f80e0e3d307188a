"""Kernel sums over a reference set of rows, for COBRA, LocalStack and the `neighbors` expert."""

from consensio._smoothing._axes import (
    Axes,
    common_axes,
    directions,
    fit_axes,
    fit_rank_axes,
    place,
    place_ranks,
    standard_axes,
    unscaled_axes,
)
from consensio._smoothing._pairs import GAUSSIAN, Kernel, Pairs, Term, terms_over
from consensio._smoothing._reference import BATCH, TrainingRows, choose_members, subsample
