//! The matrix product that builds all the normal equations of this module.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

/// Output rows computed together. With three vectors each, they fill the registers of AVX2.
const HEIGHT: usize = 4;

/// Rounds `n_rows` up to a multiple of `HEIGHT`. The left operand of [`add_product`] must be padded
/// with rows of zeros to that size.
pub fn padded(n_rows: usize) -> usize {
    n_rows.next_multiple_of(HEIGHT)
}

/// Adds `left` times `right` to `out`. Rows of `right` and `out` are `width` vectors long.
///
/// Every SIMD lane (vector element) sums in the same order, so a row's result does not depend on
/// its position or on the other rows.
#[simd]
pub fn add_product<S: Simd>(
    simd: S,
    left: &[f64],
    right: &[S::f64s],
    width: usize,
    out: &mut [S::f64s],
) {
    let depth = right.len() / width;
    let bands = left.chunks_exact(HEIGHT * depth);
    for (left, out) in bands.zip(out.chunks_exact_mut(HEIGHT * width)) {
        let mut start = 0;
        while start < width {
            start += match width - start {
                1 => add_patch::<S, 1>(simd, left, right, width, start, out),
                2 | 4 => add_patch::<S, 2>(simd, left, right, width, start, out),
                _ => add_patch::<S, 3>(simd, left, right, width, start, out),
            };
        }
    }
}

/// `HEIGHT` rows by `N` vectors of the product, held in registers. Returns `N`.
#[inline(always)]
fn add_patch<S: Simd, const N: usize>(
    simd: S,
    left: &[f64],
    mut right: &[S::f64s],
    width: usize,
    start: usize,
    out: &mut [S::f64s],
) -> usize {
    let depth = left.len() / HEIGHT;
    let mut sums = [[S::f64s::splat(simd, 0.0); N]; HEIGHT];
    let mut rows = [left; HEIGHT];
    for i in 0..HEIGHT {
        rows[i] = &left[i * depth..][..depth];
        sums[i].copy_from_slice(&out[i * width + start..][..N]);
    }
    for k in 0..depth {
        let (row, rest) = right.split_at(width);
        let vectors = &row[start..start + N];
        for (sums, scalars) in sums.iter_mut().zip(rows) {
            let scalar = S::f64s::splat(simd, scalars[k]);
            for (sum, &vector) in sums.iter_mut().zip(vectors) {
                *sum = vector.mul_add(scalar, *sum);
            }
        }
        right = rest;
    }
    for i in 0..HEIGHT {
        out[i * width + start..][..N].copy_from_slice(&sums[i]);
    }
    N
}
