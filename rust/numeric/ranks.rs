//! Looking values up in a table of quantiles.

use std::hint::select_unpredictable;

use ndarray::{Array2, ArrayView2, Axis};

use crate::error::{Result, require};
use crate::runtime::{Runtime, block_rows, blocks, memory};

/// The number of binary searches that are interleaved, to hide the latency of their reads.
const SEARCHES: usize = 8;

/// For each column, sorted values (`knots`) and the rank that each one maps to (`ranks`).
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

    /// Interpolates the ranks linearly between knots, and holds them constant beyond the ends.
    #[inline]
    fn ranks(&self, column: usize, values: [f64; SEARCHES]) -> [f64; SEARCHES] {
        let start = column * self.n_knots;
        let knots = &self.knots[start..start + self.n_knots];
        let ranks = &self.ranks[start..start + self.n_knots];
        let (mut below, mut size) = ([0; SEARCHES], self.n_knots);
        while size > 1 {
            let half = size / 2;
            for (below, &value) in below.iter_mut().zip(&values) {
                *below = select_unpredictable(knots[*below + half] <= value, *below + half, *below);
            }
            size -= half;
        }
        std::array::from_fn(|i| {
            let (below, above) = (below[i], (below[i] + 1).min(self.n_knots - 1));
            // Halving first keeps the differences of extreme values finite.
            let low = 0.5 * knots[below];
            let span = (0.5 * knots[above] - low).max(f64::MIN_POSITIVE);
            let between = (0.5 * values[i] - low) / span * (ranks[above] - ranks[below]);
            let inside = (knots[below] <= values[i]) & (above > below);
            select_unpredictable(inside, ranks[below] + between, ranks[below])
        })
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
            // Going one column at a time keeps its knots in the L1 cache.
            for (column, mut out) in out.columns_mut().into_iter().enumerate() {
                let values = values.column(column);
                for rows in blocks(values.len(), SEARCHES) {
                    let some = std::array::from_fn(|i| values[(rows.start + i).min(rows.end - 1)]);
                    for (row, rank) in rows.zip(self.ranks(column, some)) {
                        out[row] = rank;
                    }
                }
            }
            Ok(())
        })?;
        Ok(out)
    }
}
