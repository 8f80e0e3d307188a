//! Computes the out-of-fold loss and each cluster's normal equations from the scores of a *tile*, a
//! batch of rows. Each SIMD *lane* (vector element) holds one fold.

use std::ops::AddAssign;

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::equations::Equations;
use super::round::N_TERMS;
use crate::error::Result;
use crate::objective::boosting::{self as loss, Loss};
use crate::objective::link::{log_loss, sigmoid, softmax};
use crate::runtime::memory;

/// The positions of the training mask and the test mask in [`Rows::fold_masks`].
const TRAIN: usize = 0;
const TEST: usize = 1;
/// The error scale is the mean absolute error, with errors capped at this multiple of the scale.
const ERROR_CAP: f64 = 10.0;
const MIN_ERROR_SCALE: f64 = 1e-3;

/// A tile of rows, with the scores and masks of the folds that share one SIMD vector.
pub struct Rows<'a, S: Simd> {
    /// (rows, outputs).
    pub scores: &'a [S::f64s],
    pub fold_masks: &'a [[u8; 2]],
    pub targets: &'a [f64],
    pub weights: &'a [f64],
}

impl<S: Simd> Rows<'_, S> {
    /// The row's weight in each fold whose `side` (`TRAIN` or `TEST`) contains it, and otherwise 0.
    #[inline(always)]
    fn weight(&self, simd: S, row: usize, side: usize) -> S::f64s {
        let weight = S::f64s::splat(simd, self.weights[row]);
        S::mask64s::from_bitmask(simd, self.fold_masks[row][side].into())
            .select(weight, S::f64s::splat(simd, 0.0))
    }
}

/// Weighted sums over the folds' test sets. Squared error and log loss need only `loss`.
#[derive(Clone, Copy, Default)]
pub struct HeldOutSums {
    loss: f64,
    curvature: f64,
    /// The sum of the squares of the weighted residuals.
    squares: f64,
    capped_error: f64,
}

/// The out-of-fold statistics that set the next step's shrinkage.
pub struct HeldOutMeans {
    pub loss: f64,
    /// The mean curvature of a row, which is the unit of the ridge penalty. It is fixed at 1 under
    /// squared error and log loss.
    pub curvature: f64,
    pub dispersion: f64,
    pub error_scale: f64,
}

impl AddAssign for HeldOutSums {
    fn add_assign(&mut self, other: Self) {
        self.loss += other.loss;
        self.curvature += other.curvature;
        self.squares += other.squares;
        self.capped_error += other.capped_error;
    }
}

impl HeldOutSums {
    pub const N_ENTRIES: usize = 4;

    pub fn entries(&mut self) -> [&mut f64; Self::N_ENTRIES] {
        [
            &mut self.loss,
            &mut self.curvature,
            &mut self.squares,
            &mut self.capped_error,
        ]
    }

    pub fn means(&self, loss: Loss, total_weight: f64) -> HeldOutMeans {
        let (curvature, dispersion) = match loss {
            Loss::Squared => (1.0, self.loss / total_weight),
            Loss::Log { .. } => (1.0, 1.0),
            _ => (self.curvature / total_weight, self.squares / self.curvature),
        };
        HeldOutMeans {
            loss: self.loss / total_weight,
            curvature,
            dispersion,
            error_scale: f64::max(self.capped_error / total_weight, MIN_ERROR_SCALE),
        }
    }
}

/// The rows of a tile, sorted by cluster.
pub struct Clusters {
    order: Vec<u16>,
    /// Where each cluster ends in `order`.
    ends: Vec<u16>,
}

impl Clusters {
    pub fn new(n_rows: usize, n_clusters: usize) -> Self {
        Self {
            order: vec![0; n_rows],
            ends: vec![0; n_clusters],
        }
    }

    /// A counting sort.
    pub fn sort(&mut self, labels: &[u32]) {
        self.ends.fill(0);
        for &label in labels {
            self.ends[label as usize] += 1;
        }
        let mut start = 0;
        for end in &mut self.ends {
            start += std::mem::replace(end, start);
        }
        for (row, &label) in (0..).zip(labels) {
            let end = &mut self.ends[label as usize];
            self.order[usize::from(*end)] = row;
            *end += 1;
        }
    }
}

/// The per-row values that `evaluate` computes and `accumulate` reads.
pub struct Gradients<S: Simd> {
    loss: Loss,
    /// For each row: nothing under squared error, the probabilities under log loss, and otherwise
    /// the residual and the curvature.
    values: Vec<S::f64s>,
}

impl<S: Simd> Gradients<S> {
    pub fn new(simd: S, loss: Loss, n_rows: usize) -> Result<Self> {
        let width = match loss {
            Loss::Squared => 0,
            Loss::Log { .. } => loss.n_outputs(),
            _ => 2,
        };
        let values = memory::filled(&[n_rows, width], S::f64s::splat(simd, 0.0))?;
        Ok(Self { loss, values })
    }

    #[inline(always)]
    pub fn evaluate(&mut self, simd: S, rows: &Rows<S>, error_scale: f64) -> HeldOutSums {
        let loss = match self.loss {
            Loss::Squared => squared_errors(simd, rows),
            Loss::Log { .. } => log_losses(simd, rows, self.loss.n_outputs(), &mut self.values),
            _ => return expansions(simd, rows, self.loss, error_scale, &mut self.values),
        };
        HeldOutSums {
            loss,
            ..HeldOutSums::default()
        }
    }

    /// Adds the training rows to `equations`, which are (clusters, outputs).
    #[inline(always)]
    pub fn accumulate(
        &self,
        simd: S,
        rows: &Rows<S>,
        terms: &[[f64; N_TERMS]],
        clusters: &Clusters,
        equations: &mut [Equations<S>],
    ) {
        match self.loss {
            Loss::Squared => add_rows::<S, SQUARED>(simd, self, rows, terms, clusters, equations),
            Loss::Log { .. } => add_rows::<S, LOG>(simd, self, rows, terms, clusters, equations),
            _ => add_rows::<S, OTHER>(simd, self, rows, terms, clusters, equations),
        }
    }
}

#[simd]
fn squared_errors<S: Simd>(simd: S, rows: &Rows<S>) -> f64 {
    let mut total = S::f64s::splat(simd, 0.0);
    for (row, (&score, &target)) in rows.scores.iter().zip(rows.targets).enumerate() {
        let error = score - target;
        total = (error * error).mul_add(rows.weight(simd, row, TEST), total);
    }
    total.reduce_sum()
}

#[simd]
fn log_losses<S: Simd>(
    simd: S,
    rows: &Rows<S>,
    n_outputs: usize,
    probabilities: &mut [S::f64s],
) -> f64 {
    if n_outputs == 1 {
        for (probability, &score) in probabilities.iter_mut().zip(rows.scores) {
            *probability = sigmoid(simd, score);
        }
    } else {
        let scores = rows.scores.chunks(n_outputs);
        for (probabilities, scores) in probabilities.chunks_mut(n_outputs).zip(scores) {
            softmax(simd, scores, probabilities);
        }
    }
    let mut total = S::f64s::splat(simd, 0.0);
    for (row, &target) in rows.targets.iter().enumerate() {
        let loss = if n_outputs == 1 {
            log_loss(simd, probabilities[row], S::f64s::splat(simd, target))
        } else {
            let probability = probabilities[row * n_outputs + target as usize];
            log_loss(simd, probability, S::f64s::splat(simd, 1.0))
        };
        total = loss.mul_add(rows.weight(simd, row, TEST), total);
    }
    total.reduce_sum()
}

#[simd]
fn expansions<S: Simd>(
    simd: S,
    rows: &Rows<S>,
    loss: Loss,
    error_scale: f64,
    values: &mut [S::f64s],
) -> HeldOutSums {
    let mut totals = [S::f64s::splat(simd, 0.0); 4];
    for (row, (&score, &target)) in rows.scores.iter().zip(rows.targets).enumerate() {
        let error = -score + target;
        let at_row: loss::Expansion<S> = match loss {
            Loss::Pinball { quantile } => loss::pinball(error, quantile, error_scale),
            Loss::Huber { threshold } => loss::huber(error, threshold),
            Loss::Tweedie { power } => loss::tweedie(simd, score, target, power),
            Loss::Squared | Loss::Log { .. } => unreachable!("these have passes of their own"),
        };
        (values[2 * row], values[2 * row + 1]) = (at_row.residual, at_row.curvature);
        let weight = rows.weight(simd, row, TEST);
        totals[0] += weight * at_row.loss;
        totals[1] += weight * at_row.curvature;
        totals[2] += (weight * at_row.residual) * (weight * at_row.residual);
        totals[3] += weight * error.abs().min(ERROR_CAP * error_scale);
    }
    HeldOutSums {
        loss: totals[0].reduce_sum(),
        curvature: totals[1].reduce_sum(),
        squares: totals[2].reduce_sum(),
        capped_error: totals[3].reduce_sum(),
    }
}

/// The kinds of loss for which `add_rows` is compiled, so that its inner loop has no branch.
const SQUARED: u8 = 0;
const LOG: u8 = 1;
const OTHER: u8 = 2;

/// Adds the training rows to `equations` one cluster at a time, so that the sums stay in registers.
#[simd]
fn add_rows<S: Simd, const KIND: u8>(
    simd: S,
    gradients: &Gradients<S>,
    rows: &Rows<S>,
    terms: &[[f64; N_TERMS]],
    clusters: &Clusters,
    equations: &mut [Equations<S>],
) {
    let (values, n_outputs) = (&gradients.values[..], gradients.loss.n_outputs());
    let mut start = 0;
    for (&end, equations) in clusters.ends.iter().zip(equations.chunks_mut(n_outputs)) {
        let members = &clusters.order[start..end.into()];
        start = end.into();
        for (output, equations) in equations.iter_mut().enumerate() {
            let class = if n_outputs == 1 { 1.0 } else { output as f64 };
            let mut sums = *equations;
            for &row in members {
                let row = usize::from(row);
                let weight = rows.weight(simd, row, TRAIN);
                let (residual, curvature) = match KIND {
                    SQUARED => (-rows.scores[row] + rows.targets[row], weight),
                    LOG => {
                        let p = values[row * n_outputs + output];
                        let indicator = f64::from(u8::from(rows.targets[row] == class));
                        (-p + indicator, weight * (-p).mul_add(p, p))
                    }
                    _ => (values[2 * row], weight * values[2 * row + 1]),
                };
                sums.add_row(&terms[row], residual * weight, curvature);
            }
            *equations = sums;
        }
    }
}
