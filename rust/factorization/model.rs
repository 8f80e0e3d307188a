//! The loadings, in the layouts that a sweep over dense rows reads.

use ndarray::{Array2, ArrayView2};

use super::product::padded;
use crate::error::{Result, require};
use crate::numeric::cholesky::triangle;
use crate::runtime::memory::filled;

/// The columns' parameters, laid out for the matrix products of a sweep.
pub struct Model {
    pub(super) rank: usize,
    pub(super) ridge: f64,
    /// (layers, columns): the offsets that are subtracted from the entries.
    pub(super) offsets: Array2<f64>,
    /// (triangle, columns): the packed lower triangle of the outer product of each
    /// column's loadings.
    pub(super) outer: Vec<f64>,
    /// (rank, columns): the loadings, transposed.
    pub(super) transposed: Vec<f64>,
    /// (columns, rank): minus the loadings, for computing residuals.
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
