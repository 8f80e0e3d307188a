//! Each cluster's running sums: the weighted sum of `x - origin`, then the total weight.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};
use fearless_simd_macros::simd;
use ndarray::{Array2, Zip};

use super::points::{Entry, Points, weight_of};
use crate::error::Result;
use crate::numeric::simd::load;
use crate::runtime::{Runtime, block_rows, blocks, memory};

pub const UNASSIGNED: u32 = u32::MAX;
/// A running sum that shrinks below this fraction of its peak has lost precision, and
/// is recomputed.
const CANCELLED: f64 = 1e-6;

/// A block's update to the sums. It is either a list of rows to add or remove, or a dense matrix to
/// add, whichever is cheaper.
pub enum Change {
    Entries(Vec<Entry>),
    Sums(Array2<f64>),
}

/// The rows, and how they are summed.
#[derive(Clone, Copy)]
pub struct Data<'a> {
    pub points: &'a dyn Points,
    pub weights: Option<&'a [f64]>,
    pub origin: &'a [f64],
    pub n_clusters: usize,
}

/// The rows in a block, and the cost of one pass (sweep over all the rows).
pub fn pass_plan(points: &dyn Points, n_centers: usize) -> (usize, usize) {
    let row_cost = (points.width() + 2) * (n_centers + 8);
    // A block must be long enough that its work exceeds the cost of merging its dense sums.
    let size = block_rows(points.n_rows(), row_cost).max(4 * points.n_columns() / points.width());
    (size, points.n_rows() * row_cost)
}

impl Data<'_> {
    /// Gives the `scored` rows the labels `found`, and lists the resulting updates to the sums.
    pub fn relabel(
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

    /// Recomputes the sums that have lost precision to cancellation, as when an outlier leaves.
    ///
    /// `one_scale` means that the columns share a scale, as under Euclidean distance. Cancellation
    /// is then ignored in a column whose peak is no larger than the cluster's largest sum.
    pub fn recount(
        &self,
        runtime: &Runtime,
        labels: &[u32],
        one_scale: bool,
        sums: &mut Array2<f64>,
        peaks: &mut Array2<f64>,
    ) -> Result<()> {
        let stale = Zip::from(sums.rows_mut())
            .and(peaks.rows_mut())
            .map_collect(|mut sums, mut peaks| {
                let width = sums.len() - 1;
                let largest = sums
                    .iter()
                    .take(width)
                    .fold(0.0, |largest, sum| sum.abs().max(largest));
                let mut stale = false;
                for (column, (peak, sum)) in peaks.iter_mut().zip(&sums).enumerate() {
                    let negligible = one_scale && column < width && *peak <= largest;
                    stale |= !negligible && sum.abs() < CANCELLED * *peak;
                    *peak = peak.max(sum.abs());
                }
                if stale {
                    sums.fill(0.0);
                    peaks.fill(0.0);
                }
                stale
            });
        if !stale.iter().any(|&stale| stale) {
            return Ok(());
        }
        let work = |runtime: &Runtime, rows: Range<usize>| {
            let entry = |row| Entry {
                row,
                cluster: labels[row],
                weight: weight_of(self.weights, row),
            };
            let entries: Vec<_> = rows
                .filter(|&row| stale[labels[row] as usize])
                .map(entry)
                .collect();
            self.change(runtime.level, entries)
        };
        let (size, _) = pass_plan(self.points, self.n_clusters);
        runtime.reduce(blocks(labels.len(), size), 8 * labels.len(), work, |part| {
            self.apply(runtime.level, part, sums);
        })?;
        peaks.zip_mut_with(sums, |peak, sum| *peak = peak.max(sum.abs()));
        Ok(())
    }

    pub fn change(&self, level: Level, entries: Vec<Entry>) -> Result<Change> {
        if entries.len() * self.points.width() <= 2 * self.n_clusters * self.points.n_columns() {
            return Ok(Change::Entries(entries));
        }
        let mut sums = memory::zeros(self.n_clusters, self.points.n_columns() + 1)?;
        self.apply(level, Change::Entries(entries), &mut sums);
        Ok(Change::Sums(sums))
    }

    pub fn apply(&self, level: Level, change: Change, sums: &mut Array2<f64>) {
        match change {
            Change::Entries(entries) if entries.is_empty() => {}
            Change::Entries(entries) => {
                let sums = sums.as_slice_mut().expect("C order");
                self.points.add(level, &entries, self.origin, sums);
            }
            Change::Sums(part) => *sums += &part,
        }
    }
}

/// The positions at which two lists of labels differ. After the first few passes there are few.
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
