//! Points in compressed sparse rows, at a cost proportional to the stored values.

use std::ops::Range;

use fearless_simd::{Level, Simd, dispatch};
use fearless_simd_macros::simd;
use ndarray::ArrayView2;

use super::points::{Entry, Points, Scorer, Survey, Targets};
use super::scores::{Scores, overflow};
use crate::error::{Result, require};

pub struct Sparse<'a> {
    values: &'a [f64],
    columns: &'a [i32],
    starts: &'a [i64],
    n_columns: usize,
}

/// The point that is subtracted from each row. It is zero except in columns where most rows are
/// non-zero, so `x - origin` is still sparse.
struct Origin {
    values: Vec<f64>,
    /// The columns in which the origin is not zero.
    shifted: Vec<usize>,
}

impl Origin {
    fn new(values: &[f64]) -> Self {
        Self {
            values: values.to_vec(),
            shifted: (0..values.len()).filter(|&j| values[j] != 0.0).collect(),
        }
    }
}

impl<'a> Sparse<'a> {
    /// SciPy's `data`, `indices` and `indptr`, with each row's columns in strictly rising order.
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

    /// Visits the entries of `x - origin` that can be non-zero.
    #[inline(always)]
    fn centered(&self, row: usize, origin: &Origin, mut visit: impl FnMut(usize, f64)) {
        if origin.shifted.is_empty() {
            return self.row(row).for_each(|(j, value)| visit(j, value));
        }
        let mut shifted = origin.shifted.iter().copied().peekable();
        for (column, value) in self.row(row) {
            while let Some(j) = shifted.next_if(|&j| j < column) {
                visit(j, -origin.values[j]);
            }
            shifted.next_if_eq(&column);
            visit(column, value - origin.values[column]);
        }
        shifted.for_each(|j| visit(j, -origin.values[j]));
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
        let mut unstored = vec![rows.len(); self.n_columns];
        for (column, value) in rows.flat_map(|row| self.row(row)) {
            survey.include(column, value, value, value);
            unstored[column] = unstored[column].saturating_sub(1);
        }
        for column in (0..self.n_columns).filter(|&column| unstored[column] > 0) {
            survey.include(column, 0.0, 0.0, 0.0);
        }
        survey
    }

    fn scorer(&self, scores: &Scores) -> Result<Box<dyn Scorer + '_>> {
        <dyn Points>::check_width(self, scores.origin.len())?;
        let slopes = scores.slopes.t().iter().copied().collect();
        Ok(Box::new(SparseScorer {
            points: self,
            slopes,
            offsets: scores.offsets.to_vec(),
            origin: Origin::new(&scores.origin),
        }))
    }

    fn pair_scores(&self, _: Level, scores: &Scores, rows: &[usize], centers: &[u32]) -> Vec<f64> {
        let origin = Origin::new(&scores.origin);
        let score = |(&row, &center): (&usize, &u32)| {
            let (slopes, mut score) = (
                scores.slopes.row(center as usize),
                scores.offsets[center as usize],
            );
            self.centered(row, &origin, |column, value| {
                score += value * slopes[column]
            });
            score
        };
        rows.iter().zip(centers).map(score).collect()
    }

    fn add(&self, _: Level, entries: &[Entry], origin: &[f64], sums: &mut [f64]) {
        let origin = Origin::new(origin);
        for entry in entries {
            let sums = &mut sums[entry.cluster as usize * (self.n_columns + 1)..];
            self.centered(entry.row, &origin, |column, value| {
                sums[column] += entry.weight * value
            });
            sums[self.n_columns] += entry.weight;
        }
    }

    fn add_shares(
        &self,
        _: Level,
        rows: Range<usize>,
        shares: ArrayView2<f64>,
        origin: &[f64],
        sums: &mut [f64],
    ) {
        let origin = Origin::new(origin);
        for (shares, sums) in shares
            .rows()
            .into_iter()
            .zip(sums.chunks_mut(self.n_columns + 1))
        {
            for (row, &share) in rows.clone().zip(shares).filter(|&(_, &share)| share > 0.0) {
                self.centered(row, &origin, |column, value| sums[column] += share * value);
            }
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
        // Start from the zero row's divergence, and replace the terms of the stored columns.
        for ((&row, &label), out) in rows.iter().zip(labels).zip(out) {
            let center = &to.centers[label as usize * self.n_columns..];
            let (centers, values): (Vec<_>, Vec<_>) =
                self.row(row).map(|(j, value)| (center[j], value)).unzip();
            let mut total = to.from_zero[label as usize];
            let zeros = to.named.terms(level, &vec![0.0; values.len()], &centers);
            zeros.into_iter().for_each(|term| total.add(-term));
            *out = total.value().max(0.0)
                + to.named.terms(level, &values, &centers).iter().sum::<f64>();
        }
    }
}

struct SparseScorer<'a> {
    points: &'a Sparse<'a>,
    /// (columns, centres), so that a stored value reads its slopes for all centres contiguously.
    slopes: Vec<f64>,
    offsets: Vec<f64>,
    origin: Origin,
}

#[simd]
fn score_row<S: Simd>(_: S, scorer: &SparseScorer, row: usize, scores: &mut [f64]) {
    scores.copy_from_slice(&scorer.offsets);
    scorer.points.centered(
        row,
        &scorer.origin,
        #[inline(always)]
        |column, value| {
            let slopes = &scorer.slopes[column * scores.len()..];
            for (score, slope) in scores.iter_mut().zip(slopes) {
                *score += value * slope;
            }
        },
    );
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
