//! The normal equations of a local model, for one fold in each SIMD lane, and the step they give.

// Fixed bounds on plain indices are what lets the compiler keep these sums in registers.
#![allow(clippy::needless_range_loop)]

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::round::N_TERMS;
use crate::numeric::cholesky::{self, triangle};

/// The rounding error of a standardised target, squared.
const LEAST_NOISE: f64 = f64::EPSILON * f64::EPSILON;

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
    /// What [`Evidence::level`] has lately been.
    pub usual_level: f64,
}

/// What a round found, averaged over the folds.
#[derive(Default)]
pub struct Evidence {
    /// The fall in loss that a full step promises.
    pub gain: f64,
    /// For each term, the sum over clusters of its squared effects in units of the noise, and the
    /// degrees of freedom of that sum.
    chi_squares: [[f64; 2]; N_TERMS],
}

impl Evidence {
    /// The mean squared effect, up to the noise. It falls as the training rows get fitted.
    pub fn level(&self) -> f64 {
        let total = |part: usize| self.chi_squares.iter().map(|pair| pair[part]).sum::<f64>();
        (total(0) / total(1)).min(1.0)
    }

    /// How far a term's effects exceed what chance gives, and one standard deviation more.
    pub fn excess(&self, term: usize) -> f64 {
        let [sum, freedom] = self.chi_squares[term];
        sum - freedom - (2.0 * freedom).sqrt()
    }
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

    /// Adds a damped ridge step for each of a round's `models` to `steps`, and this group of lanes'
    /// `share` to the `evidence`.
    ///
    /// Effects no larger than the noise are shrunk the most, and so is a whole term if it is no
    /// larger than usual over all the clusters.
    #[simd]
    pub fn step(
        simd: S,
        models: &mut [Self],
        restraint: Restraint,
        steps: &mut Vec<Coefficients<S>>,
        (evidence, share): (&mut Evidence, f64),
    ) {
        let (zero, noise) = (S::f64s::splat(simd, 0.0), restraint.noise.max(LEAST_NOISE));
        let (mut squares, mut freedom) = ([zero; N_TERMS], [zero; N_TERMS]);
        for model in models.iter_mut() {
            model.separate_effects(simd, restraint.penalty);
            for i in 0..N_TERMS {
                let inverse_root = model.hessian[triangle(i) + i];
                squares[i] += model.descent[i] * model.descent[i] / noise;
                freedom[i] += (-inverse_root * inverse_root * restraint.penalty + 1.0).max(0.0);
            }
        }
        let mut worth = [zero; N_TERMS];
        for i in 0..N_TERMS {
            evidence.chi_squares[i][0] += share * squares[i].reduce_sum();
            evidence.chi_squares[i][1] += share * freedom[i].reduce_sum();
            let level = squares[i] / (freedom[i] + 1.0) / restraint.usual_level;
            worth[i] = level * level / (level * level + 1.0);
        }
        let mut gain = zero;
        for model in models {
            let mut step = model.descent;
            for i in 0..N_TERMS {
                let square = step[i] * step[i];
                let trust = worth[i] * square / (square + noise);
                gain += square * trust;
                step[i] *= trust * restraint.learning_rate;
            }
            cholesky::backward::<S>(&model.hessian, &mut step);
            steps.push(step);
        }
        evidence.gain += share * gain.reduce_sum();
    }

    /// The first half of the solve. It leaves the Cholesky factor, and in `descent` each term's
    /// effect apart from the earlier ones', whose variance by chance is the noise.
    #[inline(always)]
    fn separate_effects(&mut self, simd: S, penalty: f64) {
        let hessian = &mut self.hessian;
        let mass = hessian[0].max(f64::MIN_POSITIVE);
        let mut means = [S::f64s::splat(simd, 1.0); N_TERMS];
        for i in 1..N_TERMS {
            means[i] = hessian[triangle(i)] / mass;
            hessian[triangle(i) + i] += penalty;
        }
        // The intercept is penalised where it is read: at the cluster's mean.
        for i in 0..N_TERMS {
            for j in 0..=i {
                hessian[triangle(i) + j] += means[i] * means[j] * penalty;
            }
        }
        cholesky::factor(simd, hessian, N_TERMS);
        cholesky::forward::<S>(hessian, &mut self.descent);
    }
}
