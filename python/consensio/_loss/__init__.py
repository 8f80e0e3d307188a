"""The losses that models minimise: link, value, gradient, Hessian and baseline."""

from consensio._loss._base import Loss, first_unless_beaten
from consensio._loss._likelihoods import LEAST_PROBABILITY, LogLoss, SquaredError, Tweedie
from consensio._loss._names import regression_loss
from consensio._loss._robust import AbsoluteError, Huber, Pinball, typical_error, weighted_quantile
