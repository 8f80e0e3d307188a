//! The covariance function, k(D) = 1 + exp(-D) (1 + w D), of the distance D between two points.
//!
//! With w = 0 it is the Laplace kernel and with w = 1 the Matérn 3/2. The constant stands for an
//! unknown mean, so that leave-one-out formulas account for estimating it.

use std::f32::consts::LOG2_E;

use faer::Mat;
use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x4, f32x16};
use fearless_simd_macros::simd;

/// The number of points whose distances from one other point are computed at once.
pub const BLOCK: usize = 64;

/// A value for each point of a block.
pub type Lanes<S> = [f32x16<S>; BLOCK / 16];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Kernel {
    /// The weight w in k(D), from 0 to 1.
    pub smoothness: f32,
    /// The noise variance of a row of weight 1, as a multiple of the signal's.
    pub ridge: f32,
}

impl Kernel {
    /// This is added to every row's noise variance, so that the noise exceeds `f32` rounding error.
    const MIN_NOISE: f32 = 5e-5;
    /// Smaller row weights are raised to this, so that the noise variance cannot overflow. Such
    /// rows have a negligible effect anyway.
    pub const MIN_WEIGHT: f32 = 1e-10;

    pub fn noise(&self, weight: f32) -> f32 {
        self.ridge / weight.max(Self::MIN_WEIGHT) + Self::MIN_NOISE
    }
}

#[inline(always)]
pub fn covariance<S: Simd>(distance: f32x16<S>, smoothness: f32) -> f32x16<S> {
    decay(distance).mul_add(distance.mul_add(smoothness, 1.0), 1.0)
}

/// Distances are capped at this value, where the kernel already rounds to its constant.
const HORIZON: f32 = 40.0;

/// exp(-x) = 2^n 2^r with n an integer, for x from 0 to [`HORIZON`].
#[inline(always)]
pub fn decay<S: Simd>(x: f32x16<S>) -> f32x16<S> {
    // Adding this constant rounds a float to the nearest integer, which can then be read from the
    // low bits of the sum.
    const ROUNDER: f32 = 1.5 * (1 << 23) as f32;
    // The minimax polynomial for 2^r on |r| <= 1 / 2 that is exact at 0, lowest degree first.
    #[allow(clippy::approx_constant)]
    const MINIMAX: [f32; 7] = [
        1.0,
        0.6931472,
        0.24022648,
        0.05550329,
        0.009618374,
        0.0013399896,
        0.00015370759,
    ];
    let shifted = x.mul_add(-LOG2_E, ROUNDER);
    let rest = x.mul_sub(-LOG2_E, shifted - ROUNDER);
    let mut value = rest.mul_add(MINIMAX[6], MINIMAX[5]);
    for degree in (0..5).rev() {
        value = value.mul_add(rest, MINIMAX[degree]);
    }
    f32x16::from_bits(value.to_bits() + (shifted.to_bits() << 23))
}

/// A *panel*: points stored for SIMD in blocks of [`BLOCK`]. Each block is laid out coordinate by
/// coordinate, and the last is padded with zeros.
pub struct Panel {
    coordinates: Vec<[f32; BLOCK]>,
    width: usize,
}

impl Panel {
    pub fn new(level: Level, points: &[&[f32]], width: usize) -> Self {
        let mut coordinates = vec![[0.0; BLOCK]; points.len().div_ceil(BLOCK) * width];
        dispatch!(level, simd => by_coordinate(simd, points, width, &mut coordinates));
        Self { coordinates, width }
    }

    pub fn n_blocks(&self) -> usize {
        self.coordinates.len() / self.width
    }

    /// The distances from `point` to each point of a block. Differences are squared directly:
    /// expanding the square would lose the small distances, which matter most.
    #[inline(always)]
    pub fn distances<S: Simd>(&self, simd: S, block: usize, point: &[f32]) -> Lanes<S> {
        let mut sums = [f32x16::splat(simd, 0.0); BLOCK / 16];
        let block = &self.coordinates[block * self.width..][..self.width];
        for (coordinate, &value) in block.iter().zip(point) {
            for (sum, part) in sums.iter_mut().zip(coordinate.as_chunks::<16>().0) {
                let difference = f32x16::from_slice(simd, part) - value;
                *sum = difference.mul_add(difference, *sum);
            }
        }
        for sum in &mut sums {
            *sum = sum.sqrt().min(HORIZON);
        }
        sums
    }
}

/// Fills a panel by transposing 4 × 4 submatrices of points and coordinates in registers.
#[simd]
fn by_coordinate<S: Simd>(simd: S, points: &[&[f32]], width: usize, out: &mut [[f32; BLOCK]]) {
    for (points, out) in points.chunks(BLOCK).zip(out.chunks_mut(width)) {
        let fours = points.as_chunks::<4>().0;
        let whole = if width < 4 { 0 } else { 4 * fours.len() };
        for (place, four) in (0..whole).step_by(4).zip(fours) {
            for first in (0..width).step_by(4) {
                // If the width is not a multiple of 4, the last submatrix overlaps the
                // previous one.
                let first = first.min(width - 4);
                let [a, b, c, d] = four.map(|point| &point[first..first + 4]);
                let (ac, ac_high) =
                    f32x4::from_slice(simd, a).interleave(f32x4::from_slice(simd, c));
                let (bd, bd_high) =
                    f32x4::from_slice(simd, b).interleave(f32x4::from_slice(simd, d));
                let (low, high) = (ac.interleave(bd), ac_high.interleave(bd_high));
                for (out, column) in out[first..].iter_mut().zip([low.0, low.1, high.0, high.1]) {
                    column.store_slice(&mut out[place..place + 4]);
                }
            }
        }
        for (place, point) in points.iter().enumerate().skip(whole) {
            for (out, &value) in out.iter_mut().zip(*point) {
                out[place] = value;
            }
        }
    }
}

/// A square matrix with room below it for the padding of a [`Panel`] of `size` points.
pub fn padded_square(size: usize) -> Mat<f32> {
    // Add 16 rows so that columns do not start a power of two apart, which would make them compete
    // for the same slots in the cache.
    Mat::zeros(size.next_multiple_of(BLOCK) + 16, size)
}

/// Writes the lower triangle of the kernel matrix of `points`, which `panel` also holds.
#[simd]
pub fn fill_gram<S: Simd>(
    simd: S,
    kernel: Kernel,
    panel: &Panel,
    points: &[&[f32]],
    gram: &mut Mat<f32>,
) {
    for (strip, points) in points.chunks(BLOCK).enumerate() {
        for block in strip..panel.n_blocks() {
            for (offset, point) in points.iter().enumerate() {
                let column = gram.col_as_slice_mut(strip * BLOCK + offset);
                let out = column[block * BLOCK..][..BLOCK].as_chunks_mut::<16>().0;
                for (out, distance) in out.iter_mut().zip(panel.distances(simd, block, point)) {
                    covariance(distance, kernel.smoothness).store_slice(out);
                }
            }
        }
    }
}
