//! Sums of decision trees that another library grew: predictions and Shapley values.

mod ensemble;
mod predict;
mod shapley;

pub use ensemble::{Ensemble, TreeArrays};
pub use predict::predict;
pub use shapley::shapley_values;

#[cfg(test)]
mod tests;
