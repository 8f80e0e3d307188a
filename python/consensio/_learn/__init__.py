"""Learners, which fit a predictor to a dataset, and what they share."""
