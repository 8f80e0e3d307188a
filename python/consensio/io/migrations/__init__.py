"""Opening the models of earlier formats. Nothing outside this folder knows about them."""

from consensio._core.estimator import MIGRATIONS
from consensio.io.migrations.format_1 import from_format_1
from consensio.io.migrations.format_2 import from_format_2

MIGRATIONS |= {1: from_format_1, 2: from_format_2}
