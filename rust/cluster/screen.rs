//! Exact `f64` labels at nearly the speed of `f32`.
//!
//! Rows are scored in `f32` first. If a row's margin (best score minus second best) exceeds the
//! bound on rounding error, its label is certain. Only the few other rows are scored in `f64`.

use fearless_simd::Level;

use super::padded::Padded;
use super::points::Scorer;
use super::scores::Scores;
use super::tile::TileScorer;
use crate::error::Result;
use crate::numeric::simd::Real;

/// Screening is skipped below this many multiply-adds per row. Reading the row then takes most of
/// the time, so `f32` saves nothing.
const WORTH_SCREENING: usize = 200;
/// Rows screened between checks of how many needed `f64`. Screening stops if a quarter did.
const BATCH: usize = 768;

struct Screen<'a, T> {
    rough: TileScorer<'a, T, f32>,
    exact: TileScorer<'a, T, T>,
}

/// Returns the fastest scorer whose labels equal those computed in the precision of `T`.
pub fn scorer<'a, T: Real>(matrix: &'a Padded<T>, scores: &Scores) -> Result<Box<dyn Scorer + 'a>> {
    let exact = TileScorer::new(matrix, scores)?;
    if size_of::<T>() == size_of::<f32>() || scores.slopes.len() < WORTH_SCREENING {
        return Ok(Box::new(exact));
    }
    // Skip screening if the slopes or offsets are extreme. Otherwise an `f32` score can overflow
    // only if the row's squared norm does too, and that row is rescored in `f64`.
    let (steepest, highest) = scores.extremes();
    if !(1e-15..1e15).contains(&steepest) || highest > 1e30 {
        return Ok(Box::new(exact));
    }
    // A margin carries the rounding error of two dot products. The 1e-15 term covers underflow.
    let rounding = 1.01 * (matrix.width + 4) as f64 * <f32 as Real>::EPSILON;
    let error = [rounding * (highest + 1e-15 * steepest), rounding * steepest];
    let rough = TileScorer::new(matrix, scores)?.with_lead_error(error);
    Ok(Box::new(Screen { rough, exact }))
}

impl<T: Real> Screen<'_, T> {
    /// Labels `rows`, and returns how many needed `f64`.
    fn screen(
        &self,
        level: Level,
        rows: &[usize],
        labels: &mut [u32],
        leads: &mut [f64],
    ) -> Result<usize> {
        self.rough.find_best::<true>(level, rows, labels, leads);
        let settled = |&index: &usize| leads[index] > 0.0;
        let doubtful: Vec<_> = (0..rows.len()).filter(|index| !settled(index)).collect();
        if !doubtful.is_empty() {
            let again: Vec<_> = doubtful.iter().map(|&index| rows[index]).collect();
            let (mut found, mut exact) = (vec![0; again.len()], vec![0.0; again.len()]);
            self.exact
                .best(level, &again, &mut found, Some(&mut exact))?;
            for ((&index, label), lead) in doubtful.iter().zip(found).zip(exact) {
                (labels[index], leads[index]) = (label, lead);
            }
        }
        Ok(doubtful.len())
    }
}

impl<T: Real> Scorer for Screen<'_, T> {
    fn best(
        &self,
        level: Level,
        rows: &[usize],
        labels: &mut [u32],
        mut leads: Option<&mut [f64]>,
    ) -> Result<()> {
        let (mut scratch, mut pays) = ([0.0; BATCH], true);
        for (index, (rows, labels)) in rows.chunks(BATCH).zip(labels.chunks_mut(BATCH)).enumerate()
        {
            let leads = leads
                .as_mut()
                .map(|leads| &mut leads[index * BATCH..][..rows.len()]);
            if pays {
                let leads = leads.unwrap_or(&mut scratch[..rows.len()]);
                pays = 4 * self.screen(level, rows, labels, leads)? < rows.len();
            } else {
                self.exact.best(level, rows, labels, leads)?;
            }
        }
        Ok(())
    }

    fn all(&self, level: Level, rows: &[usize], out: &mut [f64]) {
        self.exact.all(level, rows, out);
    }
}
