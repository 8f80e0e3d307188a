//! The fold models of a boosted fit, one in each SIMD lane, over a block of rows.
//!
//! They share every clustering, so one visit to a row serves them all.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::equations::{Coefficients, Equations};
use super::round::{N_TERMS, Round, assign};
use super::sample::Sample;
use crate::clusterwise::link::{log_loss, sigmoid, softmax};
use crate::error::Result;
use crate::runtime::{Runtime, blocks, memory};

/// Rows visited together. Their scratch stays in cache while it is read cluster by cluster.
const TILE: usize = 768;

/// What a visit to some rows found.
pub struct Findings<S: Simd> {
    /// (groups of lanes, clusters, outputs).
    pub equations: Vec<Equations<S>>,
    /// The weighted sum over held-out rows.
    pub loss: f64,
}

/// A round and its step for every fold, in the order of [`Findings::equations`].
pub struct Step<S: Simd> {
    pub round: Round,
    pub coefficients: Vec<Coefficients<S>>,
}

/// A tile of rows, with the running scores of every fold model.
pub struct Tile<S: Simd> {
    rows: Range<usize>,
    /// (groups of lanes, rows, outputs).
    scores: Vec<S::f64s>,
    /// (groups of lanes, rows): a bit for each lane that learns from the row, or is scored on it.
    roles: Vec<[u8; 2]>,
    /// The clusters of the last round seen.
    labels: Vec<u32>,
}

struct Scratch<S: Simd> {
    terms: Vec<[f64; N_TERMS]>,
    /// (rows, outputs).
    fitted: Vec<S::f64s>,
    /// The rows sorted by cluster, and where each cluster's end.
    order: Vec<u16>,
    ends: Vec<u16>,
}

impl<S: Simd> Tile<S> {
    pub fn cover(simd: S, sample: &Sample) -> Result<Vec<Self>> {
        let (n_folds, n_outputs, lanes) = (sample.n_folds(), sample.n_outputs(), S::f64s::LEN);
        let tile = |rows: Range<usize>| {
            let shape = [n_folds.div_ceil(lanes), rows.len(), n_outputs];
            let mut scores = memory::filled(&shape, S::f64s::splat(simd, 0.0))?;
            let mut roles = memory::filled(&shape[..2], [0; 2])?;
            for (offset, row) in rows.clone().enumerate() {
                for fold in 0..n_folds {
                    let (slot, lane) = (fold / lanes * rows.len() + offset, fold % lanes);
                    for (role, bits) in roles[slot].iter_mut().enumerate() {
                        *bits |= u8::from(sample.roles[[row, fold, role]]) << lane;
                    }
                    for output in 0..n_outputs {
                        scores[slot * n_outputs + output][lane] = sample.start[[fold, output]];
                    }
                }
            }
            Ok(Self {
                labels: vec![0; rows.len()],
                rows,
                scores,
                roles,
            })
        };
        blocks(sample.n_rows(), TILE).map(tile).collect()
    }

    /// Adds each row's scores from the folds that hold it out to `sums`, which is (rows, outputs).
    pub fn add_held_out(&self, n_outputs: usize, sums: &mut [f64]) {
        let slots = self.scores.chunks(n_outputs).zip(&self.roles);
        for (row, (scores, &[_, held_out])) in self.rows.clone().cycle().zip(slots) {
            for lane in (0..S::f64s::LEN).filter(|lane| held_out >> lane & 1 == 1) {
                for (sum, score) in sums[row * n_outputs..].iter_mut().zip(scores) {
                    *sum += score[lane];
                }
            }
        }
    }

    /// Takes the `last` step, scores the result, and gathers the equations of the `next` round.
    #[simd]
    pub fn visit(
        simd: S,
        runtime: &Runtime,
        tiles: &mut [Self],
        sample: &Sample,
        last: Option<&Step<S>>,
        next: &Round,
    ) -> Result<Findings<S>> {
        let (n_groups, n_outputs) = (sample.n_folds().div_ceil(S::f64s::LEN), sample.n_outputs());
        let shape = [n_groups, next.cuts.len(), n_outputs];
        let mut equations = memory::filled(&shape, Equations::empty(simd))?;
        let mut scratch = Scratch::<S> {
            terms: vec![[1.0; N_TERMS]; TILE],
            fitted: memory::filled(&[TILE, n_outputs], S::f64s::splat(simd, 0.0))?,
            order: vec![0; TILE],
            ends: vec![0; next.cuts.len()],
        };
        let mut loss = 0.0;
        for tile in tiles {
            runtime.check_interrupt()?;
            if let Some(step) = last {
                Self::read_inputs(simd, sample, &step.round, &tile.rows, &mut scratch.terms);
                Self::advance(simd, tile, step, &scratch.terms, n_outputs);
            }
            let feature = |feature| sample.feature(feature, &tile.rows);
            assign(simd, &next.cuts, &next.clustered, feature, &mut tile.labels);
            scratch.sort(&tile.labels);
            Self::read_inputs(simd, sample, next, &tile.rows, &mut scratch.terms);
            for (group, equations) in equations.chunks_mut(shape[1] * n_outputs).enumerate() {
                loss += Self::score(simd, tile, sample, group, &mut scratch.fitted);
                Self::accumulate(simd, tile, sample, group, &scratch, equations);
            }
        }
        Ok(Findings { equations, loss })
    }

    #[simd]
    fn read_inputs(
        _simd: S,
        sample: &Sample,
        round: &Round,
        rows: &Range<usize>,
        terms: &mut [[f64; N_TERMS]],
    ) {
        let terms = &mut terms[..rows.len()];
        let mut inputs = [&[][..]; N_TERMS - 1];
        for (input, &feature) in inputs.iter_mut().zip(&round.inputs) {
            *input = &sample.feature(feature, rows)[..terms.len()];
        }
        for (row, terms) in terms.iter_mut().enumerate() {
            terms[0] = 1.0;
            for i in 1..N_TERMS {
                terms[i] = inputs[i - 1][row].into();
            }
        }
    }

    #[simd]
    fn advance(
        _simd: S,
        tile: &mut Self,
        step: &Step<S>,
        terms: &[[f64; N_TERMS]],
        n_outputs: usize,
    ) {
        let groups = tile.scores.chunks_mut(tile.rows.len() * n_outputs);
        let steps = step.coefficients.chunks(step.round.cuts.len() * n_outputs);
        for (scores, models) in groups.zip(steps) {
            for output in 0..n_outputs {
                for (row, (terms, &label)) in terms.iter().zip(&tile.labels).enumerate() {
                    let model = &models[label as usize * n_outputs + output];
                    let mut change = model[0];
                    for i in 1..N_TERMS {
                        change = model[i].mul_add(terms[i], change);
                    }
                    scores[row * n_outputs + output] += change;
                }
            }
        }
    }

    /// Fills `fitted` with values or probabilities, and returns the held-out loss.
    #[simd]
    fn score(simd: S, tile: &Self, sample: &Sample, group: usize, fitted: &mut [S::f64s]) -> f64 {
        let (n_rows, n_outputs) = (tile.rows.len(), sample.n_outputs());
        let scores = &tile.scores[group * n_rows * n_outputs..][..n_rows * n_outputs];
        match sample.n_classes {
            0 => fitted[..n_rows].copy_from_slice(scores),
            2 => {
                for (fitted, &score) in fitted.iter_mut().zip(scores) {
                    *fitted = sigmoid(simd, score);
                }
            }
            _ => {
                for (fitted, scores) in fitted.chunks_mut(n_outputs).zip(scores.chunks(n_outputs)) {
                    softmax(simd, scores, fitted);
                }
            }
        }
        let mut total = S::f64s::splat(simd, 0.0);
        for (offset, row) in tile.rows.clone().enumerate() {
            let target = sample.targets[row];
            let loss = match sample.n_classes {
                0 => (fitted[offset] - target) * (fitted[offset] - target),
                2 => log_loss(simd, fitted[offset], S::f64s::splat(simd, target)),
                _ => {
                    let probability = fitted[offset * n_outputs + target as usize];
                    log_loss(simd, probability, S::f64s::splat(simd, 1.0))
                }
            };
            let held_out = tile.roles[group * n_rows + offset][1];
            total = loss.mul_add(in_lanes(simd, held_out, sample.weights[row]), total);
        }
        total.reduce_sum()
    }

    /// Cluster by cluster, so that the sums stay in registers.
    #[simd]
    fn accumulate(
        simd: S,
        tile: &Self,
        sample: &Sample,
        group: usize,
        scratch: &Scratch<S>,
        equations: &mut [Equations<S>],
    ) {
        let (n_rows, n_outputs) = (tile.rows.len(), sample.n_outputs());
        let roles = &tile.roles[group * n_rows..][..n_rows];
        let targets = &sample.targets[tile.rows.start..][..n_rows];
        let weights = &sample.weights[tile.rows.start..][..n_rows];
        let mut start = 0;
        for (&end, equations) in scratch.ends.iter().zip(equations.chunks_mut(n_outputs)) {
            let members = &scratch.order[start..end.into()];
            start = end.into();
            for (output, equations) in equations.iter_mut().enumerate() {
                let class = if n_outputs == 1 { 1.0 } else { output as f64 };
                let mut sums = *equations;
                for &row in members {
                    let row = usize::from(row);
                    let weight = in_lanes(simd, roles[row][0], weights[row]);
                    let fitted = scratch.fitted[row * n_outputs + output];
                    let (target, curvature) = match sample.n_classes {
                        0 => (targets[row], weight),
                        _ => (
                            f64::from(u8::from(targets[row] == class)),
                            weight * (-fitted).mul_add(fitted, fitted),
                        ),
                    };
                    sums.add_row(&scratch.terms[row], (-fitted + target) * weight, curvature);
                }
                *equations = sums;
            }
        }
    }
}

/// `value` in the lanes whose bit is set, and zero in the others.
#[inline(always)]
fn in_lanes<S: Simd>(simd: S, bits: u8, value: f64) -> S::f64s {
    S::mask64s::from_bitmask(simd, bits.into())
        .select(S::f64s::splat(simd, value), S::f64s::splat(simd, 0.0))
}

impl<S: Simd> Scratch<S> {
    /// A counting sort.
    fn sort(&mut self, labels: &[u32]) {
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
