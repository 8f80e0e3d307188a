//! Upper bounds on scores from 16-bit integers, which take half the time and bytes of `f32`.
//!
//! A vector v is stored as q = round(v / step), with step = ‖v‖ / U for U = [`NORM`]. Each of its d
//! values is off by at most half a step, so by Cauchy-Schwarz
//!
//! ```text
//! |a·x - step_a step_x (q_a·q_x)| ≤ step_a step_x (U √d + d / 4)
//! ```

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};
use fearless_simd_macros::simd;

use super::padded::filled_up;
use super::points::Points;
use super::scores::Scores;
use crate::error::Result;
use crate::numeric::simd::{load, prefetch};
use crate::runtime::{Runtime, block_rows, blocks, memory};

/// The norm of a quantized vector. Its values fit in `i16`, and a dot product in `i32`.
pub const NORM: f64 = 32_000.0;
/// For norms from `MIN_NORM` to `MAX_NORM`, nothing overflows or underflows in `f32`.
const MIN_NORM: f64 = 1e-12;
const MAX_NORM: f64 = 1e15;
/// Rows scored together. With two vectors of centres, the sums and operands fit in 16 registers.
const HEIGHT: usize = 5;

/// The quantized rows of `x - origin`, with two 16-bit values in each `i32` *word*.
pub struct QuantizedRows {
    words: Vec<i32>,
    row_words: usize,
    pub steps: Vec<f32>,
}

/// A *panel*: a group of quantized centres that are scored together. They fill two SIMD vectors,
/// with one centre in each lane (vector element).
pub struct Panel {
    /// The first word of every centre's slopes, then the second, and so on.
    words: Vec<i32>,
    steps: Vec<f32>,
    /// The scores' offsets, rounded up. Unused lanes hold minus infinity.
    offsets: Vec<f32>,
    /// The bound on an integer dot product's error.
    error: i32,
    /// A score is at most `slack[0] + slack[1] * step` below its upper bound, where `step` is the
    /// row's quantization step.
    pub slack: [f32; 2],
}

/// The number of centres in a [`Panel`].
pub fn panel_width(level: Level) -> usize {
    fn lanes<S: Simd>(_: S) -> usize {
        S::f32s::LEN
    }
    2 * dispatch!(level, simd => lanes(simd))
}

/// A relative bound on all floating-point rounding, here and in the exact score.
pub fn rounding(n_columns: usize) -> f64 {
    (n_columns + 16) as f64 * f64::from(f32::EPSILON)
}

/// Quantizes `values - origin`, which have an even length. The step is NaN if they are too large.
#[inline(always)]
fn quantize<S: Simd>(simd: S, values: &mut [f64], origin: &[f64], words: &mut [i32]) -> f32 {
    /// Adding this constant rounds a float to the nearest integer, which can then be read from the
    /// low bits of the sum.
    const ROUNDER: f64 = 1.5 * (1_u64 << 52) as f64;
    for (value, origin) in values.iter_mut().zip(origin) {
        *value -= origin;
    }
    let mut squares = S::f64s::splat(simd, 0.0);
    for chunk in values.chunks(S::f64s::LEN) {
        let chunk: S::f64s = load(simd, chunk);
        squares += chunk * chunk;
    }
    let norm = squares.reduce_sum().sqrt();
    let step = (norm.max(MIN_NORM) * (1.0 / NORM)) as f32;
    let scale = 1.0 / f64::from(step);
    let low_bits = |value: f64| (value * scale + ROUNDER).to_bits() as i32 & 0xffff;
    for (word, &[first, second]) in words.iter_mut().zip(values.as_chunks().0) {
        *word = low_bits(first) | low_bits(second) << 16;
    }
    if norm <= MAX_NORM { step } else { f32::NAN }
}

/// Quantizes the vectors that `write` gives, one for each of `steps`.
#[simd]
fn quantize_all<S: Simd>(
    simd: S,
    write: &dyn Fn(usize, &mut [f64]),
    origin: &[f64],
    words: &mut [i32],
    steps: &mut [f32],
) {
    let mut values = vec![0.0; origin.len().next_multiple_of(2)];
    let outputs = words.chunks_exact_mut(values.len() / 2).zip(steps);
    for (index, (words, step)) in outputs.enumerate() {
        write(index, &mut values[..origin.len()]);
        *step = quantize(simd, &mut values, origin, words);
    }
}

impl QuantizedRows {
    /// Quantizes the rows. Returns None if they are sparse, too wide, or too large for `f32`.
    pub fn new(runtime: &Runtime, points: &dyn Points, origin: &[f64]) -> Result<Option<Self>> {
        if points.is_sparse() || points.n_columns() > 1 << 16 {
            return Ok(None);
        }
        let (n_rows, row_words) = (points.n_rows(), points.n_columns().div_ceil(2));
        let origin: Vec<_> = origin.iter().map(|&value| points.round(value)).collect();
        let mut words = memory::filled(&[n_rows, row_words], 0)?;
        let mut steps = memory::filled(&[n_rows], 0.0)?;
        let size = block_rows(n_rows, 32 * row_words);
        let outputs = words
            .chunks_mut(size * row_words)
            .zip(steps.chunks_mut(size));
        runtime.for_each(
            blocks(n_rows, size).zip(outputs),
            32 * n_rows * row_words,
            |runtime, (rows, (words, steps))| {
                let write = |index, out: &mut [f64]| points.write_row(rows.start + index, out);
                dispatch!(runtime.level, simd => quantize_all(simd, &write, &origin, words, steps));
                Ok(())
            },
        )?;
        let representable = steps.iter().all(|step| step.is_finite());
        Ok(representable.then_some(Self {
            words,
            row_words,
            steps,
        }))
    }

    #[inline(always)]
    fn row(&self, row: usize) -> &[i32] {
        &self.words[row * self.row_words..][..self.row_words]
    }

    /// Calls `take` with each of `rows` and upper bounds on its scores for the panel's centres.
    #[inline(always)]
    pub fn upper_bounds<S: Simd>(
        &self,
        simd: S,
        panel: &Panel,
        rows: &[usize],
        mut take: impl FnMut(usize, [S::f32s; 2]),
    ) {
        let lanes = S::f32s::LEN;
        let mut spare = Vec::new();
        for (index, own) in rows.chunks(HEIGHT).enumerate() {
            for &row in rows.iter().skip((index + 1) * HEIGHT).take(HEIGHT) {
                prefetch(&self.row(row)[..1]);
            }
            let dots = self.dot_products(simd, panel, filled_up(own, HEIGHT, &mut spare));
            for (&row, dots) in own.iter().zip(dots) {
                let mut uppers = [S::f32s::splat(simd, self.steps[row]); 2];
                for half in 0..2 {
                    let steps = S::f32s::from_slice(simd, &panel.steps[half * lanes..][..lanes]);
                    let offsets =
                        S::f32s::from_slice(simd, &panel.offsets[half * lanes..][..lanes]);
                    let products = S::f32s::float_from(dots[half]) * steps;
                    uppers[half] = products.mul_add(uppers[half], offsets);
                }
                take(row, uppers);
            }
        }
    }

    /// The integer dot products of `HEIGHT` rows with a panel, plus the bound on their error.
    #[inline(always)]
    fn dot_products<S: Simd>(
        &self,
        simd: S,
        panel: &Panel,
        rows: &[usize],
    ) -> [[S::i32s; 2]; HEIGHT] {
        let lanes = S::i32s::LEN;
        let mut tile = [&self.words[..self.row_words]; HEIGHT];
        for i in 0..HEIGHT {
            tile[i] = self.row(rows[i]);
        }
        let mut dots = [[S::i32s::splat(simd, panel.error); 2]; HEIGHT];
        for (j, slopes) in (0..self.row_words).zip(panel.words.chunks_exact(2 * lanes)) {
            let left: S::i16s = S::i32s::from_slice(simd, &slopes[..lanes]).bitcast();
            let right: S::i16s = S::i32s::from_slice(simd, &slopes[lanes..]).bitcast();
            for i in 0..HEIGHT {
                let values: S::i16s = S::i32s::splat(simd, tile[i][j]).bitcast();
                dots[i][0] += values.pairwise_dot_product(left);
                dots[i][1] += values.pairwise_dot_product(right);
            }
        }
        dots
    }
}

/// A bit mask of the lanes of `uppers` that are at least `threshold`.
#[inline(always)]
pub fn reaching<S: Simd>(uppers: [S::f32s; 2], threshold: f32) -> u64 {
    uppers[0].simd_ge(threshold).to_bitmask()
        | uppers[1].simd_ge(threshold).to_bitmask() << S::f32s::LEN
}

impl Panel {
    /// Splits the centres into panels, in order. Returns None if the scores are too
    /// large for `f32`.
    pub fn all(runtime: &Runtime, scores: &Scores) -> Result<Option<Vec<Self>>> {
        let panels = runtime.map(
            blocks(scores.n_centers(), panel_width(runtime.level)),
            32 * scores.slopes.len(),
            |runtime, centers| Ok(Self::new(runtime.level, scores, centers)),
        )?;
        Ok(panels.into_iter().collect())
    }

    fn new(level: Level, scores: &Scores, centers: std::ops::Range<usize>) -> Option<Self> {
        let (n_columns, width) = (scores.origin.len(), panel_width(level));
        let row_words = n_columns.div_ceil(2);
        let (mut by_center, mut steps) = (vec![0; width * row_words], vec![0.0; width]);
        let write = |index, out: &mut [f64]| {
            ndarray::aview_mut1(out).assign(&scores.slopes.row(centers.start + index));
        };
        let (zeros, used) = (vec![0.0; n_columns], &mut steps[..centers.len()]);
        dispatch!(level, simd => quantize_all(simd, &write, &zeros, &mut by_center, used));
        let offsets = scores.offsets.slice(ndarray::s![centers]);
        let representable = steps.iter().all(|step| step.is_finite())
            && offsets.iter().all(|offset| offset.abs() < 1e30);
        if !representable {
            return None;
        }
        let mut words = vec![0; by_center.len()];
        for (j, words) in words.chunks_exact_mut(width).enumerate() {
            for (center, word) in words.iter_mut().enumerate() {
                *word = by_center[center * row_words + j];
            }
        }
        let (d, rounding) = (n_columns as f64, rounding(n_columns));
        let error = 1.01 * (NORM * d.sqrt() + d / 4.0 + rounding * NORM * NORM);
        let largest_step = f64::from(steps.iter().copied().fold(0.0, f32::max));
        let largest_offset = offsets.fold(0.0, |largest, offset| offset.abs().max(largest));
        let mut offsets: Vec<_> = offsets
            .iter()
            .map(|offset| (offset + rounding * offset.abs()) as f32)
            .collect();
        offsets.resize(width, f32::NEG_INFINITY);
        Some(Self {
            words,
            steps,
            offsets,
            error: error as i32,
            slack: [rounding * largest_offset, error * largest_step]
                .map(|one_way| (2.0 * one_way) as f32),
        })
    }
}
