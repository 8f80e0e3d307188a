"""Awkward tables and weights."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

MAGNITUDES = st.sampled_from([1.0, 1.0, 1e-300, 1e-150, 1e-20, 1e20, 1e150, 1e300])


@st.composite
def tables(draw, n_rows, n_columns):
    random = np.random.default_rng(draw(st.integers(0, 9)))
    table = random.normal(size=(n_rows, n_columns))
    table = draw(st.sampled_from([table, table.round(), table[[0] * n_rows], table + 1e12]))
    table = table / np.abs(table).max(initial=1) * draw(MAGNITUDES)
    part = draw(st.sampled_from([None, None, (0, 0), (slice(None), -1)]))
    if part:
        table[part] = draw(MAGNITUDES | st.sampled_from([0.0, -1e300, np.nan, np.inf]))
    return table


@st.composite
def row_weights(draw, n_rows):
    choices = st.sampled_from([0.0, 1.0, 1.0, 3.0, 1e-300, 1e-90, 1e90])
    return draw(st.none() | arrays(float, n_rows, elements=choices))
