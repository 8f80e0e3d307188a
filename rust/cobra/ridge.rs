//! The small ridge regression that each query solves from its kernel-weighted moments.

use fearless_simd::dispatch;
use fearless_simd::prelude::*;
use fearless_simd_macros::simd;
use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis};

use crate::error::{Result, require};
use crate::numeric::cholesky::{factor, solve, triangle};
use crate::runtime::{Runtime, block_rows, blocks, memory};

/// features · (Gram + diag(penalty))⁻¹ target, for each row and each row of `penalties`.
///
/// A row of `moments` is the Gram matrix's lower triangle, row after row, and then the target.
pub fn local_ridge(
    runtime: &Runtime,
    moments: ArrayView2<f64>,
    features: ArrayView2<f64>,
    penalties: ArrayView2<f64>,
) -> Result<Array2<f64>> {
    let (n_rows, size) = features.dim();
    require(
        size < 1 << 16
            && moments.dim() == (n_rows, triangle(size) + size)
            && penalties.ncols() == size,
        "moments, features and penalties do not match",
    )?;
    let mut out = memory::zeros(n_rows, penalties.nrows())?;
    let row_cost = penalties.nrows().saturating_mul(size.pow(3));
    let rows = block_rows(n_rows, row_cost);
    let tasks = moments
        .axis_chunks_iter(Axis(0), rows)
        .zip(features.axis_chunks_iter(Axis(0), rows))
        .zip(out.axis_chunks_iter_mut(Axis(0), rows));
    let cost = n_rows.saturating_mul(row_cost);
    runtime.for_each(tasks, cost, |runtime, ((moments, features), out)| {
        dispatch!(runtime.level, simd => block(simd, moments, features, penalties, out))
    })?;
    Ok(out)
}

#[simd]
fn block<S: Simd>(
    simd: S,
    moments: ArrayView2<f64>,
    features: ArrayView2<f64>,
    penalties: ArrayView2<f64>,
    mut out: ArrayViewMut2<f64>,
) -> Result<()> {
    let size = features.ncols();
    let mut given = memory::filled(&[moments.ncols()], S::f64s::splat(simd, 0.0))?;
    let mut system = given.clone();
    for rows in blocks(out.nrows(), S::f64s::LEN) {
        for (lane, row) in rows.clone().enumerate() {
            for (vector, &value) in given.iter_mut().zip(moments.row(row)) {
                vector[lane] = value;
            }
        }
        for (column, penalty) in penalties.outer_iter().enumerate() {
            system.copy_from_slice(&given);
            let (gram, coefficients) = system.split_at_mut(triangle(size));
            for i in 0..size {
                gram[triangle(i) + i] += penalty[i];
            }
            // A feature that is always zero has no pivot, and drops out.
            factor(simd, gram, size);
            solve::<S>(gram, coefficients);
            for (lane, row) in rows.clone().enumerate() {
                let both = features.row(row).into_iter().zip(coefficients.iter());
                out[[row, column]] = both.map(|(value, vector)| value * vector[lane]).sum();
            }
        }
    }
    Ok(())
}
