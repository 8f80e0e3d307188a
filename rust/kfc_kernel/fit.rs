//! Fits an exact Gaussian process in each leaf (`cell`) of the k-means tree, with closed-form
//! leave-one-group-out predictions.

use ndarray::Array2;

use super::kernel::Kernel;
use super::partition::{Partition, Region};
use super::process::{Precision, Process};
use super::sample::Sample;
use crate::error::{Result, require};
use crate::runtime::{Runtime, memory};

/// The most rows in a leaf. A leaf of this size is solved in a fraction of a second, which limits
/// how long Ctrl-C takes to act.
pub const MAX_CELL_SIZE: usize = 2560;
/// Leaves solved between two reports of progress.
const CELLS_PER_REPORT: usize = 128;

#[derive(Clone, Copy)]
pub struct Plan<'a> {
    pub kernel: Kernel,
    /// The most rows in a leaf, counting its *halo*: nearby rows of other leaves, included so that
    /// predictions near the border stay accurate.
    pub cell_size: usize,
    /// Which rows get a held-out prediction.
    pub wanted: &'a [bool],
    pub seed: u64,
}

/// The arrays of [`super::Cells`], and the held-out predictions.
pub struct Fitted {
    pub centers: Vec<f32>,
    pub children: Vec<u32>,
    pub bounds: Vec<u32>,
    pub members: Vec<u32>,
    pub coefficients: Vec<f32>,
    /// The leave-one-group-out predictions. A row gets NaN if [`Plan::wanted`] excludes it. It also
    /// gets NaN if its group is over half its leaf, as the rest would be unrepresentative.
    pub held_out: Array2<f32>,
}

/// Partitions the points and solves each leaf. `report` is told how many more rows are done.
pub fn fit(
    runtime: &Runtime,
    sample: &Sample,
    plan: Plan,
    report: &dyn Fn(usize) -> Result<()>,
) -> Result<Fitted> {
    let (n_rows, n_outputs) = (sample.weights.len(), sample.targets.width);
    require(
        plan.wanted.len() == n_rows,
        "each row needs a flag for whether to hold it out",
    )?;
    require(
        (2..=MAX_CELL_SIZE).contains(&plan.cell_size),
        "the cell size is out of range",
    )?;
    let tree = Partition::new(runtime, sample.points, plan.cell_size, plan.seed)?;
    let sizes = tree
        .regions
        .iter()
        .map(|cell| cell.own.len() + cell.halo.len());
    let n_members = sizes.sum::<usize>();
    let mut fitted = Fitted {
        centers: tree.centers,
        children: tree.children,
        bounds: vec![0],
        members: Vec::with_capacity(n_members),
        coefficients: memory::filled(&[n_members, n_outputs], 0.0)?,
        held_out: memory::zeros(n_rows, n_outputs)?,
    };
    fitted.held_out.fill(f32::NAN);
    for regions in tree.regions.chunks(CELLS_PER_REPORT) {
        runtime.reduce(
            regions.iter(),
            // The cost leaves out one leaf, since a single leaf gains nothing from another thread.
            (regions.len() - 1) * plan.cell_size.pow(3) / 6,
            |runtime, region| Cell::solve(runtime, sample, plan, region),
            |cell| fitted.append(cell),
        )?;
        report(regions.iter().map(|region| region.own.len()).sum())?;
    }
    Ok(fitted)
}

impl Fitted {
    fn append(&mut self, cell: Cell) {
        let n_outputs = self.held_out.ncols();
        let start = self.members.len() * n_outputs;
        self.coefficients[start..][..cell.coefficients.len()].copy_from_slice(&cell.coefficients);
        self.members.extend(cell.members);
        self.bounds.push(self.members.len() as u32);
        for (&row, values) in cell.answered.iter().zip(cell.held_out.chunks(n_outputs)) {
            self.held_out
                .row_mut(row as usize)
                .assign(&ndarray::aview1(values));
        }
    }
}

#[derive(Default)]
struct Cell {
    members: Vec<u32>,
    /// A row for each of `members`.
    coefficients: Vec<f32>,
    /// The rows that have a held-out prediction.
    answered: Vec<u32>,
    /// A row for each of `answered`.
    held_out: Vec<f32>,
}

impl Cell {
    fn solve(runtime: &Runtime, sample: &Sample, plan: Plan, region: &Region) -> Result<Self> {
        if region.own.is_empty() {
            return Ok(Self::default());
        }
        let group = |row: u32| sample.groups[row as usize];
        let mut wanted = region.own.clone();
        wanted.retain(|&row| plan.wanted[row as usize]);
        let mut leaving: Vec<_> = wanted.iter().map(|&row| group(row)).collect();
        leaving.sort_unstable();

        // Rows that will be left out come last, group by group: only their block of K⁻¹ is needed.
        let halo = region.halo.iter().map(|&(_, row)| row);
        let (mut last, mut members): (Vec<_>, Vec<_>) = (region.own.iter().copied().chain(halo))
            .partition(|&row| leaving.binary_search(&group(row)).is_ok());
        last.sort_unstable_by_key(|&row| (group(row), row));
        let n_first = members.len();
        members.extend(&last);

        let process = Process::fit(runtime.level, sample, &members, plan.kernel)?;
        let inverse = process.inverse_factor(last.len());
        let mut errors = process.coefficients.subrows(n_first, last.len()).to_owned();
        let (mut answered, mut held_out, mut end) = (Vec::new(), Vec::new(), 0);
        for rows in last.chunk_by(|&a, &b| group(a) == group(b)) {
            let start = end;
            end += rows.len();
            if 2 * rows.len() > members.len() {
                continue;
            }
            Precision::new(&inverse, start, rows.len())?
                .solve(errors.subrows_mut(start, rows.len()));
            for (i, &row) in (start..).zip(rows) {
                if wanted.binary_search(&row).is_ok() {
                    let pairs = sample
                        .targets
                        .row(row as usize)
                        .iter()
                        .zip(errors.row(i).iter());
                    held_out.extend(pairs.map(|(target, error)| target - error));
                    answered.push(row);
                }
            }
        }
        let coefficients = process
            .coefficients
            .row_iter()
            .flat_map(|row| row.iter().copied());
        Ok(Self {
            members,
            coefficients: coefficients.collect(),
            answered,
            held_out,
        })
    }
}
