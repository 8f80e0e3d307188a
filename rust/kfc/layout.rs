//! Which rows and columns each local model reads, and prediction from those models.

use std::ops::Range;

use ndarray::{Array2, Array3, ArrayView2, ArrayView3, Axis};

use crate::error::{Result, require};
use crate::numeric::spans::{spans, zeros};
use crate::runtime::{Runtime, block_rows, blocks, memory};

/// A row's index, and its membership weight in a cluster.
pub type Member = (usize, f64);

/// A block of rows, with their clusters and their inputs in each view (clustering).
pub struct Layout<'a> {
    design: &'a [f64],
    pub(super) n_rows: usize,
    pub(super) n_columns: usize,
    /// (views, rows, depth): each row's nearest clusters, numbered within the view.
    labels: &'a [u32],
    /// The membership weights of a soft assignment, in the shape of `labels`. If None, each row
    /// belongs wholly to one cluster.
    shares: Option<&'a [f64]>,
    depth: usize,
    /// (views, terms): the design columns of a view's models.
    inputs: &'a [u32],
    pub(super) n_terms: usize,
    /// The range of cluster numbers of each view.
    pub(super) views: Vec<Range<usize>>,
}

impl<'a> Layout<'a> {
    /// Every array is in C order. `sizes` has each view's number of clusters.
    pub fn new(
        design: ArrayView2<'a, f64>,
        labels: ArrayView3<'a, u32>,
        shares: Option<&'a [f64]>,
        inputs: ArrayView2<'a, u32>,
        sizes: &[u32],
    ) -> Result<Self> {
        let ((n_rows, n_columns), depth, n_terms) = (design.dim(), labels.dim().2, inputs.ncols());
        let matching = labels.dim() == (sizes.len(), n_rows, depth)
            && inputs.nrows() == sizes.len()
            && shares.map_or(depth == 1, |shares| shares.len() == labels.len())
            && !(labels.is_empty() || inputs.is_empty())
            && design.is_standard_layout()
            && labels.is_standard_layout()
            && inputs.is_standard_layout();
        require(matching, "the arrays of the views do not match")?;
        let labels = labels.to_slice().unwrap_or_default();
        let mut by_view = labels.chunks(n_rows * depth).zip(sizes);
        let in_range = by_view.all(|(labels, size)| labels.iter().max() < Some(size))
            && inputs.iter().all(|&column| (column as usize) < n_columns);
        require(
            in_range,
            "a view names a cluster or column that does not exist",
        )?;
        Ok(Self {
            design: design.to_slice().unwrap_or_default(),
            n_rows,
            n_columns,
            labels,
            shares,
            depth,
            inputs: inputs.to_slice().unwrap_or_default(),
            n_terms,
            views: spans(sizes).collect(),
        })
    }

    pub fn n_clusters(&self) -> usize {
        self.views.last().map_or(0, |clusters| clusters.end)
    }

    pub(super) fn row(&self, row: usize) -> &[f64] {
        &self.design[row * self.n_columns..][..self.n_columns]
    }

    fn inputs(&self, view: usize) -> &[u32] {
        &self.inputs[view * self.n_terms..][..self.n_terms]
    }

    fn clusters_of(&self, view: usize, row: usize) -> impl Iterator<Item = (usize, f64)> {
        let start = (view * self.n_rows + row) * self.depth;
        let share = |slot| self.shares.map_or(1.0, |shares| shares[slot]);
        (start..start + self.depth)
            .map(move |slot| (self.labels[slot] as usize, share(slot)))
            .filter(|&(_, share)| share > 0.0)
    }

    /// The members of each cluster of a view, in row order.
    pub(super) fn members(&self, view: usize) -> Result<Vec<Vec<Member>>> {
        let mut members = memory::filled(&[self.views[view].len()], Vec::new())?;
        for row in 0..self.n_rows {
            for (cluster, share) in self.clusters_of(view, row) {
                members[cluster].push((row, share));
            }
        }
        Ok(members)
    }

    fn read_terms(&self, view: usize, row: usize, terms: &mut [f64]) {
        let row = self.row(row);
        for (term, &column) in terms.iter_mut().zip(self.inputs(view)) {
            *term = row[column as usize];
        }
    }

    /// The view's inputs for some members, as (members, terms).
    pub(super) fn terms(&self, view: usize, members: &[Member]) -> Result<Array2<f64>> {
        let mut terms = memory::zeros(members.len(), self.n_terms)?;
        let rows = terms
            .as_slice_mut()
            .unwrap_or_default()
            .chunks_mut(self.n_terms);
        for (terms, &(row, _)) in rows.zip(members) {
            self.read_terms(view, row, terms);
        }
        Ok(terms)
    }

    /// Each view's correction to the global model's score, as (rows, views, outputs).
    ///
    /// `coefficients` is (clusters, outputs, terms).
    pub fn predict(&self, runtime: &Runtime, coefficients: ArrayView3<f64>) -> Result<Array3<f64>> {
        let (n_views, n_outputs) = (self.views.len(), coefficients.dim().1);
        let matching = coefficients.dim() == (self.n_clusters(), n_outputs, self.n_terms)
            && n_outputs > 0
            && coefficients.is_standard_layout();
        require(matching, "the local models do not match the views")?;
        let models = coefficients.to_slice().unwrap_or_default();
        let models: Vec<_> = models.chunks(n_outputs * self.n_terms).collect();
        let mut out = zeros([self.n_rows, n_views, n_outputs])?;
        let row_cost = 8 * n_views * n_outputs * self.n_terms;
        let size = block_rows(self.n_rows, row_cost).min(192);
        let tasks = blocks(self.n_rows, size).zip(out.axis_chunks_iter_mut(Axis(0), size));
        runtime.for_each(tasks, self.n_rows * row_cost, |_, (rows, mut out)| {
            let out = out.as_slice_mut().unwrap_or_default();
            let mut terms = vec![0.0; self.n_terms];
            for (view, clusters) in self.views.iter().enumerate() {
                for (row, out) in rows.clone().zip(out.chunks_mut(n_views * n_outputs)) {
                    self.read_terms(view, row, &mut terms);
                    for (cluster, share) in self.clusters_of(view, row) {
                        let models = models[clusters.start + cluster].chunks(self.n_terms);
                        for (out, model) in out[view * n_outputs..].iter_mut().zip(models) {
                            *out += share * dot(&terms, model);
                        }
                    }
                }
            }
            Ok(())
        })?;
        Ok(out)
    }
}

/// The dot product, in four running sums that the compiler keeps in SIMD registers.
#[inline(always)]
pub fn dot(left: &[f64], right: &[f64]) -> f64 {
    let ((left, left_rest), (right, right_rest)) = (left.as_chunks::<4>(), right.as_chunks::<4>());
    let mut sums = [0.0; 4];
    for (left, right) in left.iter().zip(right) {
        for i in 0..4 {
            sums[i] += left[i] * right[i];
        }
    }
    let rest: f64 = left_rest.iter().zip(right_rest).map(|(a, b)| a * b).sum();
    (sums[0] + sums[2]) + (sums[1] + sums[3]) + rest
}
