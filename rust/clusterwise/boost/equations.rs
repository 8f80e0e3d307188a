//! The normal equations of a local model, for one fold in each SIMD lane, and the step they give.

// Fixed bounds on plain indices are what lets the compiler keep these sums in registers.
#![allow(clippy::needless_range_loop)]

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::round::N_TERMS;
use crate::numeric::cholesky::{self, triangle};

pub type Coefficients<S> = [<S as Simd>::f64s; N_TERMS];

#[derive(Clone, Copy)]
pub struct Equations<S: Simd> {
    hessian: [S::f64s; triangle(N_TERMS)],
    descent: Coefficients<S>,
}

/// What holds a step back.
#[derive(Clone, Copy)]
pub struct Restraint {
    pub learning_rate: f64,
    /// The ridge penalty, on inputs centred in the cluster.
    pub penalty: f64,
    /// The variance of a residual, over its curvature.
    pub noise: f64,
}

impl<S: Simd> Equations<S> {
    #[inline(always)]
    pub fn empty(simd: S) -> Self {
        let zero = S::f64s::splat(simd, 0.0);
        Self {
            hessian: [zero; triangle(N_TERMS)],
            descent: [zero; N_TERMS],
        }
    }

    /// `terms[0]` is taken to be 1. The residual and the curvature are weighted.
    #[inline(always)]
    pub fn add_row(&mut self, terms: &[f64; N_TERMS], residual: S::f64s, curvature: S::f64s) {
        for i in 0..N_TERMS {
            let term = if i == 0 { 1.0 } else { terms[i] };
            let scaled = curvature * term;
            self.hessian[triangle(i)] += scaled;
            for j in 1..N_TERMS {
                if j <= i {
                    let entry = &mut self.hessian[triangle(i) + j];
                    *entry = scaled.mul_add(terms[j], *entry);
                }
            }
            self.descent[i] = residual.mul_add(term, self.descent[i]);
        }
    }

    #[simd]
    pub fn merge(_simd: S, totals: &mut [Self], parts: &[Self]) {
        for (total, part) in totals.iter_mut().zip(parts) {
            for i in 0..triangle(N_TERMS) {
                total.hessian[i] += part.hessian[i];
            }
            for i in 0..N_TERMS {
                total.descent[i] += part.descent[i];
            }
        }
    }

    /// A damped ridge step, and the fall in loss that it promises, summed over the folds.
    ///
    /// Between the two halves of the solve, each term's effect is independent of the earlier ones'
    /// and would have variance `noise` by chance. Effects no larger than that are shrunk the most.
    #[simd]
    pub fn step(simd: S, equations: &Self, restraint: Restraint) -> (Coefficients<S>, f64) {
        let Self {
            mut hessian,
            descent: mut step,
        } = *equations;
        let mass = hessian[0].max(f64::MIN_POSITIVE);
        let mut means = [S::f64s::splat(simd, 1.0); N_TERMS];
        for i in 1..N_TERMS {
            means[i] = hessian[triangle(i)] / mass;
            hessian[triangle(i) + i] += restraint.penalty;
        }
        // The intercept is penalised where it is read: at the cluster's mean.
        for i in 0..N_TERMS {
            for j in 0..=i {
                hessian[triangle(i) + j] += means[i] * means[j] * restraint.penalty;
            }
        }
        cholesky::factor(simd, &mut hessian, N_TERMS);
        let (mut effects, mut gain) = (step, S::f64s::splat(simd, 0.0));
        for i in 0..N_TERMS {
            for j in 0..i {
                effects[i] = (-hessian[triangle(i) + j]).mul_add(effects[j], effects[i]);
            }
            effects[i] *= hessian[triangle(i) + i];
            let square = effects[i] * effects[i];
            let trust = square / (square + (restraint.noise + f64::MIN_POSITIVE));
            gain += square * trust;
            step[i] = effects[i] * trust * restraint.learning_rate;
        }
        for i in (0..N_TERMS).rev() {
            step[i] *= hessian[triangle(i) + i];
            for j in 0..i {
                step[j] = (-hessian[triangle(i) + j]).mul_add(step[i], step[j]);
            }
        }
        (step, gain.reduce_sum())
    }
}
