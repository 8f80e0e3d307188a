//! Lloyd's iteration, over rows that may be in memory or spread over several machines.

use ndarray::{Array2, ArrayView2};

use super::dense::Dense;
use super::distances::{Ruler, inertia};
use super::divergence::Divergence;
use super::points::{Points, weight_of};
use super::scores::overflow;
use crate::error::{Result, require};
use crate::runtime::Runtime;

/// The operations that Lloyd's iteration needs from the rows, wherever they are stored.
pub trait Rows {
    /// Assigns each row to its nearest centre. Returns one row for each cluster, which holds the
    /// weighted sum of `x - origin` and then the total weight.
    fn sums(&mut self, runtime: &Runtime, centers: ArrayView2<f64>) -> Result<Array2<f64>>;

    /// After `sums`, the `count` rows of positive weight that are farthest from their centres,
    /// farthest first.
    fn farthest(
        &mut self,
        runtime: &Runtime,
        centers: ArrayView2<f64>,
        count: usize,
    ) -> Result<Vec<FarRow>>;

    /// The nearest value that the rows' type can hold.
    fn round(&self, value: f64) -> f64;
}

pub struct FarRow {
    pub divergence: f64,
    pub cluster: usize,
    pub weight: f64,
    pub values: Vec<f64>,
}

#[derive(Clone, Copy)]
pub struct Stop {
    pub max_iter: usize,
    /// Stop once the summed divergence of the new centres from the old is at most this. With 0,
    /// stop only when no centre moves.
    pub shift: f64,
}

pub struct Solution {
    pub centers: Array2<f64>,
    pub n_iter: usize,
}

pub fn lloyd(
    runtime: &Runtime,
    rows: &mut dyn Rows,
    divergence: Divergence,
    origin: &[f64],
    start: Array2<f64>,
    stop: Stop,
) -> Result<Solution> {
    let (n_clusters, width) = start.dim();
    require(
        origin.len() == width,
        "the centres and the origin differ in width",
    )?;
    let (least, greatest, _) = divergence.with_same_domain().domain();
    let (mut centers, mut n_iter) = (start, 0);
    while n_iter < stop.max_iter {
        n_iter += 1;
        let mut sums = rows.sums(runtime, centers.view())?;
        require(
            sums.dim() == (n_clusters, width + 1),
            "the sums do not match the centres",
        )?;
        if !sums.iter().all(|sum| sum.is_finite()) {
            return Err(overflow());
        }
        let empty: Vec<_> = (0..n_clusters)
            .filter(|&k| sums[[k, width]] <= 0.0)
            .collect();
        let mut moved = centers.as_standard_layout().into_owned();
        if !empty.is_empty() {
            let farthest = rows.farthest(runtime, centers.view(), empty.len())?;
            refill(&mut moved, &mut sums, origin, &empty, farthest)?;
        }
        for (mut center, sums) in moved.rows_mut().into_iter().zip(sums.rows()) {
            if sums[width] > 0.0 {
                for ((center, sum), origin) in center.iter_mut().zip(sums).zip(origin) {
                    *center = rows.round((origin + sum / sums[width]).clamp(least, greatest));
                }
            }
        }
        let settled = moved == centers
            || stop.shift > 0.0 && shift(runtime, divergence, &moved, &centers)? <= stop.shift;
        centers = moved;
        if settled {
            break;
        }
    }
    Ok(Solution { centers, n_iter })
}

/// [`Rows::farthest`] for rows in memory.
pub(super) fn farthest(
    runtime: &Runtime,
    points: &dyn Points,
    weights: Option<&[f64]>,
    divergence: Divergence,
    centers: ArrayView2<f64>,
    labels: &[u32],
    count: usize,
) -> Result<Vec<FarRow>> {
    let keep_farthest = |rows: &mut Vec<(f64, usize)>| {
        let farther = |a: &(f64, usize), b: &(f64, usize)| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1));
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
        divergence,
        divergence.inside(centers)?.view(),
    )?
    .reduce(
        runtime,
        labels,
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
            cluster: labels[row] as usize,
            weight: weight_of(weights, row),
            values,
        })
    };
    farthest.into_iter().map(far_row).collect()
}

/// Moves each empty cluster's centre to one of the `farthest` rows, and removes that row from the
/// sums of its old cluster.
fn refill(
    centers: &mut Array2<f64>,
    sums: &mut Array2<f64>,
    origin: &[f64],
    empty: &[usize],
    farthest: Vec<FarRow>,
) -> Result<()> {
    let width = origin.len();
    let mut empty = empty.iter();
    for row in farthest {
        require(
            row.cluster < centers.nrows() && row.values.len() == width,
            "a far row does not fit",
        )?;
        // Skip a row that equals its centre up to rounding. It would otherwise alternate between
        // the two clusters.
        let mut cells = row.values.iter().zip(centers.row(row.cluster)).zip(origin);
        let apart = cells.any(|((x, center), origin)| {
            (x - center).abs() > 1e-12 * (x - origin).abs() + 2.0 * f64::EPSILON * x.abs()
        });
        let Some(&cluster) = apart.then(|| empty.next()).flatten() else {
            continue;
        };
        centers
            .row_mut(cluster)
            .assign(&ndarray::aview1(&row.values));
        let mut donor = sums.row_mut(row.cluster);
        if donor[width] > row.weight * (1.0 + 1e-9) {
            for j in 0..width {
                donor[j] -= row.weight * (row.values[j] - origin[j]);
            }
            donor[width] -= row.weight;
        } else {
            // The donor cluster is now empty, so it keeps its centre for this iteration.
            donor[width] = 0.0;
        }
    }
    Ok(())
}

fn shift(
    runtime: &Runtime,
    divergence: Divergence,
    new: &Array2<f64>,
    old: &Array2<f64>,
) -> Result<f64> {
    let new_points = Dense::new(new.as_slice().expect("C order"), new.ncols())?;
    let labels: Vec<_> = (0..new.nrows() as u32).collect();
    inertia(runtime, &new_points, None, divergence, old.view(), &labels)
}
