//! Clusterwise Gaussian processes in a learned metric.
//!
//! [`learn`] finds the [`Parameters`] of a [`Metric`] and a [`Kernel`]. A *point* is a row embedded
//! in that metric. [`fit`] partitions the points with a k-means tree and fits an exact Gaussian
//! process in each *leaf* (a `cell` in the code), and [`Cells`] predicts from the result.
//!
//! A name `d_x` is ∂loss/∂x.

mod fit;
mod gradient;
mod kernel;
mod learn;
mod metric;
mod parameters;
mod partition;
mod predict;
mod process;
mod sample;
#[cfg(test)]
mod tests;

pub use crate::objective::metric_learning::Loss;
pub use fit::{Fitted, Plan, fit};
pub use kernel::Kernel;
pub use learn::{Problem, Schedule, learn};
pub use metric::Metric;
pub use parameters::Parameters;
pub use predict::Cells;
pub use sample::{Rows, Sample};
