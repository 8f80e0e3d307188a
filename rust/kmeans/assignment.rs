//! The fused pass: label each row, and keep every cluster's sums up to date.
//!
//! Only a row that changes cluster touches the sums. Plain and pruned passes move the same rows in
//! the same order, so they agree to the bit.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};
use fearless_simd_macros::simd;
use ndarray::{Array2, ArrayView2, Zip};

use super::distances::Ruler;
use super::divergence::{Divergence, Named};
use super::lloyd::{FarRow, Rows};
use super::points::{Entry, Points, weight_of};
use super::pruning::{self, Bound, Pruner};
use super::scores::Scores;
use crate::error::{Result, require};
use crate::numeric::simd::load;
use crate::runtime::{Runtime, block_rows, blocks, memory};

const UNASSIGNED: u32 = u32::MAX;
/// A running sum that has shrunk to this share of its peak has lost digits, and is taken afresh.
const CANCELLED: f64 = 1e-6;
/// A first pass lists every row. Dask's workers, whose passes are all first ones, hand lists over
/// 64 kB back to the system, and faulting them in again would double the time.
const FIRST_PASS_BLOCK: usize = 576;

#[derive(Clone, Copy, PartialEq)]
pub enum Algorithm {
    Auto,
    Lloyd,
    Pruned,
}

/// Rows in memory, with their clusters.
pub struct Assignment<'a> {
    data: Data<'a>,
    divergence: Divergence<'a>,
    algorithm: Algorithm,
    labels: Vec<u32>,
    sums: Array2<f64>,
    peaks: Array2<f64>,
    /// The share of rows that changed cluster in the last pass.
    moved: f64,
    /// The last pass's centres and scores.
    last: Option<(Array2<f64>, Scores)>,
    /// Empty while every row is scored.
    bounds: Vec<Bound>,
}

#[derive(Clone, Copy)]
struct Data<'a> {
    points: &'a dyn Points,
    weights: Option<&'a [f64]>,
    origin: &'a [f64],
    n_clusters: usize,
}

fn pass_plan(points: &dyn Points, n_centers: usize) -> (usize, usize) {
    let row_cost = (points.width() + 2) * (n_centers + 8);
    // A block must outweigh the merging of its sums, which are dense.
    let size = block_rows(points.n_rows(), row_cost).max(4 * points.n_columns() / points.width());
    (size, points.n_rows() * row_cost)
}

/// Each row's nearest centre.
pub fn predict(runtime: &Runtime, points: &dyn Points, scores: &Scores) -> Result<Vec<u32>> {
    let scorer = points.scorer(scores)?;
    let mut labels = memory::filled(&[points.n_rows()], 0)?;
    let (size, cost) = pass_plan(points, scores.n_centers());
    let tasks = blocks(points.n_rows(), size).zip(labels.chunks_mut(size));
    runtime.for_each(tasks, cost, |runtime, (rows, labels)| {
        scorer.best(runtime.level, &rows.collect::<Vec<_>>(), labels, None)
    })?;
    Ok(labels)
}

impl<'a> Assignment<'a> {
    pub fn new(
        points: &'a dyn Points,
        weights: Option<&'a [f64]>,
        divergence: Divergence<'a>,
        origin: &'a [f64],
        n_clusters: usize,
        algorithm: Algorithm,
    ) -> Result<Self> {
        require(
            origin.len() == points.n_columns(),
            "the origin differs in width",
        )?;
        let sums = memory::zeros(n_clusters, points.n_columns() + 1)?;
        Ok(Self {
            data: Data {
                points,
                weights,
                origin,
                n_clusters,
            },
            divergence,
            algorithm,
            labels: memory::filled(&[points.n_rows()], UNASSIGNED)?,
            peaks: sums.clone(),
            sums,
            moved: 1.0,
            last: None,
            bounds: Vec::new(),
        })
    }

    /// The rows' labels under `centers`, which costs nothing if the last pass used them.
    pub fn into_labels(mut self, runtime: &Runtime, centers: ArrayView2<f64>) -> Result<Vec<u32>> {
        if self.last.as_ref().is_none_or(|(last, _)| last != centers) {
            self.assign(runtime, centers)?;
        }
        Ok(self.labels)
    }

    fn should_prune(&self) -> bool {
        let Data {
            points, n_clusters, ..
        } = self.data;
        // Bounds cost more than they save on cheap rows, on few rows a centre, and early on.
        let pays = (points.width() + 3) * n_clusters >= 200
            && points.n_rows() >= 32 * n_clusters
            && !points.is_sparse()
            && (self.moved < 0.04 || !self.bounds.is_empty());
        self.algorithm == Algorithm::Pruned || self.algorithm == Algorithm::Auto && pays
    }

    fn pruner(
        &mut self,
        runtime: &Runtime,
        centers: ArrayView2<f64>,
        scores: &Scores,
    ) -> Result<Pruner<'a>> {
        let points = self.data.points;
        let threats = match &self.last {
            Some((old_centers, old)) if !self.bounds.is_empty() => Some(pruning::threats(
                runtime,
                (old_centers.view(), old),
                (centers, scores),
                points.epsilon(),
            )?),
            _ => {
                self.bounds = memory::filled(&[points.n_rows()], Bound::default())?;
                None
            }
        };
        let ruler = Ruler::new(
            runtime,
            points,
            Divergence::Named(Named::Euclidean),
            centers,
        )?;
        Ok(Pruner { threats, ruler })
    }

    fn assign(&mut self, runtime: &Runtime, centers: ArrayView2<f64>) -> Result<()> {
        let data = self.data;
        data.points.check_fits(centers, data.weights)?;
        require(
            centers.nrows() == data.n_clusters,
            "the number of centres has changed",
        )?;
        let scores = Scores::new(runtime.level, self.divergence, centers, data.origin)?;
        let scorer = data.points.scorer(&scores)?;
        let pruner = if self.should_prune() {
            Some(self.pruner(runtime, centers, &scores)?)
        } else {
            None
        };
        let (mut size, cost) = pass_plan(data.points, data.n_clusters);
        if self.last.is_none() && !data.points.is_sparse() {
            size = size.min(FIRST_PASS_BLOCK);
        }
        let mut bounds = self.bounds.chunks_mut(size);
        let tasks = blocks(self.labels.len(), size).zip(self.labels.chunks_mut(size));
        let mut moved = 0;
        runtime.reduce(
            tasks.map(|(rows, labels)| (rows, labels, bounds.next())),
            cost,
            |runtime, (rows, labels, bounds)| {
                let first_row = rows.start;
                let (scored, found) = match pruner.as_ref().zip(bounds) {
                    Some((pruner, bounds)) => {
                        pruner.score(runtime, data.points, &*scorer, rows, labels, bounds)?
                    }
                    None => {
                        let (rows, mut found): (Vec<_>, _) =
                            (rows.collect(), vec![0; labels.len()]);
                        scorer.best(runtime.level, &rows, &mut found, None)?;
                        (rows, found)
                    }
                };
                let entries = data.relabel(runtime.level, first_row, labels, &scored, &found);
                Ok((
                    entries.iter().filter(|entry| entry.weight > 0.0).count(),
                    data.sum(runtime, &entries)?,
                ))
            },
            |(count, change)| {
                moved += count;
                change.inspect(|change| self.sums += change);
            },
        )?;
        self.moved = moved as f64 / self.labels.len() as f64;
        self.last = Some((centers.to_owned(), scores));
        Ok(())
    }

    /// Sums again the clusters whose running sums have cancelled, as when an outlier leaves.
    fn recount(&mut self, runtime: &Runtime) -> Result<()> {
        let stale = Zip::from(self.sums.rows_mut())
            .and(self.peaks.rows_mut())
            .map_collect(|mut sums, mut peaks| {
                let mut stale = false;
                peaks.zip_mut_with(&sums, |peak, sum| {
                    stale |= sum.abs() < CANCELLED * *peak;
                    *peak = peak.max(sum.abs());
                });
                if stale {
                    sums.fill(0.0);
                    peaks.fill(0.0);
                }
                stale
            });
        if !stale.iter().any(|&stale| stale) {
            return Ok(());
        }
        let (data, labels) = (self.data, &self.labels);
        let work = |runtime: &Runtime, rows: Range<usize>| {
            let entry = |row| Entry {
                row,
                cluster: labels[row],
                weight: weight_of(data.weights, row),
            };
            let entries: Vec<_> = rows
                .filter(|&row| stale[labels[row] as usize])
                .map(entry)
                .collect();
            data.sum(runtime, &entries)
        };
        let (size, _) = pass_plan(data.points, data.n_clusters);
        runtime.reduce(blocks(labels.len(), size), 8 * labels.len(), work, |part| {
            part.inspect(|part| self.sums += part);
        })?;
        self.peaks
            .zip_mut_with(&self.sums, |peak, sum| *peak = peak.max(sum.abs()));
        Ok(())
    }
}

impl Data<'_> {
    /// Gives the `scored` rows the labels `found`, and lists what that does to the sums.
    fn relabel(
        &self,
        level: Level,
        first_row: usize,
        labels: &mut [u32],
        scored: &[usize],
        found: &[u32],
    ) -> Vec<Entry> {
        let changed = if scored.len() == labels.len() {
            dispatch!(level, simd => differences(simd, labels, found))
        } else {
            let old: Vec<_> = scored.iter().map(|row| labels[row - first_row]).collect();
            dispatch!(level, simd => differences(simd, &old, found))
        };
        let mut entries = Vec::with_capacity(2 * changed.len());
        for index in changed {
            let (row, new) = (scored[index], found[index]);
            let old = std::mem::replace(&mut labels[row - first_row], new);
            let weight = weight_of(self.weights, row);
            entries.push(Entry {
                row,
                cluster: new,
                weight,
            });
            if old != UNASSIGNED {
                entries.push(Entry {
                    row,
                    cluster: old,
                    weight: -weight,
                });
            }
        }
        entries
    }

    fn sum(&self, runtime: &Runtime, entries: &[Entry]) -> Result<Option<Array2<f64>>> {
        if entries.is_empty() {
            return Ok(None);
        }
        let mut sums = memory::zeros(self.n_clusters, self.points.n_columns() + 1)?;
        self.points.add(
            runtime.level,
            entries,
            self.origin,
            sums.as_slice_mut().expect("C order"),
        );
        Ok(Some(sums))
    }
}

/// Where two lists of labels differ. After the first few passes that is hardly anywhere.
#[simd]
fn differences<S: Simd>(simd: S, old: &[u32], new: &[u32]) -> Vec<usize> {
    let mut positions = Vec::new();
    for start in (0..old.len()).step_by(64) {
        let mut differ = 0;
        for offset in (0..64.min(old.len() - start)).step_by(S::u32s::LEN) {
            let old: S::u32s = load(simd, &old[start + offset..]);
            let new: S::u32s = load(simd, &new[start + offset..]);
            differ |= old.simd_ne(new).to_bitmask() << offset;
        }
        while differ != 0 {
            positions.push(start + differ.trailing_zeros() as usize);
            differ &= differ - 1;
        }
    }
    positions
}

impl Rows for Assignment<'_> {
    fn sums(&mut self, runtime: &Runtime, centers: ArrayView2<f64>) -> Result<Array2<f64>> {
        self.assign(runtime, centers)?;
        self.recount(runtime)?;
        Ok(self.sums.clone())
    }

    fn farthest(
        &mut self,
        runtime: &Runtime,
        centers: ArrayView2<f64>,
        count: usize,
    ) -> Result<Vec<FarRow>> {
        let Data {
            points, weights, ..
        } = self.data;
        let keep_farthest = |rows: &mut Vec<(f64, usize)>| {
            let farther =
                |a: &(f64, usize), b: &(f64, usize)| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1));
            if rows.len() > count {
                rows.select_nth_unstable_by(count, farther);
                rows.truncate(count);
            }
            rows.sort_unstable_by(farther);
        };
        let mut farthest = Vec::new();
        Ruler::new(
            runtime,
            points,
            self.divergence,
            self.divergence.inside(centers)?.view(),
        )?
        .reduce(
            runtime,
            &self.labels,
            |rows, found| {
                let mut rows = found
                    .iter()
                    .copied()
                    .zip(rows)
                    .filter(|&(_, row)| weight_of(weights, row) > 0.0)
                    .collect();
                keep_farthest(&mut rows);
                rows
            },
            |part| {
                farthest.extend(part);
                keep_farthest(&mut farthest);
            },
        )?;
        let far_row = |(divergence, row): (f64, usize)| {
            let values = points.take(&[row])?.into_iter().collect();
            Ok(FarRow {
                divergence,
                cluster: self.labels[row] as usize,
                weight: weight_of(weights, row),
                values,
            })
        };
        farthest.into_iter().map(far_row).collect()
    }

    fn round(&self, value: f64) -> f64 {
        self.data.points.round(value)
    }
}
