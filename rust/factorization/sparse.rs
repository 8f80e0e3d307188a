//! One half-step of alternating least squares on compressed sparse rows: it solves for the rows'
//! factors, at a cost proportional to the stored entries.
//!
//! The loadings are solved by running the same routine on the transpose. Summing every column's
//! equations in every block, as the dense code does, would cost more than reading the entries.

use std::ops::Range;

use fearless_simd::dispatch;
use fearless_simd::prelude::*;
use fearless_simd_macros::simd;
use ndarray::{Array2, ArrayView2};

use super::product::{add_product, padded};
use super::systems::{Systems, lane, singular, tile_height, whole_tiles};
use crate::error::{Error, Result, require};
use crate::numeric::cholesky::triangle;
use crate::numeric::simd::{load, prefetch};
use crate::runtime::Runtime;
use crate::runtime::memory::{filled, zeros};

/// Entries gathered for one matrix product.
const BATCH: usize = 64;
/// Loadings are prefetched this many entries ahead, since they may not fit in the cache.
const AHEAD: usize = 12;

/// Compressed sparse rows with a confidence weight for each stored entry. Every stored
/// entry is observed.
pub struct SparseCells<'a> {
    pub starts: &'a [usize],
    pub columns: &'a [usize],
    pub values: &'a [f64],
    pub confidence: &'a [f64],
    /// The word for a row in error messages: "row", or "column" for a transpose.
    pub side: &'a str,
}

/// The columns' loadings, in C order.
#[derive(Clone, Copy)]
struct Regression<'a> {
    loadings: &'a [f64],
    rank: usize,
    ridge: f64,
}

impl SparseCells<'_> {
    /// The best factors for each row, and the weighted squared residuals plus their penalty.
    pub fn fold_in(
        &self,
        runtime: &Runtime,
        loadings: ArrayView2<f64>,
        ridge: f64,
    ) -> Result<(Array2<f64>, f64)> {
        let ((n_columns, rank), n_cells) = (loadings.dim(), self.values.len());
        require(rank > 0 && n_columns > 0, "the loadings are empty")?;
        require(
            self.starts.is_sorted()
                && self.starts.last() == Some(&n_cells)
                && self.columns.len() == n_cells
                && self.confidence.len() == n_cells
                && self.columns.iter().all(|&column| column < n_columns),
            "the sparse matrix is malformed: its indices do not match its shape",
        )?;
        let scattered = || Error::Invalid("loadings must be in C order".into());
        let loadings = loadings.to_slice().ok_or_else(scattered)?;
        let regression = Regression {
            loadings,
            rank,
            ridge,
        };
        let n_rows = self.starts.len() - 1;
        let mut factors = zeros(n_rows, rank)?;
        let cost = (rank * rank).saturating_mul(n_cells / n_rows.max(1) + rank);
        let size = whole_tiles(n_rows, cost);
        let outputs = factors.as_slice_mut().unwrap_or_default();
        let mut loss = 0.0;
        runtime.reduce(
            outputs.chunks_mut(size * rank).enumerate(),
            cost.saturating_mul(n_rows),
            |runtime, (index, out)| {
                let first = index * size;
                dispatch!(runtime.level, simd => block(simd, runtime, self, regression, first, out))
            },
            |part| loss += part,
        )?;
        Ok((factors, loss))
    }

    #[inline(always)]
    fn of(&self, row: usize) -> Range<usize> {
        self.starts[row]..self.starts[row + 1]
    }

    /// The loadings of an entry's column. The slice runs past them, so that a full SIMD vector can
    /// be read from it.
    #[inline(always)]
    fn loadings_from<'a>(&self, cell: usize, all: &'a [f64], rank: usize) -> &'a [f64] {
        if let Some(column) = self.columns.get(cell + AHEAD) {
            prefetch(&all[column * rank..][..rank]);
        }
        &all[self.columns[cell] * rank..]
    }
}

#[simd]
fn block<S: Simd>(
    simd: S,
    runtime: &Runtime,
    cells: &SparseCells,
    regression: Regression,
    mut first: usize,
    out: &mut [f64],
) -> Result<f64> {
    let Regression {
        loadings,
        rank,
        ridge,
    } = regression;
    let mut systems = Systems::new(simd, rank)?;
    let mut equations = RowEquations::new(simd, rank)?;
    let mut loss = 0.0;
    for out in out.chunks_mut(tile_height::<S>() * rank) {
        let count = out.len() / rank;
        for system in 0..count {
            equations.sum(runtime, cells, first + system, loadings)?;
            equations.copy_to(&mut systems, system);
        }
        let factored = systems.factor(ridge, count);
        factored.map_err(|system| singular(cells.side, first + system))?;
        systems.solve();
        for (system, factors) in out.chunks_exact_mut(rank).enumerate() {
            systems.read_solution(system, factors);
            loss += ridge * dot(simd, factors, factors);
            for cell in cells.of(first + system) {
                let fitted = dot(simd, factors, cells.loadings_from(cell, loadings, rank));
                loss += cells.confidence[cell] * (cells.values[cell] - fitted).powi(2);
            }
        }
        first += count;
    }
    Ok(loss)
}

/// The dot product over the length of `left`; `right` may be longer.
#[inline(always)]
fn dot<S: Simd>(simd: S, left: &[f64], right: &[f64]) -> f64 {
    let mut sum = S::f64s::splat(simd, 0.0);
    let whole = left.len() / S::f64s::LEN * S::f64s::LEN;
    for start in (0..whole).step_by(S::f64s::LEN) {
        let ours: S::f64s = load(simd, &left[start..]);
        sum = ours.mul_add(load::<S, S::f64s>(simd, &right[start..]), sum);
    }
    let rest = left[whole..].iter().zip(&right[whole..]);
    sum.reduce_sum() + rest.map(|(a, b)| a * b).sum::<f64>()
}

/// One row's normal equations: the matrix, with the right-hand side appended as a last row.
struct RowEquations<S: Simd> {
    simd: S,
    rank: usize,
    /// The number of SIMD vectors that hold one column's loadings.
    span: usize,
    weighted: Vec<f64>,
    gathered: Vec<S::f64s>,
    sums: Vec<S::f64s>,
}

impl<S: Simd> RowEquations<S> {
    #[inline(always)]
    fn new(simd: S, rank: usize) -> Result<Self> {
        let (zero, span) = (S::f64s::splat(simd, 0.0), rank.div_ceil(S::f64s::LEN));
        Ok(Self {
            simd,
            rank,
            span,
            weighted: filled(&[padded(rank + 1), BATCH], 0.0)?,
            gathered: filled(&[BATCH, span], zero)?,
            sums: filled(&[padded(rank + 1), span], zero)?,
        })
    }

    #[inline(always)]
    fn sum(
        &mut self,
        runtime: &Runtime,
        cells: &SparseCells,
        row: usize,
        all: &[f64],
    ) -> Result<()> {
        let (rank, span, stored) = (self.rank, self.span, cells.of(row));
        self.sums.fill(S::f64s::splat(self.simd, 0.0));
        for start in stored.clone().step_by(BATCH) {
            let depth = BATCH.min(stored.end - start);
            for (i, cell) in (start..start + depth).enumerate() {
                let loadings = cells.loadings_from(cell, all, rank);
                let confidence = cells.confidence[cell];
                for (vector, out) in self.gathered[i * span..][..span].iter_mut().enumerate() {
                    *out = load(self.simd, &loadings[vector * S::f64s::LEN..]);
                }
                for (k, loading) in loadings[..rank].iter().enumerate() {
                    self.weighted[k * depth + i] = confidence * loading;
                }
                self.weighted[rank * depth + i] = confidence * cells.values[cell];
            }
            let left = &self.weighted[..padded(rank + 1) * depth];
            add_product(
                self.simd,
                left,
                &self.gathered[..depth * span],
                span,
                &mut self.sums,
            );
            // One row may hold most of the entries, so check for interrupts within a row too.
            if start % (256 * BATCH) < BATCH {
                runtime.check_interrupt()?;
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn copy_to(&self, systems: &mut Systems<S>, system: usize) {
        let lanes = S::f64s::LEN;
        for (i, row) in self
            .sums
            .chunks_exact(self.span)
            .take(self.rank + 1)
            .enumerate()
        {
            let entries = match i < self.rank {
                true => &mut systems.matrix[triangle(i)..triangle(i + 1)],
                false => &mut systems.values[..self.rank],
            };
            for (j, entry) in entries.iter_mut().enumerate() {
                *lane::<S>(entry, system) = row[j / lanes][j % lanes];
            }
        }
    }
}
