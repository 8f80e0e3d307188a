"""Raw tables, with strings, dates and gaps, as matrices of numbers."""

from consensio._table._encoder import TableEncoder, encoder_if_table

__all__ = ["TableEncoder", "encoder_if_table"]
