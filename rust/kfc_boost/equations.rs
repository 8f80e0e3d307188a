//! The normal equations of a local model, and the Newton step that they give. Each SIMD *lane*
//! (vector element) holds one fold's model.

// Index loops with constant bounds let the compiler keep these sums in registers.
#![allow(clippy::needless_range_loop)]

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::round::N_TERMS;
use crate::numeric::cholesky::{self, triangle};

/// The floor under the dispersion: the squared rounding error of a standardised target.
const MIN_DISPERSION: f64 = f64::EPSILON * f64::EPSILON;

pub type Coefficients<S> = [<S as Simd>::f64s; N_TERMS];

#[derive(Clone, Copy)]
pub struct Equations<S: Simd> {
    hessian: [S::f64s; triangle(N_TERMS)],
    /// The negative gradient.
    gradient: Coefficients<S>,
}

/// How a Newton step is regularised.
#[derive(Clone, Copy)]
pub struct Shrinkage {
    pub learning_rate: f64,
    /// The ridge penalty, on inputs centred in the cluster.
    pub penalty: f64,
    /// A residual's variance divided by its curvature: σ² under squared error, and 1
    /// under log loss.
    pub dispersion: f64,
    /// The moving average of [`StepStatistics::mean_chi_square`].
    pub recent_chi_square: f64,
}

/// How much a round's step explains, averaged over the folds.
#[derive(Default)]
pub struct StepStatistics {
    /// Twice the fall in loss that the quadratic model predicts, at a learning rate of 1.
    pub gain: f64,
    /// For each term, its chi-square and degrees of freedom. The chi-square is the sum over
    /// clusters of the term's squared effects, divided by the dispersion.
    chi_squares: [[f64; 2]; N_TERMS],
}

impl StepStatistics {
    /// The chi-square per degree of freedom, capped at 1. It falls below 1 as the training
    /// residuals become smaller than the out-of-fold ones.
    pub fn mean_chi_square(&self) -> f64 {
        let total = |part: usize| self.chi_squares.iter().map(|pair| pair[part]).sum::<f64>();
        (total(0) / total(1)).min(1.0)
    }

    /// A term's chi-square, minus its mean and one standard deviation under the null hypothesis.
    pub fn excess(&self, term: usize) -> f64 {
        let [sum, freedom] = self.chi_squares[term];
        sum - freedom - (2.0 * freedom).sqrt()
    }
}

impl<S: Simd> Equations<S> {
    pub const N_ENTRIES: usize = triangle(N_TERMS) + N_TERMS;

    pub fn entries(&mut self) -> impl Iterator<Item = &mut S::f64s> {
        self.hessian.iter_mut().chain(&mut self.gradient)
    }

    #[inline(always)]
    pub fn empty(simd: S) -> Self {
        let zero = S::f64s::splat(simd, 0.0);
        Self {
            hessian: [zero; triangle(N_TERMS)],
            gradient: [zero; N_TERMS],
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
            self.gradient[i] = residual.mul_add(term, self.gradient[i]);
        }
    }

    #[simd]
    pub fn merge(_simd: S, totals: &mut [Self], parts: &[Self]) {
        for (total, part) in totals.iter_mut().zip(parts) {
            for i in 0..triangle(N_TERMS) {
                total.hessian[i] += part.hessian[i];
            }
            for i in 0..N_TERMS {
                total.gradient[i] += part.gradient[i];
            }
        }
    }

    /// Appends a shrunken Newton step for each of a round's local `models` to `steps`, and adds
    /// each lane's statistics, times `share`, to `statistics`.
    ///
    /// Each effect e (see `orthogonalize`) is multiplied by e² / (e² + dispersion) and by
    /// m² / (m² + 1). Here m is the term's chi-square per degree of freedom, pooled over the
    /// clusters, divided by `recent_chi_square`.
    #[simd]
    pub fn step(
        simd: S,
        models: &mut [Self],
        shrinkage: Shrinkage,
        steps: &mut Vec<Coefficients<S>>,
        (statistics, share): (&mut StepStatistics, f64),
    ) {
        let (zero, dispersion) = (
            S::f64s::splat(simd, 0.0),
            shrinkage.dispersion.max(MIN_DISPERSION),
        );
        let (mut squares, mut freedom) = ([zero; N_TERMS], [zero; N_TERMS]);
        for model in models.iter_mut() {
            model.orthogonalize(simd, shrinkage.penalty);
            for i in 0..N_TERMS {
                let inverse_root = model.hessian[triangle(i) + i];
                squares[i] += model.gradient[i] * model.gradient[i] / dispersion;
                freedom[i] += (-inverse_root * inverse_root * shrinkage.penalty + 1.0).max(0.0);
            }
        }
        let mut term_factors = [zero; N_TERMS];
        for i in 0..N_TERMS {
            statistics.chi_squares[i][0] += share * squares[i].reduce_sum();
            statistics.chi_squares[i][1] += share * freedom[i].reduce_sum();
            let ratio = squares[i] / (freedom[i] + 1.0) / shrinkage.recent_chi_square;
            term_factors[i] = ratio * ratio / (ratio * ratio + 1.0);
        }
        let mut gain = zero;
        for model in models {
            let mut step = model.gradient;
            for i in 0..N_TERMS {
                let square = step[i] * step[i];
                let factor = term_factors[i] * square / (square + dispersion);
                gain += square * factor;
                step[i] *= factor * shrinkage.learning_rate;
            }
            cholesky::backward::<S>(&model.hessian, &mut step);
            steps.push(step);
        }
        statistics.gain += share * gain.reduce_sum();
    }

    /// Adds the ridge, and overwrites `hessian` with its Cholesky factor C and `gradient` with the
    /// *effects* C⁻¹ gradient. Under the null hypothesis the effects are uncorrelated, and their
    /// variance is the dispersion.
    #[inline(always)]
    fn orthogonalize(&mut self, simd: S, penalty: f64) {
        let hessian = &mut self.hessian;
        let total_curvature = hessian[0].max(f64::MIN_POSITIVE);
        let mut means = [S::f64s::splat(simd, 1.0); N_TERMS];
        for i in 1..N_TERMS {
            means[i] = hessian[triangle(i)] / total_curvature;
            hessian[triangle(i) + i] += penalty;
        }
        // Penalise the prediction at the cluster's mean, which is the intercept of centred inputs.
        for i in 0..N_TERMS {
            for j in 0..=i {
                hessian[triangle(i) + j] += means[i] * means[j] * penalty;
            }
        }
        cholesky::factor(simd, hessian, N_TERMS);
        cholesky::forward::<S>(hessian, &mut self.gradient);
    }
}
