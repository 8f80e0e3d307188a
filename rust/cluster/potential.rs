//! The k-means++ *potential*, the weighted sum of each row's divergence from its nearest centre,
//! and how much a candidate centre would lower it.
//!
//! A *pool* is a set of candidates drawn at once, and the *trials* are the ones that compete to be
//! the next centre. A candidate *wins* a row if it is nearer than the row's nearest centre so far.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};
use fearless_simd_macros::simd;

use super::points::{Points, Scorer, weight_of};
use super::quantized::{Panel, QuantizedRows, reaching};
use super::scores::Scores;
use crate::numeric::simd::load;

/// Rows in a block. A draw picks a block and then a row in it, so it scans only this many rows.
pub const BLOCK: usize = 384;
/// The most candidates in a pool: each row has a 64-bit mask with one bit for each.
pub const POOL: usize = u64::BITS as usize;

/// One step's candidates.
pub struct Trials<'a> {
    pub points: &'a dyn Points,
    pub weights: Option<&'a [f64]>,
    /// The candidates' positions in their pool.
    pub slots: Vec<usize>,
    /// The candidates' scores, then the newest centre's.
    pub scores: &'a Scores,
    pub scorer: &'a dyn Scorer,
    /// Scores the newest centre alone.
    pub newest: &'a dyn Scorer,
}

/// The divergences of up to [`BLOCK`] consecutive rows.
#[derive(Default)]
pub struct Block {
    pub rows: Range<usize>,
    /// For each row, `base` minus a centre's score is the divergence from that centre.
    base: Vec<f64>,
    /// Each row's divergence from its nearest centre. The newest centre may not be counted until
    /// `settle` is called.
    pub nearest: Vec<f64>,
    /// For each row, a bit mask of the candidates that could win it. It is empty if no candidate
    /// has been ruled out.
    may_win: Vec<u64>,
    last_step: Step,
}

/// How the candidates of the latest seeding step would change a block's divergences.
#[derive(Default)]
enum Step {
    /// No change is pending: `nearest` is up to date.
    #[default]
    Settled,
    /// Parallel lists of a row, a trial that could win it, and the divergence between them.
    Pairs {
        rows: Vec<usize>,
        tried: Vec<u32>,
        found: Vec<f64>,
    },
    /// The block's potential under each trial. Scoring the winner again in the next pass is quicker
    /// than storing every score.
    Potentials(Vec<f64>),
    /// The winner is chosen, with this potential, but is not yet in `nearest`.
    Pending(f64),
}

impl Block {
    pub fn new(rows: Range<usize>, base: Vec<f64>) -> Self {
        Self {
            base,
            nearest: vec![f64::INFINITY; rows.len()],
            rows,
            ..Default::default()
        }
    }

    /// Clears the `may_win` masks of the previous pool, and returns the block's potential.
    pub fn start_pool(&mut self, level: Level, weights: Option<&[f64]>) -> f64 {
        self.may_win.clear();
        match self.last_step {
            Step::Pending(potential) => potential,
            _ => dispatch!(level, simd => dot(simd, &self.nearest, self.weights(weights))),
        }
    }

    /// Records in `may_win` the rows that each candidate of a pool could win. Call `settle` first.
    pub fn mark(&mut self, level: Level, rows: &QuantizedRows, pool: &[Panel]) {
        dispatch!(level, simd => mark(simd, self, rows, pool));
    }

    /// Brings `nearest` up to date. `newest` scores the newest centre alone.
    pub fn settle(&mut self, level: Level, newest: &dyn Scorer) {
        if let Step::Pending(_) = self.last_step {
            let (rows, mut scores): (Vec<_>, _) = (self.rows.clone().collect(), [0.0; BLOCK]);
            newest.all(level, &rows, &mut scores[..rows.len()]);
            dispatch!(level, simd => absorb(simd, self, &scores));
        }
    }

    /// Adds to each trial's cost the block's potential with that trial as a centre, up to a
    /// constant that is the same for all trials.
    pub fn try_out(
        &mut self,
        level: Level,
        trials: &Trials,
        scratch: &mut Vec<f64>,
        costs: &mut [f64],
    ) {
        if let Some((rows, tried)) = self.few_pairs(&trials.slots) {
            self.settle(level, trials.newest);
            let mut found = trials
                .points
                .pair_scores(level, trials.scores, &rows, &tried);
            for ((&row, &trial), found) in rows.iter().zip(&tried).zip(&mut found) {
                let i = row - self.rows.start;
                *found = (self.base[i] - *found).max(0.0);
                costs[trial as usize] -=
                    weight_of(trials.weights, row) * (self.nearest[i] - *found).max(0.0);
            }
            self.last_step = Step::Pairs { rows, tried, found };
            return;
        }
        let rows: Vec<_> = self.rows.clone().collect();
        scratch.resize(rows.len() * trials.scores.n_centers(), 0.0);
        trials.scorer.all(level, &rows, scratch);
        let (tried, newest) = scratch.split_at(rows.len() * costs.len());
        if let Step::Pending(_) = self.last_step {
            dispatch!(level, simd => absorb(simd, self, newest));
        }
        let weights = self.weights(trials.weights);
        let potential =
            |scores| dispatch!(level, simd => potential_with(simd, self, scores, weights));
        let potentials: Vec<_> = tried.chunks(rows.len()).map(potential).collect();
        costs
            .iter_mut()
            .zip(&potentials)
            .for_each(|(cost, potential)| *cost += potential);
        self.last_step = Step::Potentials(potentials);
    }

    /// Records that the trial numbered `winner` is the next centre. Call `try_out` first.
    pub fn record(&mut self, winner: usize) {
        match std::mem::take(&mut self.last_step) {
            Step::Potentials(potentials) => self.last_step = Step::Pending(potentials[winner]),
            Step::Pairs { rows, tried, found } => {
                for ((row, trial), found) in rows.into_iter().zip(tried).zip(found) {
                    if trial as usize == winner {
                        let nearest = &mut self.nearest[row - self.rows.start];
                        *nearest = nearest.min(found);
                    }
                }
            }
            Step::Settled | Step::Pending(_) => {}
        }
    }

    pub fn weights<'w>(&self, weights: Option<&'w [f64]>) -> &'w [f64] {
        weights.map_or(&[1.0; BLOCK][..self.rows.len()], |weights| {
            &weights[self.rows.clone()]
        })
    }

    /// Lists the (row, trial) pairs in which the trial could win the row. Returns None if scoring
    /// all pairs would be quicker.
    fn few_pairs(&self, slots: &[usize]) -> Option<(Vec<usize>, Vec<u32>)> {
        if self.may_win.is_empty() {
            return None;
        }
        let (mut on_trial, mut trial_in) = (0_u64, [0; POOL]);
        for (trial, &slot) in (0..).zip(slots) {
            on_trial |= 1 << slot;
            trial_in[slot] = trial;
        }
        // The loop is branchless, because which rows are marked is unpredictable.
        let (mut marked, mut count) = ([0; BLOCK], 0);
        for (index, bits) in self.may_win.iter().enumerate() {
            marked[count] = index;
            count += usize::from(bits & on_trial != 0);
        }
        let (mut rows, mut tried) = (Vec::with_capacity(2 * count), Vec::with_capacity(2 * count));
        for &index in &marked[..count] {
            let mut bits = self.may_win[index] & on_trial;
            while bits != 0 {
                rows.push(self.rows.start + index);
                tried.push(trial_in[bits.trailing_zeros() as usize]);
                bits &= bits - 1;
            }
        }
        (rows.len() < self.may_win.len()).then_some((rows, tried))
    }
}

#[simd]
fn dot<S: Simd>(simd: S, a: &[f64], b: &[f64]) -> f64 {
    let mut total = S::f64s::splat(simd, 0.0);
    for (a, b) in a.chunks(S::f64s::LEN).zip(b.chunks(S::f64s::LEN)) {
        total += load::<S, S::f64s>(simd, a) * load::<S, S::f64s>(simd, b);
    }
    total.reduce_sum()
}

#[simd]
fn mark<S: Simd>(simd: S, block: &mut Block, quantized: &QuantizedRows, panels: &[Panel]) {
    let rows: Vec<_> = block.rows.clone().collect();
    let scores = block.base.iter().zip(&block.nearest);
    let to_beat: Vec<_> = scores
        .map(|(base, nearest)| (base - nearest) as f32)
        .collect();
    block.may_win.resize(rows.len(), 0);
    let (may_win, first_row) = (&mut block.may_win[..to_beat.len()], block.rows.start);
    for (index, panel) in panels.iter().enumerate() {
        quantized.upper_bounds(
            simd,
            panel,
            &rows,
            #[inline(always)]
            |row, uppers| {
                let bits = reaching::<S>(uppers, to_beat[row - first_row]);
                may_win[row - first_row] |= bits << (index * 2 * S::f32s::LEN);
            },
        );
    }
}

/// The block's potential if a centre with these `scores` were added.
#[simd]
fn potential_with<S: Simd>(simd: S, block: &Block, scores: &[f64], weights: &[f64]) -> f64 {
    let n_rows = weights.len();
    let (base, nearest, scores) = (
        &block.base[..n_rows],
        &block.nearest[..n_rows],
        &scores[..n_rows],
    );
    let mut total = S::f64s::splat(simd, 0.0);
    for start in (0..n_rows).step_by(S::f64s::LEN) {
        let divergence =
            load::<S, S::f64s>(simd, &base[start..]) - load::<S, S::f64s>(simd, &scores[start..]);
        let nearest = divergence
            .max(0.0)
            .min(load::<S, S::f64s>(simd, &nearest[start..]));
        total += nearest * load::<S, S::f64s>(simd, &weights[start..]);
    }
    total.reduce_sum()
}

/// Updates `nearest` with the newest centre, which has these `scores`.
#[simd]
fn absorb<S: Simd>(_: S, block: &mut Block, scores: &[f64]) {
    for ((nearest, base), score) in block.nearest.iter_mut().zip(&block.base).zip(scores) {
        *nearest = nearest.min((base - score).max(0.0));
    }
    block.last_step = Step::Settled;
}
