"""Shapley values of any table model, in terms of the input columns."""

from consensio._explain._examples import Examples
from consensio._explain._rows import RawRows
from consensio._explain._shapley import TreePart, as_scores, shapley_values
from consensio._explain._unread import unread_columns
