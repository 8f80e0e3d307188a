//! Weighted alternating least squares.
//!
//! A row's cells are modelled as its *factors* times each column's *loadings*. With the loadings
//! fixed, each row is one small ridge regression, and so is each column with the factors fixed.

mod cells;
mod dense;
mod model;
mod patterns;
mod product;
mod sparse;
mod systems;
mod tile;

pub use cells::Cells;
pub use dense::Equations;
pub use model::Model;
pub use sparse::SparseCells;
pub use systems::solve;

#[cfg(test)]
mod tests;
