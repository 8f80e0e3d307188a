//! The leave-one-group-out loss of a batch of rows, and its gradient in the points and the kernel.
//!
//! With P = K⁻¹ and α = PY, a group g that is left out has the errors e_g = P_gg⁻¹ α_g. Let
//! u_g = P_gg⁻¹ ∂loss/∂e_g, and let B have the diagonal blocks u_g e_gᵀ. Then G = ∂loss/∂K is the
//! symmetric part of PBP − Puαᵀ. With the distances D and S = G ∘ k′(D) / D, the gradient in the
//! points Z is 2 (diag(S1) − S) Z.

use std::ops::Range;

use faer::linalg::matmul::matmul;
use faer::linalg::matmul::triangular::{self, BlockStructure::*};
use faer::{Accum, Mat, MatRef, Par};
use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x16};
use fearless_simd_macros::simd;

use super::kernel::{BLOCK, Kernel, decay, padded_square};
use super::process::{Precision, Process};
use super::sample::Sample;
use crate::error::Result;
use crate::objective::metric_learning::{Evaluation, Loss};

/// The Laplace kernel has a cusp at 0, so pairs nearer than this add nothing to the
/// points' gradient.
const COINCIDENT: f32 = 1e-5;

/// A batch in which each group is predicted from the others.
pub struct LeftOut<'a> {
    process: Process<'a>,
    kernel: Kernel,
    weights: &'a [f32],
    inverse_factor: Mat<f32>,
    groups: Vec<(Range<usize>, Precision)>,
    errors: Mat<f32>,
    pub loss: Evaluation,
}

pub struct Gradient {
    /// ∂loss/∂Z, with a row for each point.
    pub points: Mat<f32>,
    pub smoothness: f32,
    pub ridge: f32,
}

impl<'a> LeftOut<'a> {
    /// The rows of each group must be adjacent.
    pub fn new(
        level: Level,
        batch: &Sample<'a>,
        kernel: Kernel,
        loss: Loss,
        slopes: [f32; 2],
    ) -> Result<Self> {
        let rows: Vec<_> = (0..batch.weights.len() as u32).collect();
        let process = Process::fit(level, batch, &rows, kernel)?;
        let inverse_factor = process.inverse_factor(rows.len());
        let (mut errors, mut groups, mut start) = (process.coefficients.clone(), Vec::new(), 0);
        for count in batch.groups.chunk_by(u32::eq).map(<[u32]>::len) {
            let precision = Precision::new(&inverse_factor, start, count)?;
            precision.solve(errors.subrows_mut(start, count));
            groups.push((start..start + count, precision));
            start += count;
        }
        Ok(Self {
            loss: loss.evaluate(
                process.targets.as_ref(),
                errors.as_ref(),
                batch.weights,
                slopes,
            ),
            weights: batch.weights,
            process,
            kernel,
            inverse_factor,
            groups,
            errors,
        })
    }

    pub fn gradient(&self, level: Level) -> Gradient {
        let (process, mut d_matrix) = (&self.process, self.gradient_in_matrix());
        let (size, width) = (process.size(), process.points[0].len());
        let d_ridge = |i| d_matrix[(i, i)] / self.weights[i].max(Kernel::MIN_WEIGHT);
        let ridge = (0..size).map(d_ridge).sum();
        let smoothness =
            dispatch!(level, simd => chain_to_distances(simd, process, self.kernel, &mut d_matrix));

        // Only differences between points matter, so centre them to avoid cancellation. The last
        // column is all ones, and gives the row sums S1.
        let origin = process.points[0];
        let centered = Mat::from_fn(size, width + 1, |i, j| match origin.get(j) {
            Some(origin) => process.points[i][j] - origin,
            None => 1.0,
        });
        mirror(&mut d_matrix);
        let sums = product(d_matrix.subrows(0, size), centered.as_ref());
        let d_point = |i, j| 2.0 * (sums[(i, width)] * centered[(i, j)] - sums[(i, j)]);
        Gradient {
            points: Mat::from_fn(size, width, d_point),
            smoothness,
            ridge,
        }
    }

    /// The lower triangle of G, with zeros elsewhere.
    fn gradient_in_matrix(&self) -> Mat<f32> {
        let (size, factor) = (self.process.size(), &self.inverse_factor);
        let mut inverse = padded_square(size);
        triangular::matmul(
            inverse.subrows_mut(0, size),
            TriangularLower,
            Accum::Replace,
            factor.transpose(),
            TriangularUpper,
            factor,
            TriangularLower,
            1.0,
            Par::Seq,
        );
        mirror(&mut inverse);
        let inverse = inverse.subrows(0, size);

        // `scaled` is P times the symmetric part of B.
        let (mut u, mut scaled) = (self.loss.errors.clone(), inverse.to_owned());
        for (rows, precision) in &self.groups {
            let (start, count) = (rows.start, rows.len());
            precision.solve(u.subrows_mut(start, count));
            let (u, errors) = (u.subrows(start, count), self.errors.subrows(start, count));
            if count == 1 {
                let block = u
                    .row(0)
                    .iter()
                    .zip(errors.row(0).iter())
                    .map(|(u, e)| u * e)
                    .sum::<f32>();
                scaled
                    .col_as_slice_mut(start)
                    .iter_mut()
                    .for_each(|entry| *entry *= block);
            } else {
                let block = product(u, errors.transpose());
                let (out, twice) = (scaled.subcols_mut(start, count), &block + block.transpose());
                matmul(
                    out,
                    Accum::Replace,
                    inverse.subcols(start, count),
                    twice,
                    0.5,
                    Par::Seq,
                );
            }
        }

        let (inverse_u, alpha) = (
            product(inverse, u.as_ref()),
            self.process.coefficients.as_ref(),
        );
        let mut d_matrix = padded_square(size);
        for (left, right, factor) in [
            (scaled.as_ref(), inverse, 1.0),
            (inverse_u.as_ref(), alpha, -0.5),
            (alpha, inverse_u.as_ref(), -0.5),
        ] {
            triangular::matmul(
                d_matrix.subrows_mut(0, size),
                TriangularLower,
                Accum::Add,
                left,
                Rectangular,
                right.transpose(),
                Rectangular,
                factor,
                Par::Seq,
            );
        }
        d_matrix
    }
}

pub fn product(left: MatRef<f32>, right: MatRef<f32>) -> Mat<f32> {
    let mut out = Mat::zeros(left.nrows(), right.ncols());
    matmul(&mut out, Accum::Replace, left, right, 1.0, Par::Seq);
    out
}

/// Copies the lower triangle to the upper.
fn mirror(matrix: &mut Mat<f32>) {
    for column in 1..matrix.ncols() {
        let (left, right) = matrix.split_at_col_mut(column);
        for (upper, lower) in right.col_mut(0).iter_mut().zip(left.row(column).iter()) {
            *upper = *lower;
        }
    }
}

/// Turns G into S, and returns the derivative in the smoothness, the sum of G ∘ D exp(-D).
#[simd]
fn chain_to_distances<S: Simd>(
    simd: S,
    process: &Process,
    kernel: Kernel,
    d_matrix: &mut Mat<f32>,
) -> f32 {
    let zero = f32x16::splat(simd, 0.0);
    let mut total = zero;
    for block in 0..process.panel.n_blocks() {
        for (column, point) in process.points.iter().enumerate().take((block + 1) * BLOCK) {
            let entries = &mut d_matrix.col_as_slice_mut(column)[block * BLOCK..][..BLOCK];
            let distances = process.panel.distances(simd, block, point);
            for (entries, distance) in entries.as_chunks_mut::<16>().0.iter_mut().zip(distances) {
                let decayed = f32x16::from_slice(simd, entries) * decay(distance);
                total = decayed.mul_add(distance, total);
                let slope = (kernel.smoothness - 1.0) / distance - kernel.smoothness;
                let apart = distance.simd_gt(COINCIDENT);
                apart.select(decayed * slope, zero).store_slice(entries);
            }
        }
    }
    2.0 * total.reduce_sum()
}
