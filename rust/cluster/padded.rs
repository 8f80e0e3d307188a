//! Reads a C-order matrix in whole SIMD vectors, and transposes it to put one row in each lane
//! (vector element). A *tile* is a batch of rows that are scored together.

use fearless_simd::prelude::*;

use crate::numeric::simd::{MAX_LANES, Real, Vector, prefetch};

/// Columns transposed at once.
pub const STRIP: usize = 8;
/// Data is prefetched at least this many bytes ahead. One tile ahead is not enough for narrow rows,
/// because their tile is scored faster than memory responds.
const PREFETCH_BYTES: usize = 6144;

/// A matrix whose rows may each be read past their end, up to the next whole vector.
pub struct Padded<'a, T> {
    pub values: &'a [T],
    pub width: usize,
    /// A copy of the last values, followed by zeros. Reads that would run past the end of `values`
    /// use it instead.
    tail: [T; 2 * MAX_LANES],
}

impl<'a, T: Real> Padded<'a, T> {
    pub fn new(values: &'a [T], width: usize) -> Self {
        let mut tail = [T::default(); 2 * MAX_LANES];
        let kept = values.len().min(MAX_LANES);
        tail[MAX_LANES - kept..MAX_LANES].copy_from_slice(&values[values.len() - kept..]);
        Self {
            values,
            width,
            tail,
        }
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> &[T] {
        &self.values[row * self.width..][..self.width]
    }

    /// `length` values from position `start` on, where `length` is at most `MAX_LANES`.
    #[inline(always)]
    pub fn window(&self, start: usize, length: usize) -> &[T] {
        if start < (self.values.len() + 1).saturating_sub(length) {
            &self.values[start..start + length]
        } else {
            &self.tail[start + MAX_LANES - self.values.len()..][..length]
        }
    }

    /// Returns `N` columns from `first` on, as vectors whose lane i holds the value of `rows[i]`.
    /// `N` is a power of two.
    ///
    /// `origin` is subtracted before the values are rounded to `C`.
    #[inline(always)]
    pub fn columns<C: Real, S: Simd, const N: usize>(
        &self,
        simd: S,
        rows: &[usize],
        first: usize,
        origin: &[T],
    ) -> [Vector<C, S>; N] {
        let lanes = Vector::<C, S>::LEN;
        let origin: [T; N] = *origin.first_chunk().expect("a padded origin");
        let mut by_row = [[C::default(); N]; MAX_LANES];
        for (out, &row) in by_row.iter_mut().zip(&rows[..lanes]) {
            let window = self.window(row * self.width + first, N);
            for j in 0..N {
                out[j] = C::round_from((window[j] - origin[j]).into());
            }
        }
        let mut columns = [Vector::<C, S>::splat(simd, C::default()); N];
        for (column, values) in columns
            .iter_mut()
            .zip(by_row.as_flattened().chunks_exact(lanes))
        {
            *column = Vector::<C, S>::from_slice(simd, values);
        }
        // Separating even from odd positions log2(N) times transposes a matrix of N columns.
        for _ in 0..N.ilog2() {
            let before = columns;
            for i in 0..N / 2 {
                (columns[i], columns[i + N / 2]) = before[2 * i].deinterleave(before[2 * i + 1]);
            }
        }
        columns
    }
}

/// Prefetches a tile of rows in small steps. Requesting it all at once would stall the processor,
/// and then leave the memory bus idle.
pub struct Prefetcher<'a, T> {
    matrix: &'a Padded<'a, T>,
    height: usize,
    /// Values fetched in a step.
    step: usize,
    /// The prefetch distance, in values, when the rows are consecutive.
    distance: usize,
    span: &'a [T],
    /// The rows to fetch after `span`.
    scattered: &'a [usize],
}

impl<'a, T> Prefetcher<'a, T> {
    pub fn new(matrix: &'a Padded<'a, T>, height: usize, n_steps: usize) -> Self {
        let step = (height * matrix.width)
            .div_ceil(n_steps)
            .next_multiple_of(64 / size_of::<T>());
        Self {
            matrix,
            height,
            step,
            distance: (height * matrix.width).max(PREFETCH_BYTES / size_of::<T>()),
            span: &[],
            scattered: &[],
        }
    }

    /// Chooses what to prefetch while the tile that begins at `rows[start]` is scored.
    #[inline(always)]
    pub fn aim(&mut self, rows: &'a [usize], start: usize) {
        let Padded { values, width, .. } = *self.matrix;
        let tile =
            |start: usize| &rows[start.min(rows.len())..(start + self.height).min(rows.len())];
        (self.span, self.scattered) = match *tile(start) {
            [first, .., last] if last.wrapping_sub(first) == self.height - 1 => {
                let next = (first * width + self.distance).min(values.len());
                (
                    &values[next..(next + self.height * width).min(values.len())],
                    &[][..],
                )
            }
            _ => (&[][..], tile(start + self.height)),
        };
    }

    #[inline(always)]
    pub fn fetch(&mut self) {
        let Padded { values, width, .. } = *self.matrix;
        prefetch(
            self.span
                .split_off(..self.step.min(self.span.len()))
                .unwrap_or_default(),
        );
        let mut fetched = 0;
        while fetched < self.step
            && let Some(row) = self.scattered.split_off_first()
        {
            prefetch(&values[row * width..][..width]);
            fetched += width;
        }
    }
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

/// The first `length` of `rows`. If there are fewer, they are copied into `spare` and padded by
/// repeating the last.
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
