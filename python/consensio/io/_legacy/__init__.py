"""Classes that only models saved in older formats hold. They predict as they always did."""

from consensio.io._legacy import _encoder as encoder
from consensio.io._legacy import _pool as pool
from consensio.io._legacy._formats import ListedDateFormat, ListedNumberFormat
from consensio.io._legacy._intervals import SymmetricIntervals
