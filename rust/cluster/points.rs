//! What k-means needs from a matrix, dense or sparse. Each method works on one block of rows.

use std::ops::Range;

use fearless_simd::Level;
use ndarray::{Array2, ArrayView2};

use super::divergence::Named;
use super::scores::Scores;
use crate::error::{Result, require};
use crate::numeric::sum::CompensatedSum;
use crate::runtime::memory;

/// Adds `weight` times a row to a cluster's sums. A negative weight takes the row out.
pub struct Entry {
    pub row: usize,
    pub cluster: u32,
    pub weight: f64,
}

/// The centres from which divergences are computed.
pub struct Targets<'a> {
    pub named: Named,
    /// (centres, columns), in C order.
    pub centers: &'a [f64],
    /// The divergence of the zero row from each centre; only sparse points need it.
    pub from_zero: &'a [CompensatedSum],
}

/// Each column's least value, greatest value and sum.
pub struct Survey {
    pub low: Vec<f64>,
    pub high: Vec<f64>,
    pub sum: Vec<f64>,
}

impl Survey {
    pub(super) fn empty(n_columns: usize) -> Self {
        Self {
            low: vec![f64::INFINITY; n_columns],
            high: vec![f64::NEG_INFINITY; n_columns],
            sum: vec![0.0; n_columns],
        }
    }

    #[inline(always)]
    pub(super) fn include(&mut self, column: usize, low: f64, high: f64, sum: f64) {
        self.low[column] = self.low[column].min(low);
        self.high[column] = self.high[column].max(high);
        self.sum[column] += sum;
    }
}

pub trait Points: Sync {
    fn n_rows(&self) -> usize;

    fn n_columns(&self) -> usize;

    /// The mean number of stored values in a row, which sets the cost of a row.
    fn width(&self) -> usize {
        self.n_columns()
    }

    fn is_sparse(&self) -> bool {
        false
    }

    /// The relative precision of values and scores.
    fn epsilon(&self) -> f64;

    /// The nearest value that the points' type can hold.
    fn round(&self, value: f64) -> f64;

    /// Copies a row into `out`, which must hold zeros.
    fn write_row(&self, row: usize, out: &mut [f64]);

    fn survey(&self, level: Level, rows: Range<usize>) -> Survey;

    fn scorer(&self, scores: &Scores) -> Result<Box<dyn Scorer + '_>>;

    /// The score of `rows[i]` for `centers[i]`, bitwise identical to what a [`Scorer`] gives.
    fn pair_scores(
        &self,
        level: Level,
        scores: &Scores,
        rows: &[usize],
        centers: &[u32],
    ) -> Vec<f64>;

    /// Adds `entries` to `sums`, which has a row for each cluster: the weighted sum of
    /// `x - origin`, then the total weight.
    fn add(&self, level: Level, entries: &[Entry], origin: &[f64], sums: &mut [f64]);

    /// As [`Self::add`], for soft assignment: `shares` is (clusters, rows), and gives each row's
    /// weight in each cluster. The last column of `sums`, the total weight, is not updated.
    fn add_shares(
        &self,
        level: Level,
        rows: Range<usize>,
        shares: ArrayView2<f64>,
        origin: &[f64],
        sums: &mut [f64],
    );

    /// The divergence of each of `rows` from the centre that `labels` gives it.
    fn divergences(
        &self,
        level: Level,
        to: &Targets,
        rows: &[usize],
        labels: &[u32],
        out: &mut [f64],
    );
}

/// Scores rows against a fixed set of centres.
pub trait Scorer: Sync {
    /// Finds each row's best centre; ties go to the first. `leads`, if given, receives each row's
    /// margin (best score minus second best), or a lower bound on it.
    fn best(
        &self,
        level: Level,
        rows: &[usize],
        labels: &mut [u32],
        leads: Option<&mut [f64]>,
    ) -> Result<()>;

    /// Writes every score to `out`, as (centres, rows).
    fn all(&self, level: Level, rows: &[usize], out: &mut [f64]);
}

impl dyn Points + '_ {
    pub fn take(&self, rows: &[usize]) -> Result<Array2<f64>> {
        let mut taken = memory::zeros(rows.len(), self.n_columns())?;
        for (&row, mut out) in rows.iter().zip(taken.rows_mut()) {
            self.write_row(row, out.as_slice_mut().expect("rows in C order"));
        }
        Ok(taken)
    }

    pub(super) fn check_fits(
        &self,
        centers: ArrayView2<f64>,
        weights: Option<&[f64]>,
    ) -> Result<()> {
        require(centers.nrows() > 0, "there must be at least one centre")?;
        self.check_width(centers.ncols())?;
        self.check_weights(weights)
    }

    pub(super) fn check_width(&self, center_width: usize) -> Result<()> {
        require(
            center_width == self.n_columns(),
            "the centres and the rows differ in width",
        )
    }

    pub(super) fn check_weights(&self, weights: Option<&[f64]>) -> Result<()> {
        require(
            weights.is_none_or(|w| w.len() == self.n_rows()),
            "there must be one weight a row",
        )
    }
}

#[inline(always)]
pub(super) fn weight_of(weights: Option<&[f64]>, row: usize) -> f64 {
    weights.map_or(1.0, |weights| weights[row])
}
