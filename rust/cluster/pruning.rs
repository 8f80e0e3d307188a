//! Skips rows whose label cannot have changed. The bound does not use the triangle inequality,
//! which Bregman divergences do not satisfy.
//!
//! When the scores change by Δs_k(x) = Δa_k·(x - o) + Δb_k, the *margin* of a row of cluster j (its
//! best score minus its second best) shrinks by at most
//!
//! ```text
//! max_k [Δs_k(μ_j) - Δs_j(μ_j)] + max_k ‖Δa_k - Δa_j‖ · ‖x - μ_j‖
//! ```
//!
//! so a row keeps its label, and need not be scored, while its margin exceeds the sum
//! of these bounds.

use std::ops::Range;

use fearless_simd::{Level, Simd, dispatch};
use fearless_simd_macros::simd;
use ndarray::{Array2, ArrayView1, ArrayView2, aview1};

use super::distances::Ruler;
use super::divergence::Named;
use super::points::{Points, Scorer};
use super::scores::Scores;
use crate::error::Result;
use crate::runtime::{Runtime, block_rows, blocks};

/// The bounds that decide whether a row must be scored again.
#[derive(Clone, Copy, Default)]
pub struct Bound {
    /// A lower bound on the row's margin.
    lead: f64,
    /// An upper bound on the row's Euclidean distance from its centre.
    radius: f64,
}

/// Bound on how far one centre update can shrink the margin of this cluster's rows.
#[derive(Clone, Copy, Default)]
pub struct Threat {
    /// The margin shrinks by at most `gain + gain_per_radius * ‖x - μ_j‖`.
    gain: f64,
    gain_per_radius: f64,
    /// How far the centre moved.
    shift: f64,
}

/// What a pruned pass (sweep over the rows) needs besides the scores.
pub struct Pruner<'a> {
    /// The bound for each cluster. It is None on the first pruned pass, which scores every row.
    pub threats: Option<Vec<Threat>>,
    pub ruler: Ruler<'a>,
}

impl Pruner<'_> {
    /// Scores the rows whose label may have changed, and resets their bounds. Returns those rows
    /// and their labels.
    pub fn score(
        &self,
        runtime: &Runtime,
        points: &dyn Points,
        scorer: &dyn Scorer,
        block: Range<usize>,
        labels: &[u32],
        bounds: &mut [Bound],
    ) -> Result<(Vec<usize>, Vec<u32>)> {
        let rows = match &self.threats {
            Some(threats) => in_doubt(block.start, labels, bounds, threats),
            None => block.clone().collect(),
        };
        let (mut found, mut leads, mut squares) = (
            vec![0; rows.len()],
            vec![0.0; rows.len()],
            vec![0.0; rows.len()],
        );
        scorer.best(runtime.level, &rows, &mut found, Some(&mut leads))?;
        points.divergences(
            runtime.level,
            &self.ruler.targets(Named::Euclidean),
            &rows,
            &found,
            &mut squares,
        );
        for ((&row, lead), square) in rows.iter().zip(leads).zip(squares) {
            bounds[row - block.start] = Bound {
                lead,
                radius: square.sqrt(),
            };
        }
        Ok((rows, found))
    }
}

fn norm(values: impl Iterator<Item = f64>) -> f64 {
    values.map(|value| value * value).sum::<f64>().sqrt()
}

/// Each cluster's [`Threat`] for the update from the old centres and scores to the new.
pub fn threats(
    runtime: &Runtime,
    (old_centers, old): (ArrayView2<f64>, &Scores),
    (new_centers, new): (ArrayView2<f64>, &Scores),
    epsilon: f64,
) -> Result<Vec<Threat>> {
    let (n_centers, width) = new.slopes.dim();
    let change = Change {
        slopes: (&new.slopes - &old.slopes)
            .t()
            .as_standard_layout()
            .into_owned(),
        offsets: (&new.offsets - &old.offsets).to_vec(),
    };
    // Allow for the rounding of four dot products: two centres' scores, before and after.
    let rounding = 4.0 * (width + 4) as f64 * epsilon;
    let (before, after) = (old.extremes(), new.extremes());
    let (steepest, highest) = (before.0.max(after.0), before.1.max(after.1));
    let threat_to = |level: Level, j: usize| {
        let from_origin = &old_centers.row(j) - &aview1(&old.origin);
        let (gain, slope_gap) =
            dispatch!(level, simd => largest_changes(simd, &change, j, from_origin.view()));
        let reach = from_origin.dot(&from_origin).sqrt();
        // At extreme scales, squares overflow or underflow and the bound is unsafe. An infinite
        // bound then makes every row be scored again.
        let trusted = reach.max(steepest) < 1e100 && steepest > 1e-100;
        Threat {
            gain: if trusted {
                gain + rounding * (steepest * reach + highest)
            } else {
                f64::INFINITY
            },
            gain_per_radius: slope_gap * (1.0 + rounding) + rounding * steepest,
            shift: norm(
                new_centers
                    .row(j)
                    .iter()
                    .zip(old_centers.row(j))
                    .map(|(new, old)| new - old),
            ),
        }
    };
    let (row_cost, mut threats) = (4 * n_centers * width, Vec::new());
    runtime.reduce(
        blocks(n_centers, block_rows(n_centers, row_cost).min(32)),
        n_centers * row_cost,
        |runtime, clusters| {
            Ok(clusters
                .map(|j| threat_to(runtime.level, j))
                .collect::<Vec<_>>())
        },
        |part| threats.extend(part),
    )?;
    Ok(threats)
}

/// The changes in the scores' slopes and offsets, Δa and Δb.
struct Change {
    /// (columns, centres).
    slopes: Array2<f64>,
    offsets: Vec<f64>,
}

/// The two maxima in the bound for cluster `j`. `from_origin` is μ_j - o.
#[simd]
fn largest_changes<S: Simd>(
    _: S,
    change: &Change,
    j: usize,
    from_origin: ArrayView1<f64>,
) -> (f64, f64) {
    let (mut gains, mut squared_gaps) = (change.offsets.clone(), vec![0.0; change.offsets.len()]);
    let columns = change
        .slopes
        .as_slice()
        .expect("C order")
        .chunks_exact(gains.len());
    for (slopes, &step) in columns.zip(from_origin) {
        let own = slopes[j];
        for ((gain, square), &slope) in gains.iter_mut().zip(&mut squared_gaps).zip(slopes) {
            *gain += slope * step;
            *square += (slope - own) * (slope - own);
        }
    }
    let own = std::mem::replace(&mut gains[j], f64::NEG_INFINITY);
    (
        gains.into_iter().fold(f64::MIN, f64::max) - own,
        squared_gaps.into_iter().fold(0.0, f64::max).sqrt(),
    )
}

/// Widens a block's bounds to allow for one update of the centres. Returns the rows whose label may
/// have changed.
fn in_doubt(
    first_row: usize,
    labels: &[u32],
    bounds: &mut [Bound],
    threats: &[Threat],
) -> Vec<usize> {
    let (mut rows, mut count) = (vec![0; labels.len()], 0);
    for (index, (&label, bound)) in labels.iter().zip(bounds).enumerate() {
        let threat = &threats[label as usize];
        bound.lead -= threat.gain + threat.gain_per_radius * bound.radius;
        bound.radius += threat.shift;
        // The loop is branchless, because which rows qualify is unpredictable.
        rows[count] = first_row + index;
        count += 1 - usize::from(bound.lead > 0.0);
    }
    rows.truncate(count);
    rows
}
