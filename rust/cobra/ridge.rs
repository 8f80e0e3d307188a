//! The local ridge regression of each query, solved from its kernel-weighted moments.

use fearless_simd::dispatch;
use fearless_simd::prelude::*;
use fearless_simd_macros::simd;
use ndarray::{ArrayView2, Axis};

use crate::error::{Result, require};
use crate::numeric::cholesky::{factor, solve, triangle};
use crate::runtime::{Runtime, block_rows, blocks, memory};

/// Each row's prediction, features · (XᵀWX + penalty I)⁻¹ XᵀWy.
///
/// A row of `moments` holds the packed lower triangle of XᵀWX, and then XᵀWy.
pub fn local_ridge(
    runtime: &Runtime,
    moments: ArrayView2<f64>,
    features: ArrayView2<f64>,
    penalty: f64,
) -> Result<Vec<f64>> {
    let (n_rows, size) = features.dim();
    require(
        size < 1 << 16 && moments.dim() == (n_rows, triangle(size) + size),
        "moments and features do not match",
    )?;
    let mut out = memory::filled(&[n_rows], 0.0)?;
    let rows = block_rows(n_rows, size.pow(3));
    let tasks = moments
        .axis_chunks_iter(Axis(0), rows)
        .zip(features.axis_chunks_iter(Axis(0), rows))
        .zip(out.chunks_mut(rows));
    let cost = n_rows.saturating_mul(size.pow(3));
    runtime.for_each(tasks, cost, |runtime, ((moments, features), out)| {
        dispatch!(runtime.level, simd => block(simd, moments, features, penalty, out))
    })?;
    Ok(out)
}

#[simd]
fn block<S: Simd>(
    simd: S,
    moments: ArrayView2<f64>,
    features: ArrayView2<f64>,
    penalty: f64,
    out: &mut [f64],
) -> Result<()> {
    let size = features.ncols();
    let mut system = memory::filled(&[moments.ncols()], S::f64s::splat(simd, 0.0))?;
    for rows in blocks(out.len(), S::f64s::LEN) {
        for (lane, row) in rows.clone().enumerate() {
            for (vector, &value) in system.iter_mut().zip(moments.row(row)) {
                vector[lane] = value;
            }
        }
        let (gram, coefficients) = system.split_at_mut(triangle(size));
        for i in 0..size {
            gram[triangle(i) + i] += penalty;
        }
        // With no penalty, a feature that is always zero has a zero pivot and gets a coefficient
        // of 0.
        factor(simd, gram, size);
        solve::<S>(gram, coefficients);
        for (lane, row) in rows.enumerate() {
            let both = features.row(row).into_iter().zip(coefficients.iter());
            out[row] = both.map(|(value, vector)| value * vector[lane]).sum();
        }
    }
    Ok(())
}
