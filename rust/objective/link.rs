//! From scores to fitted values and losses.

use fearless_simd::prelude::*;

use crate::numeric::elementary::{exp, ln};

/// The logistic function of `score`.
#[inline(always)]
pub fn sigmoid<S: Simd>(simd: S, score: S::f64s) -> S::f64s {
    (exp(simd, -score) + 1.0).recip()
}

/// The log loss of a `probability` for a `target` of 0 or 1.
#[inline(always)]
pub fn log_loss<S: Simd>(simd: S, probability: S::f64s, target: S::f64s) -> S::f64s {
    -ln(simd, (target - 1.0 + probability).abs())
}

/// Overwrites `probabilities` with the softmax of `scores`, lane by lane.
#[inline(always)]
pub fn softmax<S: Simd>(simd: S, scores: &[S::f64s], probabilities: &mut [S::f64s]) {
    let mut top = scores[0];
    for &score in scores {
        top = top.max(score);
    }
    let mut total = S::f64s::splat(simd, 0.0);
    for (probability, &score) in probabilities.iter_mut().zip(scores) {
        *probability = exp(simd, score - top);
        total += *probability;
    }
    let share = total.recip();
    for probability in probabilities {
        *probability *= share;
    }
}
