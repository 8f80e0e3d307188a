//! Weighted alternating least squares.
//!
//! A row's cells are modelled as its *factors* times each column's *loadings*. With the loadings
//! fixed, each row is one small ridge regression, and so is each column with the factors fixed.

mod dense;
mod patterns;
mod product;
mod sparse;
mod systems;
mod tile;

pub use dense::{Cells, Equations, Model};
pub use sparse::SparseCells;
pub use systems::solve;

#[cfg(test)]
mod tests;
