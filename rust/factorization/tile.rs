//! The work on one *tile*, a batch of dense rows that are solved together.
//!
//! Each SIMD *lane* (vector element) holds one row while the factors are solved, and one column
//! while the columns' equations are summed. Either way the costly step is one matrix product.

use fearless_simd::prelude::*;

use super::cells::Cells;
use super::model::Model;
use super::product::{add_product, padded};
use super::systems::{Lanes, Systems, WIDTH, lane, singular, tile_height};
use crate::error::Result;
use crate::numeric::cholesky::triangle;
use crate::numeric::elementary::ln;
use crate::numeric::simd::{MAX_LANES, load, store, transpose};
use crate::runtime::memory::filled;

/// Which statistics a sweep over the rows accumulates.
#[derive(Clone, Copy, PartialEq)]
pub enum Gather {
    Nothing,
    Equations,
    /// Treats the ridge as a Gaussian prior, and adds each row's posterior covariance.
    Posterior,
}

/// One block's contribution to the columns' normal equations, with the column as the last axis.
pub struct Sums {
    pub loss: f64,
    /// The packed lower triangle of the factors' outer products, weighted by confidence. A
    /// posterior sweep appends each layer's weighted sum of factors.
    pub moments: Vec<f64>,
    pub targets: Vec<f64>,
    /// The packed lower triangle of the unweighted outer products, which all columns share.
    pub factor_gram: Vec<f64>,
}

impl Sums {
    pub fn add(&mut self, other: &Self) {
        self.loss += other.loss;
        for (ours, theirs) in [
            (&mut self.moments, &other.moments),
            (&mut self.targets, &other.targets),
            (&mut self.factor_gram, &other.factor_gram),
        ] {
            ours.iter_mut().zip(theirs).for_each(|(a, b)| *a += b);
        }
    }
}

/// A tile's entries, stored both by row and by column.
struct Panel<S: Simd> {
    /// (rows, span).
    by_row: Vec<S::f64s>,
    by_column: Vec<Lanes<S>>,
}

impl<S: Simd> Panel<S> {
    #[inline(always)]
    fn new(zero: S::f64s, span: usize) -> Result<Self> {
        Ok(Self {
            by_row: filled(&[tile_height::<S>(), span], zero)?,
            by_column: filled(&[padded(span * S::f64s::LEN)], [zero; WIDTH])?,
        })
    }

    #[inline(always)]
    fn fill_columns(&mut self, span: usize) {
        let lanes = S::f64s::LEN;
        for (part, rows) in self.by_row.chunks_exact(lanes * span).enumerate() {
            for (vector, columns) in self
                .by_column
                .chunks_exact_mut(lanes)
                .take(span)
                .enumerate()
            {
                let mut square = [rows[0]; MAX_LANES];
                for i in 0..lanes {
                    square[i] = rows[i * span + vector];
                }
                let square = transpose(square);
                for i in 0..lanes {
                    columns[i][part] = square[i];
                }
            }
        }
    }
}

pub struct Tile<'a, S: Simd> {
    simd: S,
    zero: S::f64s,
    model: &'a Model,
    cells: &'a Cells<'a>,
    gather: Gather,
    /// The number of SIMD vectors that hold one row of entries.
    span: usize,
    /// (layers, span).
    offsets: Vec<S::f64s>,
    confidence: Panel<S>,
    /// The entries minus their offsets, and zero where an entry is missing or has zero confidence.
    values: Panel<S>,
    /// Confidence times value, by column.
    weighted: Vec<Lanes<S>>,
    pub systems: Systems<S>,
    /// Each lane's sum of moments since the last factorisation, not yet weighted by confidence.
    pending: Vec<Lanes<S>>,
    /// A buffer that holds SIMD vectors as plain `f64` values, the form that `add_product` needs
    /// for its left operand.
    scalars: Vec<f64>,
    loss: S::f64s,
    moments: Vec<S::f64s>,
    targets: Vec<S::f64s>,
    factor_gram: Vec<S::f64s>,
}

impl<'a, S: Simd> Tile<'a, S> {
    #[inline(always)]
    pub fn new(simd: S, model: &'a Model, cells: &'a Cells, gather: Gather) -> Result<Self> {
        let (zero, lanes, rank) = (S::f64s::splat(simd, 0.0), S::f64s::LEN, model.rank);
        let span = cells.n_columns.div_ceil(lanes);
        let n_moments = padded(match gather {
            Gather::Nothing => 0,
            Gather::Equations => triangle(rank),
            Gather::Posterior => triangle(rank) + cells.n_layers * rank,
        });
        let mut offsets = filled(&[cells.n_layers, span], zero)?;
        for ((layer, column), &offset) in model.offsets.indexed_iter() {
            offsets[layer * span + column / lanes][column % lanes] = offset;
        }
        Ok(Self {
            simd,
            zero,
            model,
            cells,
            gather,
            span,
            offsets,
            confidence: Panel::new(zero, span)?,
            values: Panel::new(zero, span)?,
            weighted: filled(&[cells.n_columns], [zero; WIDTH])?,
            systems: Systems::new(simd, rank)?,
            pending: filled(&[n_moments], [zero; WIDTH])?,
            scalars: filled(&[n_moments + 1, tile_height::<S>()], 0.0)?,
            loss: zero,
            moments: filled(&[n_moments, span], zero)?,
            targets: filled(&[padded(rank), span], zero)?,
            factor_gram: filled(&[triangle(rank)], zero)?,
        })
    }

    /// Computes the Cholesky factors of the systems of `rows`. Unused lanes repeat the last row.
    #[inline(always)]
    pub fn factorise(&mut self, rows: &[usize]) -> Result<()> {
        let (simd, cells) = (self.simd, self.cells);
        for (i, out) in self
            .confidence
            .by_row
            .chunks_exact_mut(self.span)
            .enumerate()
        {
            let row = rows[i.min(rows.len() - 1)];
            for (vector, out) in out.iter_mut().enumerate() {
                let column = vector * S::f64s::LEN;
                let values: S::f64s = load(simd, cells.values_from(row, 0, column));
                let confidence: S::f64s = load(simd, cells.confidence_from(row, column));
                let observed = confidence.simd_gt(0.0) & !values.is_nan();
                *out = observed.select(confidence, self.zero);
            }
        }
        self.confidence.fill_columns(self.span);
        let matrix = self.systems.matrix.as_flattened_mut();
        matrix.fill(self.zero);
        let confidence = self.confidence.by_column[..cells.n_columns].as_flattened();
        add_product(simd, &self.model.outer, confidence, WIDTH, matrix);
        let factored = self.systems.factor(self.model.ridge, rows.len());
        factored.map_err(|system| singular("row", cells.first_row.saturating_add(rows[system])))
    }

    /// Solves one layer of `rows`, which must have the same confidence as the rows last factorised.
    #[inline(always)]
    pub fn solve(&mut self, rows: &[usize], layer: usize) {
        let (simd, span) = (self.simd, self.span);
        let offsets = &self.offsets[layer * span..][..span];
        let panel = self.values.by_row.chunks_exact_mut(span);
        for (i, (out, confidence)) in panel.zip(self.confidence.by_row.chunks(span)).enumerate() {
            let row = self
                .cells
                .values_from(rows[i.min(rows.len() - 1)], layer, 0);
            for vector in 0..span {
                let values: S::f64s = load(simd, &row[vector * S::f64s::LEN..]);
                let observed = confidence[vector].simd_gt(0.0);
                out[vector] = observed.select(values - offsets[vector], self.zero);
            }
        }
        self.values.fill_columns(span);
        let weighted = self.weighted.as_flattened_mut();
        let cells = self.values.by_column.as_flattened().iter();
        let cells = cells.zip(self.confidence.by_column.as_flattened());
        for (out, (&value, &confidence)) in weighted.iter_mut().zip(cells) {
            *out = value * confidence;
        }
        let right = self.systems.values.as_flattened_mut();
        right.fill(self.zero);
        add_product(simd, &self.model.transposed, weighted, WIDTH, right);
        self.systems.solve();
    }

    /// Adds the layer just solved to the sums, for the first `count` lanes.
    #[inline(always)]
    pub fn gather_layer(&mut self, count: usize, layer: usize) {
        let (simd, rank) = (self.simd, self.model.rank);
        for system in count..tile_height::<S>() {
            for lanes in self
                .systems
                .values
                .iter_mut()
                .chain(&mut self.values.by_column)
            {
                *lane::<S>(lanes, system) = 0.0;
            }
        }
        self.gather_loss();
        let factors = &self.systems.values;
        for i in 0..rank {
            let (own, row) = (factors[i], &mut self.pending[triangle(i)..triangle(i + 1)]);
            for (moment, other) in row.iter_mut().zip(factors) {
                for part in 0..WIDTH {
                    moment[part] = own[part].mul_add(other[part], moment[part]);
                }
            }
        }
        if self.gather == Gather::Posterior {
            let totals = self.pending[triangle(rank) + layer * rank..][..rank].as_flattened_mut();
            for (total, &factor) in totals.iter_mut().zip(factors.as_flattened()) {
                *total += factor;
            }
        }
        for (value, &confidence) in self.values.by_row.iter_mut().zip(&self.confidence.by_row) {
            *value *= confidence;
        }
        let left = write_out::<S>(factors, &mut self.scalars);
        add_product(
            simd,
            left,
            &self.values.by_row,
            self.span,
            &mut self.targets,
        );
    }

    /// Adds the loss. It is computed from the residuals, because expanding the square would lose
    /// precision when the fit is close.
    #[inline(always)]
    fn gather_loss(&mut self) {
        let factors = self.systems.values[..self.model.rank].as_flattened();
        let residuals = self.values.by_column.as_flattened_mut();
        add_product(self.simd, &self.model.negated, factors, WIDTH, residuals);
        let mut loss = [self.zero; WIDTH];
        let residuals = &self.values.by_column[..self.cells.n_columns];
        for (residual, confidence) in residuals.iter().zip(&self.confidence.by_column) {
            for part in 0..WIDTH {
                loss[part] =
                    (residual[part] * confidence[part]).mul_add(residual[part], loss[part]);
            }
        }
        for factor in &self.systems.values[..self.model.rank] {
            for part in 0..WIDTH {
                loss[part] = (factor[part] * self.model.ridge).mul_add(factor[part], loss[part]);
            }
        }
        for part in loss {
            self.loss += part;
        }
    }

    /// Adds each row's posterior covariance (the inverse of its matrix) to its moments, and the
    /// matrix's log-determinant to the loss, once for each layer.
    #[inline(always)]
    pub fn gather_covariance(&mut self, count: usize) {
        let (rank, n_layers) = (self.model.rank, self.cells.n_layers as f64);
        let mut scale = [self.zero; WIDTH];
        for system in 0..count {
            *lane::<S>(&mut scale, system) = n_layers;
        }
        for i in 0..rank {
            self.systems.values.fill([self.zero; WIDTH]);
            self.systems.values[i] = scale;
            self.systems.solve();
            let moments = self.pending[triangle(i)..triangle(i + 1)].as_flattened_mut();
            for (moment, &entry) in moments.iter_mut().zip(self.systems.values.as_flattened()) {
                *moment += entry;
            }
            // Subtract the logarithms, because the Cholesky factor stores its diagonal
            // as reciprocals.
            for (&inverse, scale) in self.systems.matrix[triangle(i) + i].iter().zip(scale) {
                self.loss -= ln(self.simd, inverse) * (scale + scale);
            }
        }
    }

    /// Adds the pending moments to each column's sums, weighted by the rows' confidence there.
    #[inline(always)]
    pub fn spread_moments(&mut self) {
        let left = write_out::<S>(&self.pending, &mut self.scalars);
        add_product(
            self.simd,
            left,
            &self.confidence.by_row,
            self.span,
            &mut self.moments,
        );
        for (total, moment) in self.factor_gram.iter_mut().zip(&self.pending) {
            for &part in moment {
                *total += part;
            }
        }
        self.pending.fill([self.zero; WIDTH]);
    }

    #[inline(always)]
    pub fn finish(self) -> Result<Sums> {
        let mut factor_gram = filled(&[self.factor_gram.len()], 0.0)?;
        for (total, lanes) in factor_gram.iter_mut().zip(&self.factor_gram) {
            *total = lanes.reduce_sum();
        }
        Ok(Sums {
            loss: self.loss.reduce_sum(),
            moments: self.unpadded(&self.moments)?,
            targets: self.unpadded(&self.targets)?,
            factor_gram,
        })
    }

    #[inline(always)]
    fn unpadded(&self, rows: &[S::f64s]) -> Result<Vec<f64>> {
        let n_columns = self.cells.n_columns;
        let mut values = filled(&[rows.len() / self.span, n_columns], 0.0)?;
        for (row, out) in rows.chunks(self.span).zip(values.chunks_mut(n_columns)) {
            for (&vector, out) in row.iter().zip(out.chunks_mut(S::f64s::LEN)) {
                store(vector, out);
            }
        }
        Ok(values)
    }
}

#[inline(always)]
fn write_out<'a, S: Simd>(lanes: &[Lanes<S>], scalars: &'a mut [f64]) -> &'a [f64] {
    // Start at an aligned address, because a store that spans two cache lines takes twice as long.
    let start = scalars.as_ptr().align_offset(size_of::<S::f64s>()) % S::f64s::LEN;
    let scalars = &mut scalars[start..][..lanes.len() * tile_height::<S>()];
    for (vector, out) in lanes
        .as_flattened()
        .iter()
        .zip(scalars.chunks_exact_mut(S::f64s::LEN))
    {
        vector.store_slice(out);
    }
    scalars
}
