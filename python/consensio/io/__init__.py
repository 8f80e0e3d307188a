"""Saved models, and the upgrades that open those of older formats."""

import sys

from consensio._core import Estimator
from consensio.io import _legacy
from consensio.io._file import load, save
from consensio.io._upgrades import upgrade

Estimator._upgrade = upgrade

# Modules that older pickles name, and where their classes are now.
sys.modules |= {
    "consensio._table._encoder": _legacy.encoder,
    "consensio.consensus._pool": _legacy.pool,
}
