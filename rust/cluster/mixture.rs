//! The E step of a Bregman mixture (Banerjee, Merugu, Dhillon and Ghosh, 2005).
//!
//! Responsibilities are proportional to π_k exp(-D(x, μ_k) / φ), which is a softmax of k-means'
//! scores once φ ln π_k is added to them. Only the divergence from a row's likeliest component is
//! computed directly, for precision; the others follow from the differences between scores.

use std::ops::Range;

use fearless_simd::dispatch;
use fearless_simd::prelude::*;
use fearless_simd_macros::simd;
use ndarray::{Array1, Array2, ArrayView2, Axis, aview1, s};

use super::distances::Ruler;
use super::divergence::Divergence;
use super::points::{Points, Scorer, weight_of};
use super::scores::{Scores, overflow};
use crate::error::{Result, require};
use crate::numeric::elementary::{decay, ln};
use crate::numeric::simd::MAX_LANES;
use crate::runtime::{Runtime, block_rows, blocks, memory};

/// Rows whose responsibilities are held at once, which keeps them in the cache.
const BATCH: usize = 192;
/// SIMD vectors of rows that the softmax interleaves, to hide latency.
const HEIGHT: usize = 4;

pub struct Mixture<'a> {
    points: &'a dyn Points,
    origin: &'a [f64],
    log_weights: &'a [f64],
    dispersion: f64,
    scorer: Box<dyn Scorer + 'a>,
    ruler: Ruler<'a>,
}

/// The sufficient statistics of the M step, as weighted sums over the rows.
pub struct Statistics {
    /// For each component, the sum of responsibility times `x - origin`, then of responsibility.
    pub sums: Array2<f64>,
    /// ln Σ_k π_k exp(-D(x, μ_k) / φ): the log-likelihood without the base measure.
    pub log_likelihood: f64,
    /// The sum of the divergences from the components, weighted by responsibility.
    pub divergence: f64,
}

/// The E step for a batch of rows. Its arrays may be padded past the last row.
struct Batch {
    /// (components, rows). It holds the scores until the softmax overwrites them.
    responsibilities: Array2<f64>,
    likeliest: Vec<u32>,
    log_likelihoods: Vec<f64>,
    /// Σ_k r_k (D(x, μ_k) - φ ln π_k).
    expected_costs: Vec<f64>,
}

impl<'a> Mixture<'a> {
    pub fn new(
        runtime: &Runtime,
        points: &'a dyn Points,
        divergence: Divergence<'a>,
        origin: &'a [f64],
        means: ArrayView2<f64>,
        log_weights: &'a [f64],
        dispersion: f64,
    ) -> Result<Self> {
        require(
            log_weights.len() == means.nrows() && dispersion > 0.0,
            "a mixture needs one weight a component, and a positive dispersion",
        )?;
        let mut scores = Scores::new(runtime.level, divergence, means, origin)?;
        scores.offsets.scaled_add(dispersion, &aview1(log_weights));
        let means = divergence.inside(means)?;
        Ok(Self {
            points,
            origin,
            log_weights,
            dispersion,
            scorer: points.scorer(&scores)?,
            ruler: Ruler::new(runtime, points, divergence, means.view())?,
        })
    }

    /// The rows in a block, and the cost of one pass over all the rows.
    fn plan(&self) -> (usize, usize) {
        let (n_rows, width) = (self.points.n_rows(), self.points.width());
        let row_cost = (4 * width + 32) * (self.log_weights.len() + 8);
        // A block must be long enough that its work exceeds the cost of merging its dense sums.
        let size = block_rows(n_rows, row_cost).max(4 * self.points.n_columns() / width);
        (size.max(BATCH), self.ruler.pass_cost(row_cost))
    }

    /// Runs the E step on `block`, one batch at a time, and calls `take` on each batch.
    fn for_each_batch(
        &self,
        runtime: &Runtime,
        block: Range<usize>,
        mut take: impl FnMut(Range<usize>, &mut Batch) -> Result<()>,
    ) -> Result<()> {
        let size = block.len().next_multiple_of(HEIGHT * MAX_LANES).min(BATCH);
        let mut batch = Batch {
            responsibilities: memory::zeros(self.log_weights.len(), size)?,
            likeliest: vec![0; size],
            log_likelihoods: vec![0.0; size],
            expected_costs: vec![0.0; size],
        };
        for start in block.clone().step_by(size) {
            let rows = start..block.end.min(start + size);
            let padded: Vec<_> = (start..start + size)
                .map(|row| row.min(rows.end - 1))
                .collect();
            let scores = batch.responsibilities.as_slice_mut().expect("C order");
            self.scorer.all(runtime.level, &padded, scores);
            dispatch!(runtime.level, simd => softmax(simd, &mut batch, self.dispersion));
            let likeliest = &batch.likeliest[..rows.len()];
            for (i, divergence) in self
                .ruler
                .assigned(runtime, rows.clone(), likeliest)?
                .iter()
                .enumerate()
            {
                let log_weight = self.log_weights[likeliest[i] as usize];
                batch.log_likelihoods[i] += log_weight - divergence / self.dispersion;
                batch.expected_costs[i] += divergence - self.dispersion * log_weight;
                if !(batch.log_likelihoods[i] + batch.expected_costs[i]).is_finite() {
                    return Err(overflow());
                }
            }
            take(rows, &mut batch)?;
        }
        Ok(())
    }

    pub fn statistics(&self, runtime: &Runtime, weights: Option<&[f64]>) -> Result<Statistics> {
        let (n_rows, width) = (self.points.n_rows(), self.points.n_columns());
        self.points.check_weights(weights)?;
        let empty = || -> Result<_> {
            Ok(Statistics {
                sums: memory::zeros(self.log_weights.len(), width + 1)?,
                log_likelihood: 0.0,
                divergence: 0.0,
            })
        };
        let summarise = |runtime: &Runtime, block| {
            let mut part = empty()?;
            self.for_each_batch(runtime, block, |rows, batch| {
                for (i, row) in rows.clone().enumerate() {
                    part.log_likelihood += weight_of(weights, row) * batch.log_likelihoods[i];
                    part.divergence += weight_of(weights, row) * batch.expected_costs[i];
                }
                let mut shares = batch.responsibilities.slice_mut(s![.., ..rows.len()]);
                if let Some(weights) = weights {
                    shares *= &aview1(&weights[rows.clone()]);
                }
                for (size, shares) in part.sums.column_mut(width).iter_mut().zip(shares.rows()) {
                    *size += shares.sum();
                }
                let sums = part.sums.as_slice_mut().expect("C order");
                self.points
                    .add_shares(runtime.level, rows, shares.view(), self.origin, sums);
                Ok(())
            })?;
            Ok(part)
        };
        let ((size, cost), mut total) = (self.plan(), empty()?);
        runtime.reduce(blocks(n_rows, size), cost, summarise, |part| {
            total.sums += &part.sums;
            total.log_likelihood += part.log_likelihood;
            total.divergence += part.divergence;
        })?;
        total.divergence +=
            self.dispersion * total.sums.column(width).dot(&aview1(self.log_weights));
        Ok(total)
    }

    /// Each row's log-likelihood without the base measure.
    pub fn log_likelihoods(&self, runtime: &Runtime) -> Result<Array1<f64>> {
        let table = self.tabulate(runtime, 1, |batch| {
            aview1(&batch.log_likelihoods).insert_axis(Axis(0))
        })?;
        Ok(table.remove_axis(Axis(1)))
    }

    /// The responsibilities, as (rows, components).
    pub fn responsibilities(&self, runtime: &Runtime) -> Result<Array2<f64>> {
        self.tabulate(runtime, self.log_weights.len(), |batch| {
            batch.responsibilities.view()
        })
    }

    /// Builds a (rows, `n_columns`) table. `pick` gives each batch's part of it, transposed.
    fn tabulate(
        &self,
        runtime: &Runtime,
        n_columns: usize,
        pick: impl Fn(&Batch) -> ArrayView2<f64> + Sync,
    ) -> Result<Array2<f64>> {
        let (n_rows, (size, cost)) = (self.points.n_rows(), self.plan());
        let mut table = memory::zeros(n_rows, n_columns)?;
        let tasks = blocks(n_rows, size).zip(table.axis_chunks_iter_mut(Axis(0), size));
        runtime.for_each(tasks, cost, |runtime, (block, mut table)| {
            self.for_each_batch(runtime, block.clone(), |rows, batch| {
                let mut out =
                    table.slice_mut(s![rows.start - block.start..rows.end - block.start, ..]);
                out.assign(&pick(batch).slice(s![.., ..rows.len()]).t());
                Ok(())
            })
        })?;
        Ok(table)
    }
}

/// Turns scores into responsibilities r. With d_k = best score - score k, it also initialises
/// `log_likelihoods` to ln Σ exp(-d_k / φ) and `expected_costs` to Σ r_k d_k.
#[simd]
fn softmax<S: Simd>(simd: S, batch: &mut Batch, dispersion: f64) {
    let (lanes, n_rows) = (S::f64s::LEN, batch.likeliest.len());
    let table = batch.responsibilities.as_slice_mut().expect("C order");
    let zeros = [S::f64s::splat(simd, 0.0); HEIGHT];
    for start in (0..n_rows).step_by(HEIGHT * lanes) {
        let rows = start..start + HEIGHT * lanes;
        let (mut best, mut label) = ([S::f64s::splat(simd, f64::NEG_INFINITY); HEIGHT], zeros);
        for (component, scores) in table.chunks_exact(n_rows).enumerate() {
            let (this, scores) = (
                S::f64s::splat(simd, component as f64),
                &scores[rows.clone()],
            );
            for part in 0..HEIGHT {
                let score = S::f64s::from_slice(simd, &scores[part * lanes..][..lanes]);
                label[part] = score.simd_gt(best[part]).select(this, label[part]);
                best[part] = score.max(best[part]);
            }
        }
        let (mut total, mut gap_sum) = (zeros, zeros);
        for scores in table.chunks_exact_mut(n_rows) {
            let (scores, mut gaps) = (&mut scores[rows.clone()], best);
            for part in 0..HEIGHT {
                gaps[part] -= S::f64s::from_slice(simd, &scores[part * lanes..][..lanes]);
            }
            let odds = decay(simd, gaps, 1.0 / dispersion);
            for part in 0..HEIGHT {
                total[part] += odds[part];
                gap_sum[part] = odds[part].mul_add(gaps[part], gap_sum[part]);
                odds[part].store_slice(&mut scores[part * lanes..][..lanes]);
            }
        }
        let mut scale = [S::f64s::splat(simd, 1.0); HEIGHT];
        for part in 0..HEIGHT {
            let rows = start + part * lanes..start + (part + 1) * lanes;
            scale[part] /= total[part];
            ln(simd, total[part]).store_slice(&mut batch.log_likelihoods[rows.clone()]);
            (gap_sum[part] * scale[part]).store_slice(&mut batch.expected_costs[rows.clone()]);
            for (lane, likeliest) in batch.likeliest[rows].iter_mut().enumerate() {
                *likeliest = label[part][lane] as u32;
            }
        }
        for odds in table.chunks_exact_mut(n_rows) {
            for (odds, scale) in odds[rows.clone()].chunks_exact_mut(lanes).zip(scale) {
                (S::f64s::from_slice(simd, odds) * scale).store_slice(odds);
            }
        }
    }
}
