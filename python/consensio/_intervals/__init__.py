"""Quantiles and prediction intervals from held-out errors, for any regressor."""

from consensio._intervals._quantiles import Predicted, Quantiles, fit_quantiles
