"""Raw tables, with strings, dates and gaps, as matrices of numbers."""

from consensio._table._encoder import TableEncoder, encoder_if_table
from consensio._table._ranks import rank_table, to_ranks
from consensio._table._relevance import relevance
from consensio._table._scaling import (
    SAMPLE_ROWS,
    Scaling,
    describe,
    fit_target,
    midranks,
    output_targets,
    sample_rows,
    standardize,
    to_scores,
    to_values,
    unit_weights,
)
