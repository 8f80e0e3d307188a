"""The pipeline from a raw table to a model, and the learner of the Consensus estimators."""
