//! Kernel-weighted sums, for many candidate bandwidths in one pass over the pairs of a
//! query and a reference row. The *summands* (`payload` in the code) are the reference
//! rows' values to be summed.

use fearless_simd::dispatch;
use fearless_simd::prelude::*;
use fearless_simd_macros::simd;
use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis};

use super::Pairs;
use super::pairs::flat;
use super::sweep::{CHUNK, Sweep};
use super::tile::{Tile, VECTORS, get, height, splat};
use crate::error::{Result, require};
use crate::runtime::{Runtime, blocks, memory};

/// The kernel-weighted sums, with one row for each query.
pub struct Sums {
    /// Each row is (candidates, layers, summands), flattened. The first layer is the sum itself,
    /// and any others are its derivatives with respect to the logarithm of each term's bandwidth.
    pub values: Array2<f64>,
    /// (queries, candidates). The true sums are exp(-shift) × `values`; they are kept in this form
    /// because the product may underflow.
    pub shifts: Array2<f64>,
}

/// The summands, as (reference rows, `width`), and the number of layers in [`Sums::values`].
#[derive(Clone, Copy)]
pub(super) struct Payload<'a> {
    pub values: &'a [f64],
    pub width: usize,
    pub n_layers: usize,
}

pub fn sums(
    runtime: &Runtime,
    pairs: &Pairs,
    payload: ArrayView2<f64>,
    with_slopes: bool,
) -> Result<Sums> {
    require(
        payload.nrows() == pairs.n_reference() && payload.ncols() > 0,
        "every reference row needs a payload",
    )?;
    let payload = Payload {
        values: flat(payload)?,
        width: payload.ncols(),
        n_layers: 1 + usize::from(with_slopes) * pairs.terms.len(),
    };
    let uses = payload.n_layers * payload.width;
    let mut values = memory::zeros(pairs.n_queries(), pairs.n_candidates().saturating_mul(uses))?;
    let mut shifts = memory::zeros(pairs.n_queries(), pairs.n_candidates())?;
    let (size, cost) = pairs.schedule(uses);
    let tasks = values
        .axis_chunks_iter_mut(Axis(0), size)
        .zip(shifts.axis_chunks_iter_mut(Axis(0), size))
        .enumerate();
    runtime.for_each(tasks, cost, |runtime, (task, (values, shifts))| {
        let first = task * size;
        dispatch!(runtime.level, simd => block(simd, runtime, pairs, payload, first, values, shifts))
    })?;
    Ok(Sums { values, shifts })
}

fn block<S: Simd>(
    simd: S,
    runtime: &Runtime,
    pairs: &Pairs,
    payload: Payload,
    first: usize,
    mut values: ArrayViewMut2<f64>,
    mut shifts: ArrayViewMut2<f64>,
) -> Result<()> {
    let mut sweep = Sweep::new(simd, pairs)?;
    let mut totals = memory::filled(&[values.ncols()], splat(simd, 0.0))?;
    for rows in blocks(values.nrows(), height::<S>()) {
        sweep.start(first + rows.start..first + rows.end);
        add_up(simd, runtime, &mut sweep, payload, &mut totals)?;
        for (lane, row) in rows.enumerate() {
            for (out, tile) in values.row_mut(row).into_iter().zip(&totals) {
                *out = get::<S>(tile, lane);
            }
            for (candidate, out) in shifts.row_mut(row).into_iter().enumerate() {
                *out = sweep.shift(candidate, lane);
            }
        }
    }
    Ok(())
}

/// Sums over all reference rows for one *tile*, a batch of queries with one in each SIMD lane.
#[simd]
pub(super) fn add_up<S: Simd>(
    simd: S,
    runtime: &Runtime,
    sweep: &mut Sweep<S>,
    payload: Payload,
    totals: &mut [Tile<S>],
) -> Result<()> {
    let Payload {
        width, n_layers, ..
    } = payload;
    let mut slopes = [splat(simd, 0.0); CHUNK];
    totals.fill(splat(simd, 0.0));
    for (count, chunk) in blocks(sweep.pairs.n_reference(), CHUNK).enumerate() {
        if count % 32 == 31 {
            runtime.check_interrupt()?;
        }
        let rows = &payload.values[chunk.start * width..chunk.end * width];
        let slopes = &mut slopes[..chunk.len()];
        sweep.advance(chunk);
        for (candidate, layers) in totals.chunks_exact_mut(n_layers * width).enumerate() {
            sweep.weigh(candidate);
            let (plain, derived) = layers.split_at_mut(width);
            accumulate(simd, sweep.weights(), rows, &sweep.fade, plain);
            for (term, totals) in derived.chunks_exact_mut(width).enumerate() {
                sweep.slopes(candidate, term, slopes);
                accumulate(simd, slopes, rows, &sweep.fade, totals);
            }
        }
    }
    Ok(())
}

/// Sets `totals` to `fade * totals + weights * payload`, two columns at a time. `fade` rescales the
/// earlier sums to the current log-sum-exp shift.
#[simd]
fn accumulate<S: Simd>(
    simd: S,
    weights: &[Tile<S>],
    payload: &[f64],
    fade: &Tile<S>,
    totals: &mut [Tile<S>],
) {
    let width = totals.len();
    for first in (0..width).step_by(2) {
        let second = (first + 1).min(width - 1);
        let (mut left, mut right) = (splat(simd, 0.0), splat(simd, 0.0));
        let mut rest = payload;
        for tile in weights {
            let row;
            (row, rest) = rest.split_at(width);
            for v in 0..VECTORS {
                left[v] = tile[v].mul_add(row[first], left[v]);
                right[v] = tile[v].mul_add(row[second], right[v]);
            }
        }
        for v in 0..VECTORS {
            left[v] = totals[first][v].mul_add(fade[v], left[v]);
            right[v] = totals[second][v].mul_add(fade[v], right[v]);
        }
        (totals[first], totals[second]) = (left, right);
    }
}
