"""Raw tables, with strings, dates and missing values, as matrices of numbers."""

from consensio._table._blocks import Batch
from consensio._table._columns import (
    DATES,
    DURATIONS,
    NUMBERS,
    STRINGS,
    Column,
    TableWarning,
    as_text,
    in_utc,
    sort_of,
)
from consensio._table._containers import (
    Header,
    as_frame,
    is_records,
    labels_of,
    native_columns,
    read_column,
    rows_of_values,
)
from consensio._table._copies import equal_rows_are_copies, find_copies, find_equal_inputs
from consensio._table._encoding import Encoded, Kinds, TableEncoder
from consensio._table._markers import marker_key
from consensio._table._numbers import Dates, Numbers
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
from consensio._table._text import text_characters
from consensio._table._totals import rows_to_learn_from
