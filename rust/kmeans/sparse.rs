//! Points in compressed sparse rows, at a cost proportional to the stored values.

use std::ops::Range;

use fearless_simd::{Level, Simd, dispatch};
use fearless_simd_macros::simd;

use super::points::{Entry, Points, Scorer, Survey, Targets};
use super::scores::{Scores, overflow};
use crate::error::{Result, require};

pub struct Sparse<'a> {
    values: &'a [f64],
    columns: &'a [i32],
    starts: &'a [i64],
    n_columns: usize,
}

impl<'a> Sparse<'a> {
    /// SciPy's `data`, `indices` and `indptr`, with no column twice in a row.
    pub fn new(
        values: &'a [f64],
        columns: &'a [i32],
        starts: &'a [i64],
        n_columns: usize,
    ) -> Result<Self> {
        let sound = n_columns > 0
            && values.len() == columns.len()
            && starts.first() == Some(&0)
            && starts.last() == Some(&(values.len() as i64))
            && starts.is_sorted()
            && columns.iter().all(|&column| (column as usize) < n_columns);
        require(
            sound,
            "the sparse matrix is malformed; run its check_format method",
        )?;
        Ok(Self {
            values,
            columns,
            starts,
            n_columns,
        })
    }

    #[inline(always)]
    fn row(&self, row: usize) -> impl Iterator<Item = (usize, f64)> {
        let stored = self.starts[row] as usize..self.starts[row + 1] as usize;
        let columns = self.columns[stored.clone()]
            .iter()
            .map(|&column| column as usize);
        columns.zip(self.values[stored].iter().copied())
    }
}

impl Points for Sparse<'_> {
    fn n_rows(&self) -> usize {
        self.starts.len() - 1
    }

    fn n_columns(&self) -> usize {
        self.n_columns
    }

    fn width(&self) -> usize {
        self.values.len() / self.n_rows().max(1) + 1
    }

    fn is_sparse(&self) -> bool {
        true
    }

    fn epsilon(&self) -> f64 {
        f64::EPSILON
    }

    fn round(&self, value: f64) -> f64 {
        value
    }

    fn write_row(&self, row: usize, out: &mut [f64]) {
        self.row(row)
            .for_each(|(column, value)| out[column] = value);
    }

    fn survey(&self, _: Level, rows: Range<usize>) -> Survey {
        let mut survey = Survey::empty(self.n_columns);
        (0..self.n_columns).for_each(|column| survey.include(column, 0.0, 0.0, 0.0));
        for (column, value) in rows.flat_map(|row| self.row(row)) {
            survey.include(column, value, value, value);
        }
        survey
    }

    fn scorer(&self, scores: &Scores) -> Result<Box<dyn Scorer + '_>> {
        require(
            scores.origin.len() == self.n_columns,
            "the centres and the rows differ in width",
        )?;
        let offsets = &scores.offsets - scores.slopes.dot(&ndarray::aview1(&scores.origin));
        let slopes = scores.slopes.t().iter().copied().collect();
        Ok(Box::new(SparseScorer {
            points: self,
            slopes,
            offsets: offsets.to_vec(),
        }))
    }

    fn add(&self, _: Level, entries: &[Entry], _: &[f64], sums: &mut [f64]) {
        for entry in entries {
            let sums = &mut sums[entry.cluster as usize * (self.n_columns + 1)..];
            self.row(entry.row)
                .for_each(|(column, value)| sums[column] += entry.weight * value);
            sums[self.n_columns] += entry.weight;
        }
    }

    fn divergences(
        &self,
        level: Level,
        to: &Targets,
        rows: &[usize],
        labels: &[u32],
        out: &mut [f64],
    ) {
        // Start from the zero row's divergence, and exchange the stored columns' terms.
        for ((&row, &label), out) in rows.iter().zip(labels).zip(out) {
            let center = &to.centers[label as usize * self.n_columns..];
            let (centers, values): (Vec<_>, Vec<_>) =
                self.row(row).map(|(j, value)| (center[j], value)).unzip();
            let total =
                |values: &[f64]| to.named.terms(level, values, &centers).iter().sum::<f64>();
            let unstored = to.from_zero[label as usize] - total(&vec![0.0; values.len()]);
            *out = unstored.max(0.0) + total(&values);
        }
    }
}

struct SparseScorer<'a> {
    points: &'a Sparse<'a>,
    /// Column by column, so that a stored value meets every centre in one run.
    slopes: Vec<f64>,
    offsets: Vec<f64>,
}

#[simd]
fn score_row<S: Simd>(_: S, scorer: &SparseScorer, row: usize, scores: &mut [f64]) {
    scores.copy_from_slice(&scorer.offsets);
    for (column, value) in scorer.points.row(row) {
        let slopes = &scorer.slopes[column * scores.len()..];
        for (score, slope) in scores.iter_mut().zip(slopes) {
            *score += value * slope;
        }
    }
}

impl Scorer for SparseScorer<'_> {
    fn best(
        &self,
        level: Level,
        rows: &[usize],
        labels: &mut [u32],
        mut leads: Option<&mut [f64]>,
    ) -> Result<()> {
        let mut scores = self.offsets.clone();
        for (index, &row) in rows.iter().enumerate() {
            dispatch!(level, simd => score_row(simd, self, row, &mut scores));
            let (mut best, mut second) = (f64::NEG_INFINITY, f64::NEG_INFINITY);
            for (center, &score) in scores.iter().enumerate() {
                second = second.max(score.min(best));
                if score > best {
                    (best, labels[index]) = (score, center as u32);
                }
            }
            if !best.is_finite() {
                return Err(overflow());
            }
            if let Some(leads) = &mut leads {
                leads[index] = best - second;
            }
        }
        Ok(())
    }

    fn all(&self, level: Level, rows: &[usize], out: &mut [f64]) {
        let mut scores = self.offsets.clone();
        for (index, &row) in rows.iter().enumerate() {
            dispatch!(level, simd => score_row(simd, self, row, &mut scores));
            for (center, &score) in scores.iter().enumerate() {
                out[center * rows.len() + index] = score;
            }
        }
    }
}
