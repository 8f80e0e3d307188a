//! A dense matrix of entries, with their confidence weights.

use ndarray::{ArrayView2, ArrayView3};

use crate::error::{Error, Result, require};

/// Rows of entries, with NaN for a missing value. A row has one *layer* of entries for each class,
/// and its layers share their confidence weights and their pattern of missing values.
pub struct Cells<'a> {
    values: &'a [f64],
    confidence: &'a [f64],
    pub(super) per_cell: bool,
    pub(super) n_rows: usize,
    pub(super) n_layers: usize,
    pub(super) n_columns: usize,
    /// The index that error messages give to row 0, when these rows are part of a larger table.
    pub(super) first_row: usize,
}

impl<'a> Cells<'a> {
    /// `values` is (rows, layers, columns). `confidence` is (rows, columns), or (1, columns) if all
    /// rows share the same weights.
    pub fn new(
        values: ArrayView3<'a, f64>,
        confidence: ArrayView2<'a, f64>,
        first_row: usize,
    ) -> Result<Self> {
        let (n_rows, n_layers, n_columns) = values.dim();
        require(n_layers > 0 && n_columns > 0, "the rows have no cells")?;
        require(
            [(1, n_columns), (n_rows, n_columns)].contains(&confidence.dim()),
            "confidence needs one value per column or per cell",
        )?;
        let scattered = || Error::Invalid("cells must be in C order".into());
        Ok(Self {
            values: values.to_slice().ok_or_else(scattered)?,
            confidence: confidence.to_slice().ok_or_else(scattered)?,
            per_cell: confidence.nrows() > 1,
            n_rows,
            n_layers,
            n_columns,
            first_row,
        })
    }

    /// The values from `column` on. The slice runs past the end of the row, so that a full SIMD
    /// vector can be read from it.
    #[inline(always)]
    pub(super) fn values_from(&self, row: usize, layer: usize, column: usize) -> &[f64] {
        &self.values[(row * self.n_layers + layer) * self.n_columns + column..]
    }

    #[inline(always)]
    pub(super) fn confidence_from(&self, row: usize, column: usize) -> &[f64] {
        &self.confidence[if self.per_cell {
            row * self.n_columns
        } else {
            0
        } + column..]
    }
}
