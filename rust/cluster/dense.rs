//! Points in a C-order matrix of `f32` or `f64`.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};
use fearless_simd_macros::simd;
use ndarray::ArrayView2;

use super::dense_kernels::{
    add, add_shares, divergences_across_rows, divergences_along_rows, pair_scores,
};
use super::padded::Padded;
use super::points::{Entry, Points, Scorer, Survey, Targets};
use super::scores::Scores;
use super::screen;
use crate::error::{Result, require};
use crate::numeric::simd::{Real, Vector};

pub struct Dense<'a, T>(Padded<'a, T>);

impl<'a, T: Real> Dense<'a, T> {
    pub fn new(values: &'a [T], n_columns: usize) -> Result<Self> {
        let whole = n_columns > 0 && values.len().is_multiple_of(n_columns);
        require(whole, "points need at least one column, and whole rows")?;
        Ok(Self(Padded::new(values, n_columns)))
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
        for (out, &value) in out.iter_mut().zip(self.0.row(row)) {
            *out = value.into();
        }
    }

    fn survey(&self, level: Level, rows: Range<usize>) -> Survey {
        let values = &self.0.values[rows.start * self.0.width..rows.end * self.0.width];
        dispatch!(level, simd => survey(simd, values, self.0.width))
    }

    fn scorer(&self, scores: &Scores) -> Result<Box<dyn Scorer + '_>> {
        <dyn Points>::check_width(self, scores.origin.len())?;
        screen::scorer(&self.0, scores)
    }

    fn pair_scores(
        &self,
        level: Level,
        scores: &Scores,
        rows: &[usize],
        centers: &[u32],
    ) -> Vec<f64> {
        dispatch!(level, simd => pair_scores(simd, &self.0, scores, rows, centers))
    }

    fn add(&self, level: Level, entries: &[Entry], origin: &[f64], sums: &mut [f64]) {
        dispatch!(level, simd => add(simd, &self.0, entries, origin, sums));
    }

    fn add_shares(
        &self,
        level: Level,
        rows: Range<usize>,
        shares: ArrayView2<f64>,
        origin: &[f64],
        sums: &mut [f64],
    ) {
        dispatch!(level, simd => add_shares(simd, &self.0, rows, shares, origin, sums));
    }

    fn divergences(
        &self,
        level: Level,
        to: &Targets,
        rows: &[usize],
        labels: &[u32],
        out: &mut [f64],
    ) {
        // Short rows get one SIMD lane each, since vectorising along them would leave lanes idle.
        if self.0.width >= 16 || self.0.width == 8 {
            dispatch!(level, simd => divergences_along_rows(simd, &self.0, to, rows, labels, out));
        } else {
            dispatch!(level, simd => divergences_across_rows(simd, &self.0, to, rows, labels, out));
        }
    }
}

#[simd]
fn survey<S: Simd, T: Real>(simd: S, values: &[T], n_columns: usize) -> Survey {
    // Read chunks whose length is a multiple of both the row length and the vector length, so that
    // each SIMD lane always sees the same column.
    let lanes = Vector::<T, S>::LEN;
    let n_vectors = n_columns >> n_columns.trailing_zeros().min(lanes.ilog2());
    // Use at least four vectors, to hide the latency of each operation.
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
