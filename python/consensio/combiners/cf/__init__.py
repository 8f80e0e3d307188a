"""Combiners that factorise the table of classifiers' probabilities."""
