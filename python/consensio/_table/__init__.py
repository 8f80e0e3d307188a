"""Raw tables, with strings, dates and gaps, as matrices of numbers."""

from consensio._table._blocks import Batch
from consensio._table._columns import (
    Column,
    TableWarning,
    is_records,
    native_columns,
    read_column,
    record_columns,
)
from consensio._table._copies import equal_rows_are_copies, find_copies, find_equal_inputs
from consensio._table._encoding import Encoded, Kinds, TableEncoder
from consensio._table._population import Population, hash_rows, rehash
from consensio._table._prepared import (
    SAMPLE_ROWS,
    PreparedTable,
    TrainingTable,
    encode,
    encoder_if_table,
    sample_rows,
    strict_encoder,
    unit_weights,
)
from consensio._table._ranks import rank_table, to_ranks
from consensio._table._relevance import relevance
from consensio._table._scaling import Scaling, TargetScale, center_and_spread
from consensio._table._target import Target
