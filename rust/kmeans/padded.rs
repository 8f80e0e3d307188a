//! Reading the rows of a C-order matrix in whole vectors, and turning them into lanes.

use fearless_simd::prelude::*;

use crate::numeric::simd::{MAX_LANES, Real, Vector, transpose};

/// A matrix whose rows may each be read past their end, up to the next whole vector.
pub struct Padded<'a, T> {
    pub values: &'a [T],
    pub width: usize,
    /// The last values, followed by zeros, for the rows where that would leave `values`.
    tail: Vec<T>,
    tail_start: usize,
}

/// One row for each lane, all of the same padded length.
pub type LaneRows<'a, T> = [&'a [T]; MAX_LANES];

impl<'a, T: Real> Padded<'a, T> {
    pub fn new(values: &'a [T], width: usize) -> Self {
        let tail_start = values.len().saturating_sub(width + MAX_LANES);
        let tail = [&values[tail_start..], &[T::default(); MAX_LANES]].concat();
        Self {
            values,
            width,
            tail,
            tail_start,
        }
    }

    #[inline(always)]
    pub fn row(&self, row: usize, lanes: usize) -> &[T] {
        let (start, length) = (row * self.width, self.width.next_multiple_of(lanes));
        match self.values.get(start..start + length) {
            Some(values) => values,
            None => &self.tail[start - self.tail_start..][..length],
        }
    }

    /// The first `lanes` of `rows`.
    #[inline(always)]
    pub fn rows(&self, rows: &[usize], lanes: usize) -> LaneRows<'_, T> {
        let mut slices = [&[][..]; MAX_LANES];
        for (slice, &row) in slices.iter_mut().zip(&rows[..lanes]) {
            *slice = self.row(row, lanes);
        }
        slices
    }
}

/// As many columns as there are lanes, from `first` on, each with a row in every lane.
#[inline(always)]
pub fn columns<T: Real, S: Simd>(
    simd: S,
    rows: &LaneRows<T>,
    first: usize,
) -> [Vector<T, S>; MAX_LANES] {
    let lanes = Vector::<T, S>::LEN;
    let mut square = [Vector::<T, S>::splat(simd, T::default()); MAX_LANES];
    for lane in 0..lanes {
        square[lane] = Vector::<T, S>::from_slice(simd, &rows[lane][first..first + lanes]);
    }
    transpose(square)
}

/// A vector of `f64` from values of either type.
#[inline(always)]
pub fn widen<T: Real, S: Simd>(simd: S, values: &[T]) -> S::f64s {
    let mut wide = [0.0; MAX_LANES];
    for (wide, &value) in wide.iter_mut().zip(&values[..S::f64s::LEN]) {
        *wide = value.into();
    }
    S::f64s::from_slice(simd, &wide[..S::f64s::LEN])
}

/// As [`columns`], in `f64` lanes.
#[inline(always)]
pub fn wide_columns<T: Real, S: Simd>(
    simd: S,
    rows: &LaneRows<T>,
    first: usize,
) -> [S::f64s; MAX_LANES] {
    let mut square = [S::f64s::splat(simd, 0.0); MAX_LANES];
    for lane in 0..S::f64s::LEN {
        square[lane] = widen(simd, &rows[lane][first..first + S::f64s::LEN]);
    }
    transpose(square)
}

/// `rows`, or if it is shorter than `length` a copy in `spare` that repeats its last row.
#[inline(always)]
pub fn filled_up<'a>(rows: &'a [usize], length: usize, spare: &'a mut Vec<usize>) -> &'a [usize] {
    if rows.len() < length {
        spare.clear();
        spare.extend(rows);
        spare.resize(length, rows[rows.len() - 1]);
        return &spare[..length];
    }
    &rows[..length]
}
