//! The training data of a boosted fit.

use std::ops::Range;

use ndarray::{ArrayView2, ArrayView3, Axis};

use crate::error::{Result, require};

pub struct Sample<'a> {
    pub table: &'a [f32],
    /// Numbers, or class indices.
    pub targets: &'a [f64],
    pub weights: &'a [f64],
    /// Zero for regression.
    pub n_classes: usize,
    /// (rows, folds, 2): whether a fold's model learns from the row, and whether it is scored on it.
    pub roles: ArrayView3<'a, bool>,
    /// (folds, outputs): the score of every row before the first round.
    pub start: ArrayView2<'a, f64>,
}

impl Sample<'_> {
    pub(super) fn check(&self, n_columns: usize) -> Result<()> {
        let n_outputs = if self.n_classes > 2 {
            self.n_classes
        } else {
            1
        };
        let matching = self.roles.dim() == (self.n_rows(), self.n_folds(), 2)
            && !self.roles.is_empty()
            && self.n_outputs() == n_outputs
            && self.weights.len() == self.n_rows()
            && n_columns > 0
            && n_columns.checked_mul(2 * self.n_rows()) == Some(self.table.len());
        require(matching, "the arrays of the boosting sample do not match")?;
        let is_class = |target: &f64| (0.0..self.n_classes as f64).contains(target);
        let labelled =
            self.n_classes == 0 || self.n_classes > 1 && self.targets.iter().all(is_class);
        require(labelled, "a target is not one of the classes")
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

    /// The weight of all the predictions that are scored.
    pub(super) fn held_out_weight(&self) -> f64 {
        let held_out = self.roles.index_axis(Axis(2), 1);
        let rows = held_out.rows().into_iter().zip(self.weights);
        rows.map(|(folds, weight)| weight * folds.iter().filter(|&&held| held).count() as f64)
            .sum()
    }

    #[inline(always)]
    pub(super) fn feature(&self, feature: u32, rows: &Range<usize>) -> &[f32] {
        &self.table[feature as usize * self.n_rows()..][rows.clone()]
    }
}
