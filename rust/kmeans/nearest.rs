//! Each row's divergence from the nearest seed, and what a candidate would take off it.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};
use fearless_simd_macros::simd;

use super::points::{Points, Scorer, weight_of};
use super::quantized::{Panel, QuantizedRows, reaching};
use super::scores::Scores;
use crate::numeric::simd::load;

/// Rows are drawn by block, then within it, so a draw looks at this many rows only.
pub const BLOCK: usize = 384;
/// The most candidates drawn at once: a row has one bit for each.
pub const POOL: usize = u64::BITS as usize;

/// A few rows' progress.
#[derive(Default)]
pub struct Block {
    pub rows: Range<usize>,
    /// Less a centre's score, this is the divergence from that centre.
    base: Vec<f64>,
    /// The divergence from the nearest centre so far.
    pub nearest: Vec<f64>,
    /// For each row, a bit for each candidate that may be nearer than that. Empty if any may be.
    may_win: Vec<u64>,
    /// The rows and trials that `scores` belong to, or None for every row under each trial in turn.
    pairs: Option<(Vec<usize>, Vec<u32>)>,
    scores: Vec<f64>,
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

    /// Forgets the last pool of candidates, and returns the weighted sum of the divergences.
    pub fn start_pool(&mut self, level: Level, weights: Option<&[f64]>) -> f64 {
        self.may_win.clear();
        dispatch!(level, simd => dot(simd, &self.nearest, self.weights(weights)))
    }

    /// Marks the rows that each candidate of a pool may win.
    pub fn mark(&mut self, level: Level, rows: &QuantizedRows, pool: &[Panel]) {
        dispatch!(level, simd => mark(simd, self, rows, pool));
    }

    /// After `score`, adds what each trial would take off the weighted sum of the divergences.
    pub fn add_gains(&self, level: Level, weights: Option<&[f64]>, gains: &mut [f64]) {
        dispatch!(level, simd => add_gains(simd, self, weights, gains));
    }

    /// After `score`, takes the winning trial into `nearest`.
    pub fn record(&mut self, level: Level, winner: usize) {
        dispatch!(level, simd => record(simd, self, winner));
    }

    pub fn weights<'w>(&self, weights: Option<&'w [f64]>) -> &'w [f64] {
        weights.map_or(&[1.0; BLOCK][..self.rows.len()], |weights| {
            &weights[self.rows.clone()]
        })
    }

    /// The pairs of a row and a trial that may win it, unless scoring all pairs is quicker.
    fn few_pairs(&self, slots: &[usize]) -> Option<(Vec<usize>, Vec<u32>)> {
        if self.may_win.is_empty() {
            return None;
        }
        let (mut on_trial, mut trial_in) = (0_u64, [0; POOL]);
        for (trial, &slot) in (0..).zip(slots) {
            on_trial |= 1 << slot;
            trial_in[slot] = trial;
        }
        // No branch here: which rows are marked cannot be predicted.
        let (mut marked, mut count) = ([0; BLOCK], 0);
        for (index, bits) in self.may_win.iter().enumerate() {
            marked[count] = index;
            count += usize::from(bits & on_trial != 0);
        }
        let (mut rows, mut found) = (Vec::with_capacity(2 * count), Vec::with_capacity(2 * count));
        for &index in &marked[..count] {
            let mut bits = self.may_win[index] & on_trial;
            while bits != 0 {
                rows.push(self.rows.start + index);
                found.push(trial_in[bits.trailing_zeros() as usize]);
                bits &= bits - 1;
            }
        }
        (rows.len() < self.may_win.len()).then_some((rows, found))
    }

    /// Scores the trials, which have these `slots` in their pool.
    pub fn score(
        &mut self,
        level: Level,
        points: &dyn Points,
        (scores, scorer): (&Scores, &dyn Scorer),
        slots: &[usize],
    ) {
        self.pairs = self.few_pairs(slots);
        if let Some((rows, trials)) = &self.pairs {
            self.scores = points.pair_scores(level, scores, rows, trials);
        } else {
            let rows: Vec<_> = self.rows.clone().collect();
            self.scores.resize(rows.len() * slots.len(), 0.0);
            scorer.all(level, &rows, &mut self.scores);
        }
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

#[simd]
fn add_gains<S: Simd>(simd: S, block: &Block, weights: Option<&[f64]>, gains: &mut [f64]) {
    if let Some((rows, trials)) = &block.pairs {
        for ((&row, &trial), score) in rows.iter().zip(trials).zip(&block.scores) {
            let i = row - block.rows.start;
            let gain = block.nearest[i] - (block.base[i] - score).max(0.0);
            gains[trial as usize] += weight_of(weights, row) * gain.max(0.0);
        }
        return;
    }
    let weights = block.weights(weights);
    let (base, nearest) = (
        &block.base[..weights.len()],
        &block.nearest[..weights.len()],
    );
    for (scores, sum) in block.scores.chunks_exact(weights.len()).zip(gains) {
        let mut total = S::f64s::splat(simd, 0.0);
        for start in (0..weights.len()).step_by(S::f64s::LEN) {
            let divergence = load::<S, S::f64s>(simd, &base[start..])
                - load::<S, S::f64s>(simd, &scores[start..]);
            let gain = load::<S, S::f64s>(simd, &nearest[start..]) - divergence.max(0.0);
            total += gain.max(0.0) * load::<S, S::f64s>(simd, &weights[start..]);
        }
        *sum += total.reduce_sum();
    }
}

#[simd]
fn record<S: Simd>(_: S, block: &mut Block, winner: usize) {
    let lower = |nearest: &mut f64, base: f64, score: f64| {
        *nearest = nearest.min((base - score).max(0.0));
    };
    if let Some((rows, trials)) = &block.pairs {
        for ((&row, &trial), &score) in rows.iter().zip(trials).zip(&block.scores) {
            if trial as usize == winner {
                let i = row - block.rows.start;
                lower(&mut block.nearest[i], block.base[i], score);
            }
        }
    } else {
        let scores = &block.scores[winner * block.rows.len()..];
        for ((nearest, &base), &score) in block.nearest.iter_mut().zip(&block.base).zip(scores) {
            lower(nearest, base, score);
        }
    }
}
