//! The loadings, in the layouts that a dense pass reads.

use ndarray::{Array2, ArrayView2};

use super::product::padded;
use crate::error::{Result, require};
use crate::numeric::cholesky::triangle;
use crate::runtime::memory::filled;

/// The column side of a factorisation, laid out for the products of a pass.
pub struct Model {
    pub(super) rank: usize,
    pub(super) ridge: f64,
    /// (layers, columns), subtracted from the cells.
    pub(super) offsets: Array2<f64>,
    /// (triangle, columns): each column's outer product.
    pub(super) outer: Vec<f64>,
    /// (rank, columns).
    pub(super) transposed: Vec<f64>,
    /// (columns, rank).
    pub(super) negated: Vec<f64>,
}

impl Model {
    /// `loadings` is (columns, rank).
    pub fn new(loadings: ArrayView2<f64>, offsets: ArrayView2<f64>, ridge: f64) -> Result<Self> {
        let (n_columns, rank) = loadings.dim();
        require(rank > 0 && n_columns > 0, "the loadings are empty")?;
        require(offsets.ncols() == n_columns, "each column needs an offset")?;
        let mut outer = filled(&[padded(triangle(rank)), n_columns], 0.0)?;
        let mut transposed = filled(&[padded(rank), n_columns], 0.0)?;
        let mut negated = filled(&[padded(n_columns), rank], 0.0)?;
        for ((column, i), &loading) in loadings.indexed_iter() {
            transposed[i * n_columns + column] = loading;
            negated[column * rank + i] = -loading;
            for j in 0..=i {
                outer[(triangle(i) + j) * n_columns + column] = loading * loadings[[column, j]];
            }
        }
        Ok(Self {
            rank,
            ridge,
            offsets: offsets.to_owned(),
            outer,
            transposed,
            negated,
        })
    }
}
