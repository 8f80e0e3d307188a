"""Classes that only models saved in format 1 hold. They predict as they always did."""

from consensio.io._legacy import _encoder as encoder
from consensio.io._legacy import _pool as pool
from consensio.io._legacy._intervals import SymmetricIntervals
