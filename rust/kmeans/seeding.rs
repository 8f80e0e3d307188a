//! Greedy k-means++ (Arthur and Vassilvitskii, 2007) under a divergence.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};
use fearless_simd_macros::simd;
use ndarray::{Array1, Array2, Axis};

use super::distances::Ruler;
use super::divergence::Divergence;
use super::points::{Points, Scorer, weight_of};
use super::scores::{Scores, anchor, overflow};
use crate::error::{Result, require};
use crate::numeric::simd::{load, store};
use crate::runtime::{Random, Runtime, blocks, memory};

/// Rows are drawn by block, then within it, so a draw looks at this many rows only.
const BLOCK: usize = 384;
const BLOCKS_PER_TASK: usize = 8;

/// A few rows' progress. Less a centre's score, `base` is the divergence from that centre.
struct Block {
    rows: Range<usize>,
    base: Vec<f64>,
    /// The divergence from the nearest centre so far, which may leave out the newest.
    nearest: Vec<f64>,
}

/// `n_clusters` rows as centres. Each is the best of `n_trials` drawn in proportion to weight times
/// divergence from the centres before it. `middle` is a point amid the data, such as its mean.
#[expect(
    clippy::too_many_arguments,
    reason = "each is a separate choice of the caller's"
)]
pub fn plus_plus(
    runtime: &Runtime,
    points: &dyn Points,
    weights: Option<&[f64]>,
    divergence: Divergence,
    (origin, middle): (&[f64], &[f64]),
    n_clusters: usize,
    n_trials: usize,
    random: &mut Random,
) -> Result<Array2<f64>> {
    let (n_rows, width) = (points.n_rows(), points.n_columns());
    require(
        origin.len() == width && middle.len() == width,
        "the origin differs in width",
    )?;
    require(
        (1..=n_rows).contains(&n_clusters),
        "seeding needs a row for each centre",
    )?;
    require(
        (1..=64).contains(&n_trials),
        "seeding takes from 1 to 64 trials",
    )?;
    let anchor = anchor(divergence, Array1::from(middle.to_vec()), origin)?;
    let anchor_row = anchor.view().insert_axis(Axis(0));
    points.check_fits(anchor_row, weights)?;
    let scores_of = |centers| Scores::anchored(runtime.level, divergence, centers, origin, &anchor);
    let lift = scores_of(anchor_row)?.offsets[0];
    let mut base = Vec::new();
    Ruler::new(runtime, points, divergence, anchor_row)?.reduce(
        runtime,
        &memory::filled(&[n_rows], 0)?,
        |_, found| found.to_vec(),
        |found| base.extend(found.iter().map(|found| found + lift)),
    )?;
    let new_block = |rows: Range<usize>| Block {
        base: base[rows.clone()].to_vec(),
        nearest: vec![f64::INFINITY; rows.len()],
        rows,
    };
    let mut blocks: Vec<_> = blocks(n_rows, BLOCK).map(new_block).collect();
    drop(base);

    let by_weight = |random: &mut Random| match weights {
        Some(weights) => random.weighted(weights.iter().copied()),
        None => random.below(n_rows),
    };
    let scorer_of = |rows: &[usize]| {
        let centers = points.take(rows)?;
        points.scorer(&Scores::anchored(
            runtime.level,
            divergence,
            centers.view(),
            origin,
            &anchor,
        )?)
    };
    let mut chosen = vec![by_weight(random)];
    // The first is the newest centre, whose effect a pass records; the rest are on trial.
    let mut candidates = chosen.clone();
    loop {
        let scorer = scorer_of(&candidates)?;
        let potentials = potentials(
            runtime,
            points,
            weights,
            &*scorer,
            candidates.len(),
            &mut blocks,
        )?;
        let totals = potentials.sum_axis(Axis(0));
        let on_trial = usize::from(candidates.len() > 1)..candidates.len();
        let winner = on_trial
            .min_by(|&a, &b| totals[a].total_cmp(&totals[b]))
            .unwrap_or(0);
        if !totals[winner].is_finite() {
            return Err(overflow());
        }
        let newest = candidates[winner];
        if winner > 0 {
            chosen.push(newest);
        }
        if chosen.len() == n_clusters {
            return points.take(&chosen);
        }
        let scorer = scorer_of(&[newest])?;
        candidates = vec![newest];
        for _ in 0..n_trials {
            candidates.push(if totals[winner] > 0.0 {
                let block = random.weighted(potentials.column(winner).iter().copied());
                blocks[block].draw(runtime.level, &*scorer, weights, random)
            } else {
                by_weight(random)
            });
        }
    }
}

/// For each block and candidate, the weighted divergence that would remain if it were chosen.
fn potentials(
    runtime: &Runtime,
    points: &dyn Points,
    weights: Option<&[f64]>,
    scorer: &dyn Scorer,
    n_candidates: usize,
    blocks: &mut [Block],
) -> Result<Array2<f64>> {
    let mut table = memory::zeros(blocks.len(), n_candidates)?;
    let tasks = blocks
        .chunks_mut(BLOCKS_PER_TASK)
        .zip(table.axis_chunks_iter_mut(Axis(0), BLOCKS_PER_TASK));
    let cost = points.n_rows() * (points.width() + 4) * (n_candidates + 8);
    runtime.for_each(tasks, cost, |runtime, (blocks, mut table)| {
        let mut scratch = vec![0.0; BLOCK * n_candidates];
        for (block, mut out) in blocks.iter_mut().zip(table.rows_mut()) {
            let out = out.as_slice_mut().expect("rows in C order");
            block.try_out(runtime.level, scorer, weights, &mut scratch, out);
        }
        Ok(())
    })?;
    Ok(table)
}

impl Block {
    /// Records the scorer's first centre, and finds the potential under each.
    fn try_out(
        &mut self,
        level: Level,
        scorer: &dyn Scorer,
        weights: Option<&[f64]>,
        scratch: &mut [f64],
        out: &mut [f64],
    ) {
        let rows: Vec<_> = self.rows.clone().collect();
        scorer.all(level, &rows, scratch);
        let weights = weights.map_or(&[1.0; BLOCK][..rows.len()], |weights| {
            &weights[self.rows.clone()]
        });
        for (candidate, (scores, out)) in scratch.chunks(rows.len()).zip(out).enumerate() {
            *out = dispatch!(level, simd => potential(simd, self, scores, weights, candidate == 0));
        }
    }

    fn draw(
        &mut self,
        level: Level,
        newest: &dyn Scorer,
        weights: Option<&[f64]>,
        random: &mut Random,
    ) -> usize {
        self.try_out(level, newest, weights, &mut [0.0; BLOCK], &mut [0.0]);
        let chances = self
            .rows
            .clone()
            .zip(&self.nearest)
            .map(|(row, nearest)| weight_of(weights, row) * nearest);
        self.rows.start + random.weighted(chances)
    }
}

#[simd]
fn potential<S: Simd>(
    simd: S,
    block: &mut Block,
    scores: &[f64],
    weights: &[f64],
    record: bool,
) -> f64 {
    let mut total = S::f64s::splat(simd, 0.0);
    let n_rows = weights.len();
    let (base, nearest, scores) = (
        &block.base[..n_rows],
        &mut block.nearest[..n_rows],
        &scores[..n_rows],
    );
    for start in (0..n_rows).step_by(S::f64s::LEN) {
        let divergence =
            load::<S, S::f64s>(simd, &base[start..]) - load::<S, S::f64s>(simd, &scores[start..]);
        let least = divergence
            .max(0.0)
            .min(load::<S, S::f64s>(simd, &nearest[start..]));
        if record {
            store(least, &mut nearest[start..]);
        }
        total += least * load::<S, S::f64s>(simd, &weights[start..]);
    }
    total.reduce_sum()
}
