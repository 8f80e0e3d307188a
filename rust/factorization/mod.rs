//! Weighted alternating least squares.
//!
//! Each entry of the matrix (a `cell` in the code) is modelled as the dot product of its row's
//! *factors* and its column's *loadings*. An entry's *confidence* is its weight in the squared
//! error. With the loadings fixed, each row is one small ridge regression, and so is each column
//! with the factors fixed.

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
