"""A model's predictions, split among the input columns."""
