//! Each view's leave-one-out scores, with the row left out of both the local and the global model.

use ndarray::{Array2, ArrayView3, Axis};

use super::layout::{Layout, dot};
use super::moments::{CHUNK, Response, gather};
use crate::error::{Result, require};
use crate::runtime::{Runtime, memory};

/// Returns the leave-one-out scores as (views, rows). They are exact for ridge models, and a
/// one-step Newton approximation for logistic models.
///
/// `inverses` holds the inverse penalised Hessians, and `cross` comes from [`super::moments`].
/// `drifts` is (rows, design columns): how the global coefficients move when the row is left out.
pub fn leave_one_out(
    runtime: &Runtime,
    layout: &Layout,
    response: &Response,
    inverses: ArrayView3<f64>,
    cross: ArrayView3<f64>,
    drifts: &[f64],
) -> Result<Array2<f64>> {
    response.check(layout)?;
    let (n_terms, n_columns) = (layout.n_terms, layout.n_columns);
    let matching = inverses.dim() == (layout.n_clusters(), n_terms, n_terms)
        && cross.dim() == (layout.n_clusters(), n_terms, n_columns)
        && drifts.len() == layout.n_rows * n_columns;
    require(matching, "the Hessians or drifts do not match the views")?;
    let drift = |row: usize| &drifts[row * n_columns..][..n_columns];
    let moves: Vec<_> = (0..layout.n_rows)
        .map(|row| dot(layout.row(row), drift(row)))
        .collect();
    // Bound 1 - leverage from below, because the one-step approximation overshoots when a single
    // row dominates a logistic fit.
    let least_rest = if response.logistic { 0.02 } else { 1e-12 };
    let mut scores = memory::zeros(layout.views.len(), layout.n_rows)?;
    let cost = scores.len().saturating_mul(n_terms * n_columns);
    let tasks = scores.axis_iter_mut(Axis(0)).enumerate();
    runtime.for_each(tasks, cost, |runtime, (view, mut scores)| {
        for (cluster, members) in layout.views[view].clone().zip(layout.members(view)?) {
            for members in members.chunks(CHUNK) {
                let found = response.evaluate(runtime, layout, (view, cluster), members)?;
                let solved = found.terms.dot(&inverses.index_axis(Axis(0), cluster));
                let pulls =
                    gather(members, drift, n_columns)?.dot(&cross.index_axis(Axis(0), cluster).t());
                for (i, &(row, share)) in members.iter().enumerate() {
                    let leverage = solved.row(i).dot(&found.terms.row(i));
                    let absorbed = solved.row(i).dot(&pulls.row(i));
                    let rest = (1.0 - found.curvatures[i] * leverage).max(least_rest);
                    let change = moves[row] - absorbed - leverage * found.residuals[i];
                    scores[row] += share * (found.scores[i] + change / rest);
                }
            }
        }
        Ok(())
    })?;
    Ok(scores)
}
