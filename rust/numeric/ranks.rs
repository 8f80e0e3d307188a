//! Looking values up in a table of quantiles.

use ndarray::{Array2, ArrayView2, Axis};

use crate::error::{Result, require};
use crate::runtime::{Runtime, block_rows, memory};

/// For each column, rising values (`knots`) and what each maps to (`ranks`).
pub struct RankTable<'a> {
    knots: &'a [f64],
    ranks: &'a [f64],
    n_knots: usize,
}

impl<'a> RankTable<'a> {
    /// Both slices hold `n_knots` entries for each column in turn.
    pub fn new(knots: &'a [f64], ranks: &'a [f64], n_knots: usize) -> Result<Self> {
        let whole =
            n_knots > 0 && knots.len() == ranks.len() && knots.len().is_multiple_of(n_knots);
        require(whole, "a rank table needs one rank for each knot")?;
        Ok(Self {
            knots,
            ranks,
            n_knots,
        })
    }

    pub fn n_columns(&self) -> usize {
        self.knots.len() / self.n_knots
    }

    /// Linear between knots, and constant beyond them.
    #[inline]
    pub fn rank(&self, column: usize, value: f64) -> f64 {
        let start = column * self.n_knots;
        let knots = &self.knots[start..start + self.n_knots];
        let ranks = &self.ranks[start..start + self.n_knots];
        match knots.partition_point(|&knot| knot <= value) {
            0 => ranks[0],
            above if above == self.n_knots => ranks[above - 1],
            above => {
                // Halving first keeps the differences of extreme values finite.
                let low = 0.5 * knots[above - 1];
                let span = (0.5 * knots[above] - low).max(f64::MIN_POSITIVE);
                ranks[above - 1] + (0.5 * value - low) / span * (ranks[above] - ranks[above - 1])
            }
        }
    }

    pub fn transform(&self, runtime: &Runtime, values: ArrayView2<f64>) -> Result<Array2<f64>> {
        let (n_rows, n_columns) = values.dim();
        require(
            n_columns == self.n_columns(),
            "the rank table is for another number of columns",
        )?;
        let mut out = memory::zeros(n_rows, n_columns)?;
        let row_cost = 100 * n_columns;
        let size = block_rows(n_rows, row_cost).min(960);
        let tasks = values
            .axis_chunks_iter(Axis(0), size)
            .zip(out.axis_chunks_iter_mut(Axis(0), size));
        runtime.for_each(tasks, n_rows * row_cost, |_, (values, mut out)| {
            // A column at a time keeps its knots in the nearest cache.
            for (column, mut out) in out.columns_mut().into_iter().enumerate() {
                out.zip_mut_with(&values.column(column), |rank, &value| {
                    *rank = self.rank(column, value)
                });
            }
            Ok(())
        })?;
        Ok(out)
    }
}
