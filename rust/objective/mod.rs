//! Losses and their links. Python's `_objective` package mirrors the boosting losses.

pub mod boosting;
pub mod link;
pub mod metric_learning;
