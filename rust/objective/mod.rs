//! Losses and their links. Python's `_objective` package has the twins of those for boosting.

pub mod boosting;
pub mod link;
pub mod metric_learning;
