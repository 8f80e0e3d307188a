//! The training data of a boosted fit.

use std::ops::Range;

use ndarray::{ArrayView2, ArrayView3, Axis};

use crate::error::{Result, require};
use crate::objective::boosting::Loss;

pub struct Sample<'a> {
    /// (features, rows).
    pub table: &'a [f32],
    /// Real targets, or class indices.
    pub targets: &'a [f64],
    pub weights: &'a [f64],
    pub loss: Loss,
    /// (folds, outputs): the score of every row before the first round.
    pub start: ArrayView2<'a, f64>,
}

impl Sample<'_> {
    pub(super) fn check(&self, n_columns: usize) -> Result<()> {
        let matching = self.n_rows() > 0
            && self.n_folds() > 0
            && self.n_outputs() == self.loss.n_outputs()
            && self.weights.len() == self.n_rows()
            && n_columns > 0
            && n_columns.checked_mul(2 * self.n_rows()) == Some(self.table.len());
        require(matching, "the arrays of the boosting sample do not match")?;
        self.loss.check(self.targets)
    }

    pub(super) fn n_rows(&self) -> usize {
        self.targets.len()
    }

    pub(super) fn n_folds(&self) -> usize {
        self.start.nrows()
    }

    pub(super) fn n_outputs(&self) -> usize {
        self.start.ncols()
    }

    #[inline(always)]
    pub(super) fn feature(&self, feature: u32, rows: &Range<usize>) -> &[f32] {
        &self.table[feature as usize * self.n_rows()..][rows.clone()]
    }
}

pub struct Folds<'a> {
    /// (rows, folds, 2): whether the row is in the fold's training set, and in its test set.
    pub masks: ArrayView3<'a, bool>,
    /// The final model is the mean of the models of the first `n_averaged` folds.
    pub n_averaged: usize,
}

impl Folds<'_> {
    pub(super) fn check(&self, sample: &Sample) -> Result<()> {
        let matching = self.masks.dim() == (sample.n_rows(), sample.n_folds(), 2)
            && (1..=sample.n_folds()).contains(&self.n_averaged);
        require(matching, "the folds do not match the boosting sample")
    }

    /// The total weight of all the folds' test sets.
    pub(super) fn held_out_weight(&self, weights: &[f64]) -> f64 {
        let held_out = self.masks.index_axis(Axis(2), 1);
        let rows = held_out.rows().into_iter().zip(weights);
        rows.map(|(folds, weight)| weight * folds.iter().filter(|&&held| held).count() as f64)
            .sum()
    }
}
