//! Points in a C-order matrix of `f32` or `f64`.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};
use fearless_simd_macros::simd;

use super::padded::{Padded, STRIP, filled_up, widen};
use super::points::{Entry, Points, Scorer, Survey, Targets};
use super::scores::Scores;
use super::screen;
use crate::error::{Result, require};
use crate::numeric::simd::{MAX_LANES, Real, Vector, prefetch, store};

pub struct Dense<'a, T>(Padded<'a, T>);

impl<'a, T: Real> Dense<'a, T> {
    pub fn new(values: &'a [T], n_columns: usize) -> Result<Self> {
        let whole = n_columns > 0 && values.len().is_multiple_of(n_columns);
        require(whole, "points need at least one column, and whole rows")?;
        Ok(Self(Padded::new(values, n_columns)))
    }

    #[inline(always)]
    fn row(&self, row: usize) -> &[T] {
        &self.0.values[row * self.0.width..][..self.0.width]
    }
}

impl<T: Real> Points for Dense<'_, T> {
    fn n_rows(&self) -> usize {
        self.0.values.len() / self.0.width
    }

    fn n_columns(&self) -> usize {
        self.0.width
    }

    fn epsilon(&self) -> f64 {
        T::EPSILON
    }

    fn round(&self, value: f64) -> f64 {
        T::round_from(value).into()
    }

    fn write_row(&self, row: usize, out: &mut [f64]) {
        for (out, &value) in out.iter_mut().zip(self.row(row)) {
            *out = value.into();
        }
    }

    fn survey(&self, level: Level, rows: Range<usize>) -> Survey {
        let values = &self.0.values[rows.start * self.0.width..rows.end * self.0.width];
        dispatch!(level, simd => survey(simd, values, self.0.width))
    }

    fn scorer(&self, scores: &Scores) -> Result<Box<dyn Scorer + '_>> {
        require(
            scores.origin.len() == self.0.width,
            "the centres and the rows differ in width",
        )?;
        screen::scorer(&self.0, scores)
    }

    fn pair_scores(
        &self,
        level: Level,
        scores: &Scores,
        rows: &[usize],
        centers: &[u32],
    ) -> Vec<f64> {
        dispatch!(level, simd => pair_scores(simd, self, scores, rows, centers))
    }

    fn add(&self, level: Level, entries: &[Entry], origin: &[f64], sums: &mut [f64]) {
        dispatch!(level, simd => add(simd, self, entries, origin, sums));
    }

    fn divergences(
        &self,
        level: Level,
        to: &Targets,
        rows: &[usize],
        labels: &[u32],
        out: &mut [f64],
    ) {
        dispatch!(level, simd => divergences(simd, self, to, rows, labels, out));
    }
}

#[simd]
fn survey<S: Simd, T: Real>(simd: S, values: &[T], n_columns: usize) -> Survey {
    // In stretches of whole rows that fill whole vectors, each lane always meets the same column.
    let lanes = Vector::<T, S>::LEN;
    let n_vectors = n_columns >> n_columns.trailing_zeros().min(lanes.ilog2());
    let n_vectors = n_vectors * 4_usize.div_ceil(n_vectors);
    let splat = |value| Vector::<T, S>::splat(simd, T::round_from(value));
    let mut seen = vec![[splat(f64::INFINITY), splat(f64::NEG_INFINITY), splat(0.0)]; n_vectors];
    let mut stretches = values.chunks_exact(n_vectors * lanes);
    for stretch in &mut stretches {
        for ([low, high, sum], values) in seen.iter_mut().zip(stretch.chunks_exact(lanes)) {
            let values = Vector::<T, S>::from_slice(simd, values);
            (*low, *high, *sum) = (low.min(values), high.max(values), *sum + values);
        }
    }
    let mut survey = Survey::empty(n_columns);
    let mut column = 0;
    for index in 0..n_vectors * lanes {
        let ([low, high, sum], lane) = (&seen[index / lanes], index % lanes);
        survey.include(
            column,
            low[lane].into(),
            high[lane].into(),
            sum[lane].into(),
        );
        if let Some(&value) = stretches.remainder().get(index) {
            survey.include(column, value.into(), value.into(), value.into());
        }
        column = if column + 1 == n_columns {
            0
        } else {
            column + 1
        };
    }
    survey
}

/// One pair in each lane, so that each score is the same chain of operations as in a tile.
#[simd]
fn pair_scores<S: Simd, T: Real>(
    simd: S,
    points: &Dense<T>,
    scores: &Scores,
    rows: &[usize],
    centers: &[u32],
) -> Vec<f64> {
    let (lanes, width) = (Vector::<T, S>::LEN, points.0.width);
    let slopes = Padded::new(scores.slopes.as_slice().expect("C order"), width);
    let mut origin: Vec<_> = scores.origin.iter().map(|&x| T::round_from(x)).collect();
    origin.resize(width + MAX_LANES, T::default());
    let (mut out, mut spare) = (Vec::with_capacity(rows.len() + lanes), Vec::new());
    for (index, (own, centers)) in rows.chunks(lanes).zip(centers.chunks(lanes)).enumerate() {
        for &row in rows.iter().skip((index + 1) * lanes).take(lanes) {
            prefetch(&points.row(row)[..width.min(64)]);
        }
        let own = filled_up(own, lanes, &mut spare);
        let mut labels = [0; MAX_LANES];
        for (label, &center) in labels.iter_mut().zip(centers) {
            *label = center as usize;
        }
        let mut total = Vector::<T, S>::from_fn(simd, |j| T::round_from(scores.offsets[labels[j]]));
        for first in (0..width).step_by(STRIP) {
            let values = points
                .0
                .columns::<T, S, STRIP>(simd, own, first, &origin[first..]);
            let slopes = slopes.columns::<T, S, STRIP>(simd, &labels, first, &[0.0; MAX_LANES]);
            for j in 0..STRIP {
                if first + j < width {
                    total = values[j].mul_add(slopes[j], total);
                }
            }
        }
        out.extend(total.as_slice().iter().map(|&score| score.into()));
    }
    out.truncate(rows.len());
    out
}

#[simd]
fn add<S: Simd, T: Real>(
    simd: S,
    points: &Dense<T>,
    entries: &[Entry],
    origin: &[f64],
    sums: &mut [f64],
) {
    let (lanes, width) = (S::f64s::LEN, points.0.width);
    let origin = &origin[..width];
    for entry in entries {
        let (row, sums) = (
            points.row(entry.row),
            &mut sums[entry.cluster as usize * (width + 1)..][..=width],
        );
        let chunks = row
            .chunks_exact(lanes)
            .zip(origin.chunks_exact(lanes))
            .zip(sums.chunks_exact_mut(lanes));
        for ((row, origin), sums) in chunks {
            let centered = widen(simd, row) - S::f64s::from_slice(simd, origin);
            centered
                .mul_add(entry.weight, S::f64s::from_slice(simd, sums))
                .store_slice(sums);
        }
        for j in width - width % lanes..width {
            sums[j] += entry.weight * (row[j].into() - origin[j]);
        }
        sums[width] += entry.weight;
    }
}

#[simd]
fn divergences<S: Simd, T: Real>(
    simd: S,
    points: &Dense<T>,
    to: &Targets,
    rows: &[usize],
    labels: &[u32],
    out: &mut [f64],
) {
    let (lanes, width) = (S::f64s::LEN, points.0.width);
    let (centers, mut spare) = (Padded::new(to.centers, width), Vec::new());
    for (index, rows) in rows.chunks(lanes).enumerate() {
        let mut own = [0; MAX_LANES];
        for (lane, own) in own.iter_mut().enumerate().take(lanes) {
            *own = labels
                .get(index * lanes + lane)
                .map_or(0, |&label| label as usize);
        }
        let rows = filled_up(rows, lanes, &mut spare);
        let mut total = S::f64s::splat(simd, 0.0);
        for first in (0..width).step_by(STRIP) {
            let values =
                points
                    .0
                    .columns::<f64, S, STRIP>(simd, rows, first, &[T::default(); MAX_LANES]);
            let centers = centers.columns::<f64, S, STRIP>(simd, &own, first, &[0.0; MAX_LANES]);
            for j in 0..STRIP.min(width - first) {
                total += to.named.term(simd, values[j], centers[j]);
            }
        }
        store(total, &mut out[index * lanes..]);
    }
}
