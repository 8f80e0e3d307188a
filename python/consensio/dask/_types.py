"""The forms in which rows come and go."""

from typing import TypeAlias, TypeVar

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

Frame: TypeAlias = dd.DataFrame | dd.Series
Collection: TypeAlias = da.Array | Frame
#: Rows in memory. A frame of another library, such as polars, may stand for one of pandas.
Part: TypeAlias = np.ndarray | sparse.csr_array | pd.DataFrame | pd.Series
#: Something with an entry for each row of X, such as targets or weights, or a column's name.
PerRow: TypeAlias = ArrayLike | Collection
#: A result for each row, which is lazy for Dask input.
Output: TypeAlias = np.ndarray | Collection
#: The number of rows in each block.
Lengths: TypeAlias = tuple[int, ...]
Result = TypeVar("Result")
