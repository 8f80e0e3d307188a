//! Solves the normal equations of all the local models, one in each SIMD lane (vector element).

use fearless_simd::dispatch;
use fearless_simd::prelude::*;
use fearless_simd_macros::simd;
use ndarray::{Array3, ArrayView3, ArrayViewMut3, Axis};

use crate::error::{Result, require};
use crate::numeric::cholesky::{self, triangle};
use crate::numeric::spans::zeros;
use crate::runtime::{Runtime, memory};

const SYSTEMS_PER_TASK: usize = 32;

/// Solves positive-definite `matrices` for `sides`, which is (systems, right-hand sides, size).
pub fn solve(
    runtime: &Runtime,
    matrices: ArrayView3<f64>,
    sides: ArrayView3<f64>,
) -> Result<Array3<f64>> {
    let (n_systems, n_sides, size) = sides.dim();
    require(
        matrices.dim() == (n_systems, size, size),
        "the systems do not match their sides",
    )?;
    let mut solutions = zeros([n_systems, n_sides, size])?;
    solutions.assign(&sides);
    let tasks = matrices
        .axis_chunks_iter(Axis(0), SYSTEMS_PER_TASK)
        .zip(solutions.axis_chunks_iter_mut(Axis(0), SYSTEMS_PER_TASK));
    let cost = matrices.len().saturating_mul(size + n_sides);
    runtime.for_each(tasks, cost, |runtime, (matrices, sides)| {
        dispatch!(runtime.level, simd => solve_in_place(simd, matrices, sides))
    })?;
    Ok(solutions)
}

#[simd]
fn solve_in_place<S: Simd>(
    simd: S,
    matrices: ArrayView3<f64>,
    mut sides: ArrayViewMut3<f64>,
) -> Result<()> {
    let ((n_systems, n_sides, size), zero) = (sides.dim(), S::f64s::splat(simd, 0.0));
    let mut factor = memory::filled(&[triangle(size)], zero)?;
    let mut values = memory::filled(&[size], zero)?;
    for first in (0..n_systems).step_by(S::f64s::LEN) {
        let systems = first..n_systems.min(first + S::f64s::LEN);
        factor.fill(zero);
        for system in systems.clone() {
            for i in 0..size {
                for j in 0..=i {
                    factor[triangle(i) + j][system - first] = matrices[[system, i, j]];
                }
            }
        }
        cholesky::factor(simd, &mut factor, size);
        for side in 0..n_sides {
            for system in systems.clone() {
                for i in 0..size {
                    values[i][system - first] = sides[[system, side, i]];
                }
            }
            cholesky::solve::<S>(&factor, &mut values);
            for system in systems.clone() {
                for i in 0..size {
                    sides[[system, side, i]] = values[i][system - first];
                }
            }
        }
    }
    Ok(())
}
