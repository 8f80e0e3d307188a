//! Solves many small positive-definite systems at once, one in each lane (element) of a
//! SIMD vector.
//!
//! A matrix is stored as its packed lower triangle, row after row.

use fearless_simd::prelude::*;

/// The length of a triangle of `size` rows, which is also where row `size` starts.
#[inline(always)]
pub const fn triangle(size: usize) -> usize {
    size * (size + 1) / 2
}

/// Overwrites `matrix` with its Cholesky factor, storing the reciprocals of the diagonal.
///
/// Returns a bit mask of the lanes whose matrix is not positive definite to working precision. An
/// unknown whose pivot is too small is fixed at 0, so that lane's solution stays finite.
#[inline(always)]
pub fn factor<S: Simd>(simd: S, matrix: &mut [S::f64s], size: usize) -> u64 {
    factor_interleaved::<S, 1>(simd, matrix.as_chunks_mut().0, size)
}

/// Overwrites `values`, a right-hand side, with the solution. `factor` comes from [`factor`].
#[inline(always)]
pub fn solve<S: Simd>(factor: &[S::f64s], values: &mut [S::f64s]) {
    forward::<S>(factor, values);
    backward::<S>(factor, values);
}

/// The first half of [`solve`]: forward substitution.
#[inline(always)]
pub fn forward<S: Simd>(factor: &[S::f64s], values: &mut [S::f64s]) {
    substitute_forward::<S, 1>(factor.as_chunks().0, values.as_chunks_mut().0);
}

/// The second half of [`solve`]: back substitution.
#[inline(always)]
pub fn backward<S: Simd>(factor: &[S::f64s], values: &mut [S::f64s]) {
    substitute_backward::<S, 1>(factor.as_chunks().0, values.as_chunks_mut().0);
}

/// As [`factor`], for `N` vectors of systems. Each step depends on the one before, so interleaving
/// independent vectors hides the latency.
#[inline(always)]
pub fn factor_interleaved<S: Simd, const N: usize>(
    simd: S,
    matrix: &mut [[S::f64s; N]],
    size: usize,
) -> u64 {
    let zero = S::f64s::splat(simd, 0.0);
    let mut failed = 0;
    for i in 0..size {
        let (above, row) = matrix[..triangle(i + 1)].split_at_mut(triangle(i));
        let mut pivot = row[i];
        for j in 0..i {
            let earlier = &above[triangle(j)..triangle(j + 1)];
            let mut value = row[j];
            for (ours, theirs) in row[..j].iter().zip(earlier) {
                subtract_product::<S, N>(&mut value, ours, theirs);
            }
            row[j] = product::<S, N>(value, &earlier[j]);
            subtract_product::<S, N>(&mut pivot, &row[j], &row[j]);
        }
        for (n, diagonal) in row[i].iter_mut().enumerate() {
            let sound = pivot[n].simd_gt(*diagonal * 1e-14);
            failed |= (!sound).to_bitmask() << (n * S::f64s::LEN);
            *diagonal = sound.select(pivot[n].sqrt().recip(), zero);
        }
    }
    failed
}

/// As [`solve`], with a factor from [`factor_interleaved`].
#[inline(always)]
pub fn solve_interleaved<S: Simd, const N: usize>(
    factor: &[[S::f64s; N]],
    values: &mut [[S::f64s; N]],
) {
    substitute_forward::<S, N>(factor, values);
    substitute_backward::<S, N>(factor, values);
}

#[inline(always)]
fn substitute_forward<S: Simd, const N: usize>(
    factor: &[[S::f64s; N]],
    values: &mut [[S::f64s; N]],
) {
    for i in 0..values.len() {
        let row = &factor[triangle(i)..triangle(i + 1)];
        let mut value = values[i];
        for (entry, known) in row.iter().zip(&values[..i]) {
            subtract_product::<S, N>(&mut value, entry, known);
        }
        values[i] = product::<S, N>(value, &row[i]);
    }
}

#[inline(always)]
fn substitute_backward<S: Simd, const N: usize>(
    factor: &[[S::f64s; N]],
    values: &mut [[S::f64s; N]],
) {
    for i in (0..values.len()).rev() {
        let row = &factor[triangle(i)..triangle(i + 1)];
        let known = product::<S, N>(values[i], &row[i]);
        values[i] = known;
        for (value, entry) in values[..i].iter_mut().zip(row) {
            subtract_product::<S, N>(value, entry, &known);
        }
    }
}

#[inline(always)]
fn product<S: Simd, const N: usize>(mut left: [S::f64s; N], right: &[S::f64s; N]) -> [S::f64s; N] {
    for n in 0..N {
        left[n] *= right[n];
    }
    left
}

#[inline(always)]
fn subtract_product<S: Simd, const N: usize>(
    total: &mut [S::f64s; N],
    left: &[S::f64s; N],
    right: &[S::f64s; N],
) {
    for n in 0..N {
        total[n] = (-left[n]).mul_add(right[n], total[n]);
    }
}

#[cfg(test)]
mod tests {
    use fearless_simd::dispatch;

    use super::*;
    use crate::numeric::simd::available_levels;

    fn check<S: Simd>(simd: S) {
        // Lane 1 is singular; the others solve to (1, 2, 3).
        let sound = [4.0, 2.0, 5.0, 1.0, 3.0, 6.0];
        let entry = |value| S::f64s::from_fn(simd, |lane| if lane == 1 { 1.0 } else { value });
        let (mut matrix, mut values) = (sound.map(entry), [11.0, 21.0, 25.0].map(entry));
        assert_eq!(factor(simd, &mut matrix, 3), 0b10);
        solve::<S>(&matrix, &mut values);
        for (value, expected) in values.iter().zip([1.0, 2.0, 3.0]) {
            assert!((value[0] - expected).abs() < 1e-14 && value[1].is_finite());
        }
    }

    #[test]
    fn solves_each_lane_and_flags_the_singular_one() {
        for level in available_levels() {
            dispatch!(level, simd => check(simd));
        }
    }
}
