//! Computes divergences directly from the rows and centres, which is more precise than deriving
//! them from the scores.

use std::ops::Range;

use ndarray::{Array1, Array2, ArrayView2, Axis, aview1};

use super::divergence::{Divergence, Named};
use super::points::{Points, Targets, weight_of};
use super::scores::overflow;
use crate::error::{Result, require};
use crate::numeric::sum::CompensatedSum;
use crate::runtime::{Runtime, block_rows, blocks, memory};

/// The rough cost, in multiply-adds, of one column's term of a divergence. It covers taking a
/// logarithm or moving the value into a SIMD lane.
const TERM_COST: usize = 16;

/// Computes divergences from fixed centres, and caches the parts that are the same for every row.
pub(super) struct Ruler<'a> {
    points: &'a dyn Points,
    divergence: Divergence<'a>,
    centers: Array2<f64>,
    /// For sparse points, the zero row's divergence from each centre.
    from_zero: Vec<CompensatedSum>,
    /// For a user's divergence, the generator's value and gradient at each centre.
    heights: Vec<f64>,
    gradients: Array2<f64>,
}

impl<'a> Ruler<'a> {
    pub fn new(
        runtime: &Runtime,
        points: &'a dyn Points,
        divergence: Divergence<'a>,
        centers: ArrayView2<f64>,
    ) -> Result<Self> {
        points.check_fits(centers, None)?;
        let (mut from_zero, mut heights, mut gradients) = <(Vec<_>, _, _)>::default();
        match divergence {
            Divergence::Own(generator) => {
                heights = generator.values(centers)?.to_vec();
                gradients = generator.gradients(centers)?;
            }
            Divergence::Named(named) if points.is_sparse() => {
                let zeros = vec![0.0; centers.ncols()];
                for center in centers.rows() {
                    let mut total = CompensatedSum::default();
                    let terms = named.terms(runtime.level, &zeros, &center.to_vec());
                    terms.into_iter().for_each(|term| total.add(term));
                    from_zero.push(total);
                }
            }
            Divergence::Named(_) => {}
        }
        let centers = centers.as_standard_layout().into_owned();
        Ok(Self {
            points,
            divergence,
            centers,
            from_zero,
            heights,
            gradients,
        })
    }

    pub fn targets(&self, named: Named) -> Targets<'_> {
        Targets {
            named,
            centers: self.centers.as_slice().expect("C order"),
            from_zero: &self.from_zero,
        }
    }

    /// The block size and the cost of a pass that compares each row with `centers_per_row` centres.
    pub fn plan(&self, centers_per_row: usize) -> (usize, usize) {
        let row_cost = TERM_COST * self.points.width() * centers_per_row;
        let size = block_rows(self.points.n_rows(), row_cost);
        (size, self.pass_cost(row_cost))
    }

    /// The cost of a pass. It is 0 for a user's generator, to keep the pass on the calling thread.
    pub fn pass_cost(&self, row_cost: usize) -> usize {
        match self.divergence {
            Divergence::Named(_) => self.points.n_rows() * row_cost,
            Divergence::Own(_) => 0,
        }
    }

    /// For each set of labels, computes the divergence of each of `rows` from the centre that the
    /// set assigns to it. `take` receives the set's index and those divergences.
    fn measure<L: AsRef<[u32]>>(
        &self,
        runtime: &Runtime,
        rows: Range<usize>,
        label_sets: impl Iterator<Item = L>,
        mut take: impl FnMut(usize, &[f64]),
    ) -> Result<()> {
        let rows: Vec<_> = rows.collect();
        let mut out = vec![0.0; rows.len()];
        let (mut values, mut heights) = (Array2::default((0, 0)), Array1::default(0));
        if let Divergence::Own(generator) = self.divergence {
            values = self.points.take(&rows)?;
            heights = generator.values(values.view())?;
        }
        for (index, labels) in label_sets.enumerate() {
            let labels = labels.as_ref();
            if let Divergence::Named(named) = self.divergence {
                self.points.divergences(
                    runtime.level,
                    &self.targets(named),
                    &rows,
                    labels,
                    &mut out,
                );
            } else {
                for (i, &label) in labels.iter().enumerate() {
                    out[i] = self.above_tangent(values.row(i).iter(), heights[i], label as usize);
                }
            }
            take(index, &out);
        }
        Ok(())
    }

    /// The divergence of each of `rows` from the centre that `labels` gives it.
    pub fn assigned(
        &self,
        runtime: &Runtime,
        rows: Range<usize>,
        labels: &[u32],
    ) -> Result<Vec<f64>> {
        let mut divergences = Vec::new();
        self.measure(runtime, rows, [labels].into_iter(), |_, found| {
            divergences.extend(found)
        })?;
        Ok(divergences)
    }

    /// The Bregman divergence: the generator at a row, minus its tangent plane at a centre.
    fn above_tangent<'v>(
        &self,
        row: impl Iterator<Item = &'v f64>,
        height: f64,
        center: usize,
    ) -> f64 {
        let steps = row
            .zip(self.centers.row(center))
            .map(|(x, center)| x - center);
        // Skip zero steps, since 0 times an infinite gradient would give NaN.
        let moves = steps
            .zip(self.gradients.row(center))
            .filter(|&(step, _)| step != 0.0);
        let rise: f64 = moves.map(|(step, slope)| step * slope).sum();
        (height - self.heights[center] - rise).clamp(0.0, f64::INFINITY)
    }

    /// Calls `summarise` on each block's rows and their divergences from their assigned centres,
    /// and passes the results to `merge` in block order.
    pub fn reduce<S: Send>(
        &self,
        runtime: &Runtime,
        labels: &[u32],
        summarise: impl Fn(Range<usize>, &[f64]) -> S + Sync,
        merge: impl FnMut(S),
    ) -> Result<()> {
        require(
            labels.len() == self.points.n_rows(),
            "there must be one label a row",
        )?;
        let largest = labels.iter().copied().fold(0, u32::max) as usize;
        require(largest < self.centers.nrows(), "a label has no centre")?;
        let (size, cost) = self.plan(1);
        let work = |runtime: &Runtime, rows: Range<usize>| {
            let found = self.assigned(runtime, rows.clone(), &labels[rows.clone()])?;
            Ok(summarise(rows, &found))
        };
        runtime.reduce(blocks(labels.len(), size), cost, work, merge)
    }
}

/// The weighted sum of the rows' divergences from their centres.
pub fn inertia(
    runtime: &Runtime,
    points: &dyn Points,
    weights: Option<&[f64]>,
    divergence: Divergence,
    centers: ArrayView2<f64>,
    labels: &[u32],
) -> Result<f64> {
    points.check_fits(centers, weights)?;
    let ruler = Ruler::new(
        runtime,
        points,
        divergence,
        divergence.inside(centers)?.view(),
    )?;
    let weighted_sum = |rows: Range<usize>, found: &[f64]| match weights {
        None => aview1(found).sum(),
        Some(_) => rows
            .zip(found)
            .map(|(row, found)| weight_of(weights, row) * found)
            .sum(),
    };
    let mut total = 0.0;
    ruler.reduce(runtime, labels, weighted_sum, |part| total += part)?;
    total.is_finite().then_some(total).ok_or_else(overflow)
}

/// The divergence of every row from every centre. An infinite divergence is returned, not treated
/// as an error.
pub fn pairwise(
    runtime: &Runtime,
    points: &dyn Points,
    divergence: Divergence,
    centers: ArrayView2<f64>,
) -> Result<Array2<f64>> {
    let n_centers = centers.nrows();
    let mut table = memory::zeros(points.n_rows(), n_centers)?;
    let ruler = Ruler::new(runtime, points, divergence, centers)?;
    let (size, cost) = ruler.plan(n_centers);
    // A short block keeps its rows, and its part of the table, in the cache for all centres.
    let size = size.min(384);
    let tasks = blocks(points.n_rows(), size).zip(table.axis_chunks_iter_mut(Axis(0), size));
    runtime.for_each(tasks, cost, |runtime, (rows, mut table)| {
        let n_rows = rows.len();
        let label_sets = (0..n_centers as u32).map(|center| vec![center; n_rows]);
        ruler.measure(runtime, rows, label_sets, |center, found| {
            table.column_mut(center).assign(&aview1(found))
        })?;
        if table.iter().any(|value: &f64| value.is_nan()) {
            Err(overflow())
        } else {
            Ok(())
        }
    })?;
    Ok(table)
}
