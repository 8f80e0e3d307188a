//! The fold models of a boosted fit, evaluated together over a block of rows.
//!
//! The folds share every clustering, so one *pass* (sweep over the rows) serves them all. Each SIMD
//! *lane* (vector element) holds one fold, and a *group of lanes* is the folds that fit one vector.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::equations::{Coefficients, Equations};
use super::gradients::{Clusters, Gradients, HeldOutSums, Rows};
use super::round::{N_TERMS, Round, assign};
use super::sample::{Folds, Sample};
use crate::error::Result;
use crate::runtime::{blocks, memory};

/// The number of rows in a *tile*. A tile is small enough that its working arrays stay in the cache
/// while they are read cluster by cluster.
pub const TILE: usize = 768;

/// What a pass sums over its rows. The sums of different rows merge by addition.
pub struct PassSums<S: Simd> {
    /// (groups of lanes, clusters, outputs).
    pub equations: Vec<Equations<S>>,
    pub held_out: HeldOutSums,
}

/// A round, and the coefficients of its Newton step for every fold. They are in the order
/// of [`PassSums::equations`].
pub struct Step<S: Simd> {
    pub round: Round,
    pub coefficients: Vec<Coefficients<S>>,
}

/// A tile of rows, with the running scores of every fold model.
pub struct Tile<S: Simd> {
    pub rows: Range<usize>,
    /// (groups of lanes, rows, outputs).
    pub scores: Vec<S::f64s>,
    /// (groups of lanes, rows): two bit masks, of the folds that train on the row and of the folds
    /// that hold it out.
    pub fold_masks: Vec<[u8; 2]>,
    /// Each row's cluster in the latest round.
    pub labels: Vec<u32>,
}

impl<S: Simd> Tile<S> {
    pub fn cover(simd: S, sample: &Sample, folds: &Folds) -> Result<Vec<Self>> {
        let (n_folds, n_outputs, lanes) = (sample.n_folds(), sample.n_outputs(), S::f64s::LEN);
        let tile = |rows: Range<usize>| {
            let shape = [n_folds.div_ceil(lanes), rows.len(), n_outputs];
            let mut scores = memory::filled(&shape, S::f64s::splat(simd, 0.0))?;
            let mut fold_masks = memory::filled(&shape[..2], [0; 2])?;
            for (offset, row) in rows.clone().enumerate() {
                for fold in 0..n_folds {
                    let (slot, lane) = (fold / lanes * rows.len() + offset, fold % lanes);
                    for (side, bits) in fold_masks[slot].iter_mut().enumerate() {
                        *bits |= u8::from(folds.masks[[row, fold, side]]) << lane;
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
                fold_masks,
            })
        };
        blocks(sample.n_rows(), TILE).map(tile).collect()
    }

    /// Adds each row's scores from the folds that hold it out to `sums`, which is (rows, outputs).
    pub fn add_held_out(&self, n_outputs: usize, sums: &mut [f64]) {
        let slots = self.scores.chunks(n_outputs).zip(&self.fold_masks);
        for (row, (scores, &[_, held_out])) in self.rows.clone().cycle().zip(slots) {
            let mut lanes = held_out;
            while lanes != 0 {
                let lane = lanes.trailing_zeros() as usize;
                lanes &= lanes - 1;
                for (sum, score) in sums[row * n_outputs..].iter_mut().zip(scores) {
                    *sum += score[lane];
                }
            }
        }
    }

    #[simd]
    pub fn assign(simd: S, tile: &mut Self, sample: &Sample, round: &Round) {
        let feature = |feature| sample.feature(feature, &tile.rows);
        assign(
            simd,
            &round.discriminants,
            &round.clustered,
            feature,
            &mut tile.labels,
        );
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
        let steps = step
            .coefficients
            .chunks(step.round.n_clusters() * n_outputs);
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
}

/// The working arrays and running sums of one pass over some tiles.
pub struct Pass<'a, 'rows, S: Simd> {
    sample: &'a Sample<'rows>,
    /// The round whose equations are summed.
    next: &'a Round,
    /// The size of a typical error, which the pinball loss needs.
    error_scale: f64,
    terms: Vec<[f64; N_TERMS]>,
    clusters: Clusters,
    gradients: Gradients<S>,
    pub sums: PassSums<S>,
}

impl<'a, 'rows, S: Simd> Pass<'a, 'rows, S> {
    pub fn new(
        simd: S,
        sample: &'a Sample<'rows>,
        next: &'a Round,
        error_scale: f64,
    ) -> Result<Self> {
        let n_groups = sample.n_folds().div_ceil(S::f64s::LEN);
        let shape = [n_groups, next.n_clusters(), sample.n_outputs()];
        Ok(Self {
            sample,
            next,
            error_scale,
            terms: vec![[1.0; N_TERMS]; TILE],
            clusters: Clusters::new(TILE, next.n_clusters()),
            gradients: Gradients::new(simd, sample.loss, TILE)?,
            sums: PassSums {
                equations: memory::filled(&shape, Equations::empty(simd))?,
                held_out: HeldOutSums::default(),
            },
        })
    }

    /// Adds a step to the scores. The tile's labels must come from the step's round.
    pub fn take_step(&mut self, simd: S, tile: &mut Tile<S>, step: &Step<S>) {
        Tile::read_inputs(simd, self.sample, &step.round, &tile.rows, &mut self.terms);
        Tile::advance(simd, tile, step, &self.terms, self.sample.n_outputs());
    }

    /// Adds the tile's out-of-fold loss, and its equations for the next round, to the sums.
    #[simd]
    pub fn add(simd: S, pass: &mut Self, tile: &mut Tile<S>) {
        let (sample, n_rows, n_outputs) = (pass.sample, tile.rows.len(), pass.sample.n_outputs());
        Tile::assign(simd, tile, sample, pass.next);
        pass.clusters.sort(&tile.labels);
        Tile::read_inputs(simd, sample, pass.next, &tile.rows, &mut pass.terms);
        let groups = pass
            .sums
            .equations
            .chunks_mut(pass.next.n_clusters() * n_outputs);
        for (group, equations) in groups.enumerate() {
            let rows = Rows {
                scores: &tile.scores[group * n_rows * n_outputs..][..n_rows * n_outputs],
                fold_masks: &tile.fold_masks[group * n_rows..][..n_rows],
                targets: &sample.targets[tile.rows.clone()],
                weights: &sample.weights[tile.rows.clone()],
            };
            pass.sums.held_out += pass.gradients.evaluate(simd, &rows, pass.error_scale);
            pass.gradients
                .accumulate(simd, &rows, &pass.terms, &pass.clusters, equations);
        }
    }
}
