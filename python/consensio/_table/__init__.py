"""Raw tables, with strings, dates and gaps, as matrices of numbers."""

from consensio._table._encoder import Encoded, TableEncoder
from consensio._table._prepared import (
    SAMPLE_ROWS,
    PreparedTable,
    TrainingTable,
    encode,
    encoder_if_table,
    sample_rows,
    unit_weights,
)
from consensio._table._ranks import rank_table, to_ranks
from consensio._table._relevance import relevance
from consensio._table._scaling import Scaling, TargetScale, center_and_spread
