//! Boosting on rows that are spread over several machines.
//!
//! Machines may differ in their SIMD width. So scores, steps and equations are stored and sent as
//! flat arrays whose last axis is the folds, padded to a multiple of the widest vector.

use std::ops::Range;

use fearless_simd::dispatch;
use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::equations::Equations;
use super::folds::{Pass, PassSums, Step, TILE, Tile};
use super::gradients::HeldOutSums;
use super::round::{N_TERMS, Round};
use super::sample::Sample;
use crate::error::{Result, require};
use crate::runtime::{Runtime, blocks, memory};

/// The number of `f64` lanes (elements) in the widest SIMD vector. Each lane holds one fold.
const F64_LANES: usize = 8;

/// Training rows on other machines. Their weights average 1, and each is held out by
/// exactly one fold.
pub trait Remote {
    fn n_rows(&self) -> usize;

    /// The sum of [`Partition::visit`] over the partitions. `last` is the previous round's step.
    fn visit(&self, last: Option<Vec<f64>>, next: &Round, error_scale: f64) -> Result<Vec<f64>>;
}

pub fn padded_folds(n_folds: usize) -> usize {
    n_folds.next_multiple_of(F64_LANES)
}

/// The start of each SIMD vector in a flat (items, padded folds) array. The vectors are listed for
/// the first group of folds that fills a vector, then for the next.
#[inline(always)]
fn offsets<S: Simd>(n_folds: usize, n_items: usize) -> impl Iterator<Item = usize> {
    let (firsts, width) = ((0..n_folds).step_by(S::f64s::LEN), padded_folds(n_folds));
    firsts.flat_map(move |first| (0..n_items).map(move |item| item * width + first))
}

/// Overwrites the subsample's `sums` with the sums over all the remote rows.
pub fn replace_sums<S: Simd>(
    remote: &dyn Remote,
    n_folds: usize,
    (last, next): (Option<&Step<S>>, &Round),
    error_scale: f64,
    sums: &mut PassSums<S>,
) -> Result<()> {
    let (n_groups, lanes) = (n_folds.div_ceil(S::f64s::LEN), S::f64s::LEN);
    let flatten = |step: &Step<S>| {
        let vectors = step.coefficients.as_flattened();
        let mut flat = vec![0.0; vectors.len() / n_groups * padded_folds(n_folds)];
        for (vector, at) in vectors
            .iter()
            .zip(offsets::<S>(n_folds, vectors.len() / n_groups))
        {
            flat[at..at + lanes].copy_from_slice(vector.as_slice());
        }
        flat
    };
    let flat = remote.visit(last.map(flatten), next, error_scale)?;
    let n_entries = sums.equations.len() / n_groups * Equations::<S>::N_ENTRIES;
    let n_values = n_entries * padded_folds(n_folds);
    let whole = flat.len() == n_values + HeldOutSums::N_ENTRIES;
    require(whole, "the remote sums do not match the round")?;
    let entries = sums.equations.iter_mut().flat_map(Equations::entries);
    for (entry, at) in entries.zip(offsets::<S>(n_folds, n_entries)) {
        entry.as_mut_slice().copy_from_slice(&flat[at..at + lanes]);
    }
    for (entry, &value) in sums.held_out.entries().into_iter().zip(&flat[n_values..]) {
        *entry = value;
    }
    Ok(())
}

/// A worker's rows, with the state that they keep from one pass over them to the next.
pub struct Partition<'a> {
    pub sample: Sample<'a>,
    /// The fold that holds out each row. All the others train on it.
    pub folds: &'a [u8],
    /// (rows, outputs, padded folds).
    pub scores: &'a mut [f64],
    /// Each row's cluster in the round that the previous call to `visit` had as `next`.
    pub labels: &'a mut [u32],
}

impl Partition<'_> {
    /// Applies `steps` to the scores. The first step must be for the round that the previous call
    /// had as `next`. Returns the normal equations of `next` as (clusters, outputs, entries, padded
    /// folds), followed by the out-of-fold sums.
    ///
    /// A step's coefficients are (clusters, outputs, terms, padded folds).
    pub fn visit(
        &mut self,
        runtime: &Runtime,
        steps: &[(Round, &[f64])],
        next: &Round,
        error_scale: f64,
    ) -> Result<Vec<f64>> {
        self.check(steps, next)?;
        dispatch!(runtime.level, simd => self.visit_with(simd, runtime, steps, next, error_scale))
    }

    fn check(&self, steps: &[(Round, &[f64])], next: &Round) -> Result<()> {
        let (sample, n_rows) = (&self.sample, self.sample.n_rows());
        let n_features = sample.table.len() / n_rows.max(1);
        sample.check(n_features / 2)?;
        let width = sample.n_outputs() * padded_folds(sample.n_folds());
        let fits = |round: &Round| {
            let mut features = round.clustered.iter().chain(&round.inputs);
            round.n_clusters() > 0 && features.all(|&feature| (feature as usize) < n_features)
        };
        let is_whole = |(round, step): &(Round, &[f64])| {
            fits(round) && step.len() == round.n_clusters() * N_TERMS * width
        };
        let last_label = self.labels.iter().fold(0, |a, &b| a.max(b)) as usize;
        let matching = (self.folds.len(), self.labels.len()) == (n_rows, n_rows)
            && self.scores.len() == n_rows * width
            && fits(next)
            && steps.iter().all(is_whole)
            && steps
                .first()
                .is_none_or(|(round, _)| last_label < round.n_clusters());
        require(matching, "the rounds do not match the partition")
    }

    fn visit_with<S: Simd>(
        &mut self,
        simd: S,
        runtime: &Runtime,
        steps: &[(Round, &[f64])],
        next: &Round,
        error_scale: f64,
    ) -> Result<Vec<f64>> {
        let (sample, n_folds) = (&self.sample, self.sample.n_folds());
        let steps: Vec<_> = steps
            .iter()
            .map(|step| read_step(simd, n_folds, step))
            .collect();
        let width = sample.n_outputs() * padded_folds(n_folds);
        let mut pass = Pass::new(simd, sample, next, error_scale)?;
        let mut tile = Tile {
            rows: 0..0,
            scores: vec![],
            fold_masks: vec![],
            labels: vec![],
        };
        for (rows, scores) in
            blocks(sample.n_rows(), TILE).zip(self.scores.chunks_mut(TILE * width))
        {
            runtime.check_interrupt()?;
            load(
                simd,
                &mut tile,
                rows.clone(),
                n_folds,
                (scores, self.folds, self.labels),
            );
            for (index, step) in steps.iter().enumerate() {
                if index > 0 {
                    Tile::assign(simd, &mut tile, sample, &step.round);
                }
                pass.take_step(simd, &mut tile, step);
            }
            store(simd, &tile, n_folds, scores);
            Pass::add(simd, &mut pass, &mut tile);
            self.labels[rows].copy_from_slice(&tile.labels);
        }
        let n_entries = next.n_clusters() * sample.n_outputs() * Equations::<S>::N_ENTRIES;
        let mut flat = memory::filled(
            &[n_entries * padded_folds(n_folds) + HeldOutSums::N_ENTRIES],
            0.0,
        )?;
        let entries = pass.sums.equations.iter_mut().flat_map(Equations::entries);
        for (entry, at) in entries.zip(offsets::<S>(n_folds, n_entries)) {
            flat[at..at + S::f64s::LEN].copy_from_slice(entry.as_slice());
        }
        let held_out = pass.sums.held_out.entries().map(|entry| *entry);
        flat[n_entries * padded_folds(n_folds)..].copy_from_slice(&held_out);
        Ok(flat)
    }
}

fn read_step<S: Simd>(simd: S, n_folds: usize, (round, flat): &(Round, &[f64])) -> Step<S> {
    let vectors: Vec<_> = offsets::<S>(n_folds, flat.len() / padded_folds(n_folds))
        .map(|at| S::f64s::from_slice(simd, &flat[at..at + S::f64s::LEN]))
        .collect();
    Step {
        round: round.clone(),
        coefficients: vectors.as_chunks().0.to_vec(),
    }
}

/// Loads `rows` into `tile`. `scores` covers only those rows, while `folds` and `labels` cover the
/// whole partition.
#[simd]
fn load<S: Simd>(
    simd: S,
    tile: &mut Tile<S>,
    rows: Range<usize>,
    n_folds: usize,
    (scores, folds, labels): (&[f64], &[u8], &[u32]),
) {
    let (lanes, width) = (S::f64s::LEN, padded_folds(n_folds));
    let n_items = scores.len() / width;
    tile.scores
        .resize(n_folds.div_ceil(lanes) * n_items, S::f64s::splat(simd, 0.0));
    tile.fold_masks.clear();
    for (first, vectors) in (0..).step_by(lanes).zip(tile.scores.chunks_mut(n_items)) {
        for (vector, scores) in vectors.iter_mut().zip(scores.chunks_exact(width)) {
            *vector = S::f64s::from_slice(simd, &scores[first..first + lanes]);
        }
        let used = u8::MAX >> (F64_LANES - lanes.min(n_folds - first));
        tile.fold_masks
            .extend(folds[rows.clone()].iter().map(|&fold| {
                let lane = u32::from(fold).wrapping_sub(first as u32);
                let held_out = 1_u8.checked_shl(lane).unwrap_or(0) & used;
                [used & !held_out, held_out]
            }));
    }
    tile.labels.clear();
    tile.labels.extend_from_slice(&labels[rows.clone()]);
    tile.rows = rows;
}

#[simd]
fn store<S: Simd>(_simd: S, tile: &Tile<S>, n_folds: usize, scores: &mut [f64]) {
    let (lanes, width) = (S::f64s::LEN, padded_folds(n_folds));
    let groups = tile.scores.chunks(scores.len() / width);
    for (first, vectors) in (0..).step_by(lanes).zip(groups) {
        for (vector, scores) in vectors.iter().zip(scores.chunks_exact_mut(width)) {
            scores[first..first + lanes].copy_from_slice(vector.as_slice());
        }
    }
}
