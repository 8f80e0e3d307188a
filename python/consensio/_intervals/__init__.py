"""Prediction intervals from held-out errors, for any regressor."""

from consensio._intervals._symmetric import fit_intervals, interval_half_width
