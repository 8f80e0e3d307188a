//! The assignment step. One pass (sweep over the rows) labels each row and updates the
//! cluster sums.
//!
//! Only a row that changes cluster touches the sums. Plain and pruned passes move the same rows in
//! the same order, so their results are bitwise identical.

use std::ops::Range;
use std::slice::ChunksMut;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ndarray::{Array2, ArrayView2};

use super::distances::Ruler;
use super::divergence::{Divergence, Named};
use super::lloyd::{FarRow, Rows, farthest};
use super::points::Points;
use super::pruning::{self, Bound, Pruner};
use super::quantized::{QuantizedRows, panel_width};
use super::scores::Scores;
use super::shortlist::Shortlister;
use super::sums::{Data, UNASSIGNED, pass_plan};
use crate::error::{Result, require};
use crate::runtime::{Runtime, block_rows, blocks, memory};

/// The maximum block size in the first pass, where every row is newly assigned, and in quantized
/// passes. Short blocks keep the list of label changes under 64 kB, so that the allocator reuses
/// its memory, and keep quantized rows in the cache.
const SHORT_BLOCK: usize = 576;

/// Scoring in 16-bit integers pays from `NARROWEST` columns on with AVX2. It needs `WIDE` columns
/// with AVX-512, or when bounds are kept between passes.
const NARROWEST: usize = 28;
const WIDE: usize = 48;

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
    /// The largest absolute value that each sum has had, for detecting cancellation.
    peaks: Array2<f64>,
    /// The share of rows that changed cluster in the last pass.
    moved: f64,
    /// The last pass's centres and scores.
    last: Option<(Array2<f64>, Scores)>,
    /// The pruning bound of each row. It is empty until pruning starts.
    bounds: Vec<Bound>,
    may_quantize: bool,
    quantized: Option<QuantizedRows>,
    /// An upper bound on each row's scores in each *panel*, a group of centres that are scored
    /// together. It is empty unless quantized passes are pruned.
    panel_bounds: Vec<f32>,
}

fn worth_quantizing(points: &dyn Points, n_centers: usize) -> bool {
    !points.is_sparse()
        && points.n_columns() >= NARROWEST
        && n_centers >= 64
        && points.n_rows() >= 1000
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
            may_quantize: worth_quantizing(points, n_clusters),
            quantized: None,
            panel_bounds: Vec::new(),
        })
    }

    /// Restores the state that [`Self::suspend`] saved for the same rows, so that the next pass
    /// sums only the rows that change cluster.
    pub fn resume(
        &mut self,
        labels: &[u32],
        sums: ArrayView2<f64>,
        peaks: ArrayView2<f64>,
    ) -> Result<()> {
        let matching = labels.len() == self.labels.len()
            && (labels.iter().fold(0, |a, &b| a.max(b)) as usize) < self.data.n_clusters
            && sums.dim() == self.sums.dim()
            && peaks.dim() == self.sums.dim();
        require(matching, "the last pass does not match the rows")?;
        self.labels.copy_from_slice(labels);
        self.sums.assign(&sums);
        self.peaks.assign(&peaks);
        Ok(())
    }

    /// Returns the state for [`Self::resume`]: the labels, the sums and their peak magnitudes.
    pub fn suspend(self) -> (Vec<u32>, Array2<f64>, Array2<f64>) {
        (self.labels, self.sums, self.peaks)
    }

    /// Returns the rows' labels under `centers`. It reuses the last pass's labels if that pass had
    /// the same centres.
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
        // Bounds cost more than they save when rows are cheap to score, when clusters are small,
        // and in early passes, when many rows still move.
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

    /// Whether to keep a score bound for each row and panel. The limit on the number of clusters
    /// keeps the bounds from taking more memory than the rows.
    fn should_bound_panels(&self) -> bool {
        let (width, n_clusters) = (self.data.points.n_columns(), self.data.n_clusters);
        self.algorithm != Algorithm::Lloyd && width >= WIDE && n_clusters <= 8 * width
    }

    /// Makes a 16-bit copy of the rows when scoring it would be faster, and otherwise drops
    /// the copy.
    fn prepare_quantized(&mut self, runtime: &Runtime) -> Result<()> {
        let Data {
            points,
            origin,
            n_clusters,
            ..
        } = self.data;
        let bounded = self.should_bound_panels();
        // Only x86 multiplies 16-bit integers faster than `f32`.
        let quicker = cfg!(target_arch = "x86_64")
            && (points.n_columns() >= WIDE || panel_width(runtime.level) <= 16);
        let pays = bounded || quicker && !self.should_prune();
        if !(pays && self.may_quantize) {
            (self.quantized, self.panel_bounds) = (None, Vec::new());
        } else if self.quantized.is_none() && (self.last.is_some() || n_clusters >= 128) {
            self.quantized = QuantizedRows::new(runtime, points, origin)?;
            self.may_quantize = self.quantized.is_some();
        }
        Ok(())
    }

    fn assign(&mut self, runtime: &Runtime, centers: ArrayView2<f64>) -> Result<()> {
        let data = self.data;
        data.points.check_fits(centers, data.weights)?;
        require(
            centers.nrows() == data.n_clusters,
            "the number of centres has changed",
        )?;
        let scores = Scores::new(runtime.level, self.divergence, centers, data.origin)?;
        self.prepare_quantized(runtime)?;
        if !self.assign_quantized(runtime, &scores)? {
            self.assign_exactly(runtime, centers, &scores)?;
        }
        self.last = Some((centers.to_owned(), scores));
        Ok(())
    }

    /// Assigns the rows using their 16-bit copy. Returns false, and changes no label, if there is
    /// no such copy or the scores cannot be quantized.
    fn assign_quantized(&mut self, runtime: &Runtime, scores: &Scores) -> Result<bool> {
        let Some(quantized) = self.quantized.take() else {
            return Ok(false);
        };
        let (points, mut kept) = (self.data.points, std::mem::take(&mut self.panel_bounds));
        let previous = self.last.as_ref().filter(|_| !kept.is_empty());
        let previous = previous.map(|(_, scores)| scores);
        let Some(pass) = Shortlister::new(runtime, &quantized, scores, previous)? else {
            self.may_quantize = false;
            return Ok(false);
        };
        let n_panels = scores.n_centers().div_ceil(panel_width(runtime.level));
        if kept.is_empty() && self.should_bound_panels() {
            kept = memory::filled(&[points.n_rows(), n_panels], 0.0)?;
        }
        let n_exact = AtomicUsize::new(0);
        let bounds = kept.chunks_mut(self.block_size() * n_panels);
        self.relabel(runtime, bounds, |runtime, rows, labels, kept| {
            let (found, count) = pass.label(runtime, points, rows.clone(), labels, kept);
            n_exact.fetch_add(count, Relaxed);
            Ok((rows.collect(), found))
        })?;
        // Stop quantizing if many scores had to be computed exactly. That happens when clusters are
        // tiny compared with their distance from the origin.
        self.may_quantize = 32 * n_exact.into_inner() < points.n_rows() * scores.n_centers();
        (self.quantized, self.panel_bounds) = (Some(quantized), kept);
        // This pass did not update the rows' pruning bounds, so a later one must not trust them.
        self.bounds.clear();
        Ok(true)
    }

    fn assign_exactly(
        &mut self,
        runtime: &Runtime,
        centers: ArrayView2<f64>,
        scores: &Scores,
    ) -> Result<()> {
        let points = self.data.points;
        let scorer = points.scorer(scores)?;
        let pruner = if self.should_prune() {
            Some(self.pruner(runtime, centers, scores)?)
        } else {
            None
        };
        let mut bounds = std::mem::take(&mut self.bounds);
        let by_block = bounds.chunks_mut(self.block_size());
        self.relabel(runtime, by_block, |runtime, rows, labels, bounds| {
            if let Some(pruner) = &pruner {
                return pruner.score(runtime, points, &*scorer, rows, labels, bounds);
            }
            let (rows, mut found): (Vec<_>, _) = (rows.collect(), vec![0; labels.len()]);
            scorer.best(runtime.level, &rows, &mut found, None)?;
            Ok((rows, found))
        })?;
        self.bounds = bounds;
        Ok(())
    }

    /// Rows per block. The size does not depend on the algorithm, so that every algorithm adds rows
    /// in the same order.
    fn block_size(&self) -> usize {
        let Data {
            points, n_clusters, ..
        } = self.data;
        let (size, cost) = pass_plan(points, n_clusters);
        if worth_quantizing(points, n_clusters) {
            block_rows(points.n_rows(), cost / points.n_rows() / 16).min(SHORT_BLOCK)
        } else if self.last.is_none() && !points.is_sparse() {
            size.min(SHORT_BLOCK)
        } else {
            size
        }
    }

    /// One pass. Given a block's rows, labels and bounds, `label` returns the rows that it scored
    /// and their new labels.
    fn relabel<B: Send>(
        &mut self,
        runtime: &Runtime,
        mut bounds: ChunksMut<B>,
        label: impl Fn(&Runtime, Range<usize>, &[u32], &mut [B]) -> Result<(Vec<usize>, Vec<u32>)>
        + Sync,
    ) -> Result<()> {
        let (data, size, mut moved) = (self.data, self.block_size(), 0);
        let tasks = blocks(self.labels.len(), size).zip(self.labels.chunks_mut(size));
        runtime.reduce(
            tasks.map(|(rows, labels)| (rows, labels, bounds.next().unwrap_or_default())),
            pass_plan(data.points, data.n_clusters).1,
            |runtime, (rows, labels, bounds)| {
                let (scored, found) = label(runtime, rows.clone(), labels, bounds)?;
                let entries = data.relabel(runtime.level, rows.start, labels, &scored, &found);
                let count = entries.iter().filter(|entry| entry.weight > 0.0).count();
                Ok((count, data.change(runtime.level, entries)?))
            },
            |(count, change)| {
                moved += count;
                data.apply(runtime.level, change, &mut self.sums);
            },
        )?;
        self.moved = moved as f64 / self.labels.len() as f64;
        Ok(())
    }
}

impl Rows for Assignment<'_> {
    fn sums(&mut self, runtime: &Runtime, centers: ArrayView2<f64>) -> Result<Array2<f64>> {
        self.assign(runtime, centers)?;
        let one_scale = matches!(self.divergence, Divergence::Named(Named::Euclidean));
        self.data.recount(
            runtime,
            &self.labels,
            one_scale,
            &mut self.sums,
            &mut self.peaks,
        )?;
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
        farthest(
            runtime,
            points,
            weights,
            self.divergence,
            centers,
            &self.labels,
            count,
        )
    }

    fn round(&self, value: f64) -> f64 {
        self.data.points.round(value)
    }
}
