"""Saved models, and the upgrades that open those of older formats."""

from consensio._core import Estimator
from consensio.io._upgrades import upgrade

Estimator._upgrade = upgrade
