//! The gradient and Hessian of every local model. They are additive over blocks of rows.

use fearless_simd::dispatch;
use fearless_simd::prelude::*;
use fearless_simd_macros::simd;
use ndarray::linalg::general_mat_mul;
use ndarray::{Array1, Array2, Array3, ArrayView1, ArrayView2, ArrayViewMut2, Axis};

use super::layout::{Layout, Member, dot};
use crate::error::{Result, require};
use crate::numeric::simd::{load, store};
use crate::numeric::spans::{split_rows, zeros};
use crate::objective::link::{log_loss, sigmoid};
use crate::runtime::{Runtime, memory};

/// The number of a cluster's rows that are gathered for one matrix product.
pub const CHUNK: usize = 256;

/// The local models' offsets, targets and weights, and their current coefficients.
pub struct Response<'a> {
    pub offsets: &'a [f64],
    /// Real targets, or 0 and 1 if `logistic`.
    pub targets: &'a [f64],
    pub weights: &'a [f64],
    pub logistic: bool,
    /// (clusters, terms).
    pub coefficients: &'a [f64],
}

/// A local model evaluated on a chunk of its cluster's rows. The residuals, the curvatures and the
/// loss are weighted.
pub struct Evaluation {
    pub terms: Array2<f64>,
    pub scores: Vec<f64>,
    /// The target minus the fitted value.
    pub residuals: Vec<f64>,
    pub curvatures: Vec<f64>,
    pub loss: f64,
}

impl Response<'_> {
    pub(super) fn check(&self, layout: &Layout) -> Result<()> {
        let matching = [self.offsets, self.targets, self.weights].map(<[f64]>::len)
            == [layout.n_rows; 3]
            && Some(self.coefficients.len()) == layout.n_clusters().checked_mul(layout.n_terms);
        require(
            matching,
            "the targets or coefficients do not match the views",
        )
    }

    pub(super) fn evaluate(
        &self,
        runtime: &Runtime,
        layout: &Layout,
        (view, cluster): (usize, usize),
        members: &[Member],
    ) -> Result<Evaluation> {
        runtime.check_interrupt()?;
        let terms = layout.terms(view, members)?;
        let model = &self.coefficients[cluster * layout.n_terms..][..layout.n_terms];
        let rows = terms.as_slice().unwrap_or_default().chunks(layout.n_terms);
        let score = |(terms, &(row, _)): (_, &Member)| self.offsets[row] + dot(terms, model);
        let weight = |&(row, share): &Member| share * self.weights[row];
        let mut found = Evaluation {
            scores: rows.zip(members).map(score).collect(),
            residuals: members.iter().map(|&(row, _)| self.targets[row]).collect(),
            curvatures: members.iter().map(weight).collect(),
            loss: 0.0,
            terms,
        };
        dispatch!(runtime.level, simd => differentiate(simd, self.logistic, &mut found));
        Ok(found)
    }
}

/// Computes the weighted residuals, curvatures and loss in place. On entry, `residuals` holds the
/// targets and `curvatures` holds the weights.
#[simd]
fn differentiate<S: Simd>(simd: S, logistic: bool, found: &mut Evaluation) {
    let mut total = S::f64s::splat(simd, 0.0);
    for start in (0..found.scores.len()).step_by(S::f64s::LEN) {
        let score: S::f64s = load(simd, &found.scores[start..]);
        let target: S::f64s = load(simd, &found.residuals[start..]);
        let weight: S::f64s = load(simd, &found.curvatures[start..]);
        let fitted = if logistic {
            sigmoid(simd, score)
        } else {
            score
        };
        let residual = target - fitted;
        if logistic {
            total += weight * log_loss(simd, fitted, target);
            store(
                weight * (fitted - fitted * fitted),
                &mut found.curvatures[start..],
            );
        } else {
            total += weight * residual * residual * 0.5;
        }
        store(weight * residual, &mut found.residuals[start..]);
    }
    found.loss = total.reduce_sum();
}

/// Each cluster's unpenalised Hessian, negative gradient and loss.
pub struct Moments {
    /// (clusters, terms, terms); with `cross`, (clusters, terms, design columns).
    pub gram: Array3<f64>,
    /// The negative gradient, as (clusters, terms).
    pub gradient: Array2<f64>,
    pub loss: Array1<f64>,
}

/// The moments of the `active` clusters, and zeros for the others.
///
/// With `cross`, `gram` holds the products of a model's terms with every design column. These
/// include its Hessian, and tell how the local model responds to a change in the global one.
pub fn moments(
    runtime: &Runtime,
    layout: &Layout,
    response: &Response,
    active: &[bool],
    cross: bool,
) -> Result<Moments> {
    response.check(layout)?;
    let (n_clusters, n_terms) = (layout.n_clusters(), layout.n_terms);
    require(
        active.len() == n_clusters,
        "every cluster must be active or not",
    )?;
    let width = if cross { layout.n_columns } else { n_terms };
    let mut gram = zeros([n_clusters, n_terms, width])?;
    let mut gradient = memory::zeros(n_clusters, n_terms)?;
    let mut loss = Array1::zeros(n_clusters);
    let tasks = split_rows(gram.view_mut(), &layout.views)
        .zip(split_rows(gradient.view_mut(), &layout.views))
        .zip(split_rows(loss.view_mut(), &layout.views));
    let cost = (layout.views.len() * layout.n_rows).saturating_mul(n_terms * width);
    runtime.for_each(tasks.enumerate(), cost, |runtime, (view, sums)| {
        let ((mut gram, mut gradient), mut loss) = sums;
        let clusters = layout.views[view].clone();
        if !active[clusters.clone()].contains(&true) {
            return Ok(());
        }
        for (own, (cluster, members)) in clusters.zip(layout.members(view)?).enumerate() {
            for members in members.chunks(CHUNK).filter(|_| active[cluster]) {
                let found = response.evaluate(runtime, layout, (view, cluster), members)?;
                let whole_rows = cross.then(|| gather(members, |row| layout.row(row), width));
                let right = whole_rows.transpose()?;
                let right = right.as_ref().unwrap_or(&found.terms);
                add_gram(&found, right.view(), gram.index_axis_mut(Axis(0), own));
                let mut gradient = gradient.row_mut(own);
                for (terms, &residual) in found.terms.rows().into_iter().zip(&found.residuals) {
                    gradient.scaled_add(residual, &terms);
                }
                loss[own] += found.loss;
            }
        }
        Ok(())
    })?;
    Ok(Moments {
        gram,
        gradient,
        loss,
    })
}

fn add_gram(found: &Evaluation, right: ArrayView2<f64>, mut gram: ArrayViewMut2<f64>) {
    let left = &found.terms * &ArrayView1::from(&found.curvatures).insert_axis(Axis(1));
    general_mat_mul(1.0, &left.t(), &right, 1.0, &mut gram);
}

/// The members' rows of a matrix, as (members, width).
pub fn gather<'a>(
    members: &[Member],
    row_of: impl Fn(usize) -> &'a [f64],
    width: usize,
) -> Result<Array2<f64>> {
    let mut rows = memory::zeros(members.len(), width)?;
    let copies = rows.as_slice_mut().unwrap_or_default().chunks_mut(width);
    for (copy, &(row, _)) in copies.zip(members) {
        copy.copy_from_slice(row_of(row));
    }
    Ok(rows)
}
