//! Vector exponential and logarithm.

use std::f64::consts::{LN_2, LOG2_E, SQRT_2};

use fearless_simd::prelude::*;

/// Adding this constant rounds a float to the nearest integer, which can then be read from the low
/// bits of the sum.
const ROUNDER: f64 = 1.5 * (1_u64 << 52) as f64;

#[inline(always)]
fn polynomial<S: Simd, const N: usize>(simd: S, x: S::f64s, rising: [f64; N]) -> S::f64s {
    let mut value = S::f64s::splat(simd, rising[N - 1]);
    for i in (0..N - 1).rev() {
        value = value.mul_add(x, rising[i]);
    }
    value
}

/// exp(x), with a relative error below 2e-13. It is 0 below -708, and stays finite above 709.
#[inline(always)]
pub fn exp<S: Simd>(simd: S, x: S::f64s) -> S::f64s {
    // The minimax polynomial for exp(rest) on |rest| <= ln(2) / 2 that is exact at 0.
    const MINIMAX: [f64; 10] = [
        1.0,
        0.9999999999999132,
        0.4999999999960994,
        0.16666666667746788,
        0.041666666985424095,
        0.008333333007542732,
        0.0013888808148540906,
        0.00019841603263485207,
        2.488201797091481e-05,
        2.747676764018775e-06,
    ];
    let bounded = x.min(709.0);
    let shifted = bounded.mul_add(LOG2_E, ROUNDER);
    let doublings = shifted - ROUNDER;
    let rest = doublings.mul_add(-LN_2, bounded);
    let bits = polynomial(simd, rest, MINIMAX).to_bits() + (shifted.to_bits() << 52);
    x.simd_lt(-708.0)
        .select(S::f64s::splat(simd, 0.0), S::f64s::from_bits(bits))
}

/// exp(-rate * x) for each x ≥ 0 in `gaps`, with a relative error below 2e-12. Results below about
/// 1e-150 become 0, so that their squares are never subnormal.
///
/// Kernel sums spend most of their time here. The `N` vectors are interleaved to hide the latency
/// of the polynomial.
#[inline(always)]
pub fn decay<S: Simd, const N: usize>(simd: S, gaps: [S::f64s; N], rate: f64) -> [S::f64s; N] {
    // The minimax polynomial for 2^rest on |rest| <= 1 / 2 that is exact at 0.
    #[allow(clippy::approx_constant)]
    const MINIMAX: [f64; 9] = [
        1.0,
        0.6931471805481938,
        0.2402265069811414,
        0.05550410935348536,
        0.009618128615529036,
        0.0013333454777825948,
        0.00015403825700709175,
        1.53091788330072e-05,
        1.3178918760592109e-06,
    ];
    let (zero, slope) = (S::f64s::splat(simd, 0.0), -rate * LOG2_E);
    let (mut shifted, mut rest) = (gaps, gaps);
    for i in 0..N {
        shifted[i] = gaps[i].mul_add(slope, ROUNDER);
        rest[i] = gaps[i].mul_sub(slope, shifted[i] - ROUNDER);
    }
    let mut values = rest;
    for i in 0..N {
        // Evaluate the polynomial by Estrin's scheme, which has half as many sequentially dependent
        // operations as Horner's rule.
        let (x, square) = (rest[i], rest[i] * rest[i]);
        let low =
            (x.mul_add(MINIMAX[3], MINIMAX[2])).mul_add(square, x.mul_add(MINIMAX[1], MINIMAX[0]));
        let top = square.mul_add(MINIMAX[8], x.mul_add(MINIMAX[7], MINIMAX[6]));
        let high = top.mul_add(square, x.mul_add(MINIMAX[5], MINIMAX[4]));
        values[i] = high.mul_add(square * square, low);
    }
    for i in 0..N {
        let bits = values[i].to_bits() + (shifted[i].to_bits() << 52);
        let counts = shifted[i].simd_gt(ROUNDER - 500.0);
        values[i] = counts.select(S::f64s::from_bits(bits), zero);
    }
    values
}

/// ln(x / y), in parts that let a caller cancel the leading term exactly when x is near y.
pub struct LogRatio<S: Simd> {
    /// log2(x / y), rounded to the nearest integer.
    pub doublings: S::f64s,
    /// (x - y) / (x + y), after y has been multiplied by 2^`doublings`.
    pub contrast: S::f64s,
    /// 2 atanh(contrast) - 2 contrast.
    pub tail: S::f64s,
}

impl<S: Simd> LogRatio<S> {
    /// An argument below the smallest normal number is raised to that number.
    #[inline(always)]
    pub fn of(simd: S, x: S::f64s, y: S::f64s) -> Self {
        const SERIES: [f64; 10] = {
            let (mut terms, mut i) = ([0.0; 10], 0);
            while i < terms.len() {
                terms[i] = 2.0 / (2 * i + 3) as f64;
                i += 1;
            }
            terms
        };
        let ((x, x_exponent), (y, y_exponent)) = (split::<S>(x), split::<S>(y));
        let (above, below) = (x.simd_gt(y * SQRT_2), y.simd_gt(x * SQRT_2));
        let doublings =
            above.select(x_exponent + 1.0, x_exponent) - below.select(y_exponent + 1.0, y_exponent);
        let (x, y) = (below.select(x + x, x), above.select(y + y, y));
        let contrast = (x - y) / (x + y);
        let square = contrast * contrast;
        let tail = polynomial(simd, square, SERIES) * (square * contrast);
        Self {
            doublings,
            contrast,
            tail,
        }
    }

    #[inline(always)]
    pub fn value(&self) -> S::f64s {
        self.doublings
            .mul_add(LN_2, self.contrast.mul_add(2.0, self.tail))
    }
}

/// The mantissa in [1, 2), and the exponent plus a constant.
#[inline(always)]
fn split<S: Simd>(x: S::f64s) -> (S::f64s, S::f64s) {
    let bits = x.max(f64::MIN_POSITIVE).to_bits();
    let mantissa = (bits & ((1 << 52) - 1)) | 1_f64.to_bits();
    (
        S::f64s::from_bits(mantissa),
        S::f64s::from_bits((bits >> 52) | ROUNDER.to_bits()),
    )
}

/// The natural logarithm of a positive, finite `x`.
#[inline(always)]
pub fn ln<S: Simd>(simd: S, x: S::f64s) -> S::f64s {
    LogRatio::of(simd, x, S::f64s::splat(simd, 1.0)).value()
}

#[cfg(test)]
mod tests {
    use fearless_simd::dispatch;
    use proptest::prelude::*;

    use super::*;
    use crate::numeric::simd::available_levels;

    fn both<S: Simd>(simd: S, x: f64) -> (f64, f64) {
        let x = S::f64s::splat(simd, x);
        (exp(simd, x)[0], ln(simd, x)[0])
    }

    proptest! {
        #[test]
        fn match_the_standard_library(power in -700.0..700.0_f64, shrink in 0..12) {
            let power = power / 4_f64.powi(shrink);
            let value = power.exp();
            for level in available_levels() {
                let (exp, _) = dispatch!(level, simd => both(simd, power));
                let (_, ln) = dispatch!(level, simd => both(simd, value));
                prop_assert!((exp / value - 1.0).abs() < 2e-13);
                prop_assert!((ln - value.ln()).abs() <= 1e-15 * power.abs());
            }
        }
    }

    fn decayed<S: Simd>(simd: S, gap: f64) -> f64 {
        decay(simd, [S::f64s::splat(simd, gap)], 3.0)[0][0]
    }

    #[test]
    fn decay_matches_exp_from_one_to_zero() {
        for level in available_levels() {
            let at = |gap| dispatch!(level, simd => decayed(simd, gap));
            for gap in (0..1000).map(|step| 0.1137 * f64::from(step)) {
                assert!((at(gap) / (-3.0 * gap).exp() - 1.0).abs() < 2e-12);
            }
            assert_eq!([0.0, 120.0, f64::INFINITY].map(at), [1.0, 0.0, 0.0]);
        }
    }

    #[test]
    fn exp_is_exact_at_its_ends() {
        for level in available_levels() {
            assert_eq!(dispatch!(level, simd => both(simd, 0.0)).0, 1.0);
            assert_eq!(
                dispatch!(level, simd => both(simd, f64::NEG_INFINITY)).0,
                0.0
            );
        }
    }
}
