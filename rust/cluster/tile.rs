//! The inner loop of scoring. It scores a *tile* of rows, one in each SIMD *lane* (vector element),
//! against a *panel* of four centres at a time.
//!
//! A tile is transposed in registers as it is read, so the full matrix is never copied. Each row's
//! best centre is then found within its own lane, and scattered rows cost no more than
//! consecutive ones.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};
use fearless_simd_macros::simd;

use super::padded::{Padded, Prefetcher, STRIP, filled_up};
use super::points::Scorer;
use super::scores::{Scores, overflow};
use crate::error::{Result, require};
use crate::numeric::simd::{MAX_LANES, Real, Vector};

/// SIMD vectors of rows in a tile. With `PANEL` centres, the sums and operands fill 16 registers.
const HEIGHT: usize = 3;
const PANEL: usize = 4;

/// One column of a tile, or one value for each of its rows.
type Column<T, S> = [Vector<T, S>; HEIGHT];

/// Scores rows that are stored as the float type `T`, computing in the float type `C`.
pub struct TileScorer<'a, T, C> {
    matrix: &'a Padded<'a, T>,
    /// The origin, padded with zeros so that a whole vector can be read at any column.
    origin: Vec<T>,
    /// For each panel of centres, its slopes column by column, then its offsets.
    panels: Vec<[C; PANEL]>,
    n_centers: usize,
    /// The rounding bound that is subtracted from a margin (best score minus second best) when `C`
    /// is less precise than `T`: `lead_error[0] + lead_error[1] * ‖x - origin‖`.
    lead_error: [C; 2],
}

impl<'a, T: Real, C: Real> TileScorer<'a, T, C> {
    pub fn new(matrix: &'a Padded<'a, T>, scores: &Scores) -> Result<Self> {
        let (n_centers, width) = scores.slopes.dim();
        require(
            u32::try_from(n_centers).is_ok(),
            "there are too many centres",
        )?;
        let mut panels = vec![[C::default(); PANEL]; n_centers.div_ceil(PANEL) * (width + 1)];
        let mut finite = true;
        for (index, panel) in panels.chunks_mut(width + 1).enumerate() {
            // Unused slots of the last panel get an offset of minus infinity, so they never win.
            panel[width] = [C::round_from(f64::NEG_INFINITY); PANEL];
            for center in index * PANEL..n_centers.min((index + 1) * PANEL) {
                let slopes = scores.slopes.row(center);
                for (slot, &value) in panel
                    .iter_mut()
                    .zip(slopes.iter().chain([&scores.offsets[center]]))
                {
                    slot[center % PANEL] = C::round_from(value);
                    finite &= slot[center % PANEL].into().is_finite();
                }
            }
        }
        let origin = scores
            .origin
            .iter()
            .map(|&value| T::round_from(value))
            .chain([T::default(); MAX_LANES])
            .collect();
        finite
            .then_some(Self {
                matrix,
                origin,
                panels,
                n_centers,
                lead_error: [C::default(); 2],
            })
            .ok_or_else(overflow)
    }

    pub fn with_lead_error(self, lead_error: [f64; 2]) -> Self {
        let lead_error = lead_error.map(C::round_from);
        Self { lead_error, ..self }
    }

    /// Labels `rows` and, if `LEADS`, writes their margins to `leads`. Returns whether every best
    /// score was finite.
    pub fn find_best<const LEADS: bool>(
        &self,
        level: Level,
        rows: &[usize],
        labels: &mut [u32],
        leads: &mut [f64],
    ) -> bool {
        dispatch!(level, simd => find_best::<_, T, C, LEADS>(simd, self, rows, labels, leads))
    }

    /// Transposes one tile of `rows`, minus the origin, into `tile`, whose length is a
    /// multiple of `STRIP`.
    #[inline(always)]
    fn fill<S: Simd>(
        &self,
        simd: S,
        rows: &[usize],
        tile: &mut [Column<C, S>],
        prefetcher: &mut Prefetcher<T>,
    ) {
        let (lanes, matrix) = (Vector::<C, S>::LEN, self.matrix);
        for (first, strip) in (0..).step_by(STRIP).zip(tile.as_chunks_mut::<STRIP>().0) {
            prefetcher.fetch();
            for part in 0..HEIGHT {
                let (rows, origin) = (&rows[part * lanes..], &self.origin[first..]);
                if matrix.width - first > STRIP / 2 {
                    let columns = matrix.columns::<C, S, STRIP>(simd, rows, first, origin);
                    for j in 0..STRIP {
                        strip[j][part] = columns[j];
                    }
                } else {
                    let columns = matrix.columns::<C, S, { STRIP / 2 }>(simd, rows, first, origin);
                    for j in 0..STRIP / 2 {
                        strip[j][part] = columns[j];
                    }
                }
            }
        }
    }

    /// A prefetcher that spreads the loading of the next tile over the work on the current one.
    fn prefetcher<'r>(&'r self, lanes: usize) -> Prefetcher<'r, T> {
        let n_steps = self.matrix.width.div_ceil(STRIP) + self.n_centers.div_ceil(PANEL);
        Prefetcher::new(self.matrix, HEIGHT * lanes, n_steps)
    }
}

#[inline(always)]
fn splat<T: Real, S: Simd>(simd: S, value: T) -> Column<T, S> {
    [Vector::<T, S>::splat(simd, value); HEIGHT]
}

#[inline(always)]
fn score_panel<T: Real, S: Simd>(
    simd: S,
    tile: &[Column<T, S>],
    panel: &[[T; PANEL]],
) -> [Column<T, S>; PANEL] {
    let mut scores = [splat(simd, T::default()); PANEL];
    for (score, &offset) in scores.iter_mut().zip(&panel[tile.len()]) {
        *score = splat(simd, offset);
    }
    for (column, slopes) in tile.iter().zip(panel) {
        for center in 0..PANEL {
            let slope = Vector::<T, S>::splat(simd, slopes[center]);
            for part in 0..HEIGHT {
                scores[center][part] = column[part].mul_add(slope, scores[center][part]);
            }
        }
    }
    scores
}

/// Writes `convert` of each lane to `out`, stopping early if `out` is shorter than a tile.
#[inline(always)]
fn unpack<T: Real, S: Simd, U>(column: Column<T, S>, out: &mut [U], convert: impl Fn(T) -> U) {
    let lanes = Vector::<T, S>::LEN;
    if let Some(whole) = out.get_mut(..HEIGHT * lanes) {
        for part in 0..HEIGHT {
            let vector = column[part];
            for lane in 0..lanes {
                whole[part * lanes + lane] = convert(vector[lane]);
            }
        }
    } else {
        let spilled = column;
        for (index, out) in out.iter_mut().enumerate() {
            *out = convert(spilled[index / lanes][index % lanes]);
        }
    }
}

#[simd]
fn find_best<S: Simd, T: Real, C: Real, const LEADS: bool>(
    simd: S,
    scorer: &TileScorer<T, C>,
    rows: &[usize],
    labels: &mut [u32],
    leads: &mut [f64],
) -> bool {
    let (height, zero) = (HEIGHT * Vector::<C, S>::LEN, splat(simd, C::default()));
    let width = scorer.matrix.width;
    let (mut tile, mut spare) = (vec![zero; width.next_multiple_of(STRIP)], Vec::new());
    let lowest = splat(simd, C::round_from(f64::NEG_INFINITY));
    let mut prefetcher = scorer.prefetcher(height / HEIGHT);
    let mut finite = true;
    for (index, own) in rows.chunks(height).enumerate() {
        prefetcher.aim(rows, index * height);
        scorer.fill(
            simd,
            filled_up(own, height, &mut spare),
            &mut tile,
            &mut prefetcher,
        );
        let (mut best, mut second, mut label, mut center) = (lowest, lowest, zero, 0);
        for panel in scorer.panels.chunks_exact(width + 1) {
            prefetcher.fetch();
            for scores in score_panel(simd, &tile[..width], panel) {
                let this = Vector::<C, S>::splat(simd, C::from_index(center));
                for part in 0..HEIGHT {
                    if LEADS {
                        second[part] = second[part].max(scores[part].min(best[part]));
                    }
                    label[part] = scores[part].simd_gt(best[part]).select(this, label[part]);
                    best[part] = scores[part].max(best[part]);
                }
                center += 1;
            }
        }
        for part in 0..HEIGHT {
            finite &= best[part].is_finite().all_true();
            // From here on, `best` holds the margin over the second-best score.
            best[part] -= second[part];
        }
        if size_of::<C>() < size_of::<T>() {
            let mut squares = zero;
            for column in &tile[..width] {
                for part in 0..HEIGHT {
                    squares[part] = column[part].mul_add(column[part], squares[part]);
                }
            }
            for part in 0..HEIGHT {
                best[part] -= squares[part].sqrt() * scorer.lead_error[1] + scorer.lead_error[0];
            }
        }
        unpack(label, &mut labels[index * height..], C::to_index);
        if LEADS {
            unpack(best, &mut leads[index * height..], C::into);
        }
    }
    finite
}

#[simd]
fn score_all<S: Simd, T: Real>(
    simd: S,
    scorer: &TileScorer<T, T>,
    rows: &[usize],
    out: &mut [f64],
) {
    let (height, width) = (HEIGHT * Vector::<T, S>::LEN, scorer.matrix.width);
    let (mut tile, mut spare) = (
        vec![splat(simd, T::default()); width.next_multiple_of(STRIP)],
        Vec::new(),
    );
    let mut prefetcher = scorer.prefetcher(height / HEIGHT);
    for (index, own) in rows.chunks(height).enumerate() {
        prefetcher.aim(rows, index * height);
        scorer.fill(
            simd,
            filled_up(own, height, &mut spare),
            &mut tile,
            &mut prefetcher,
        );
        let mut center = 0;
        for panel in scorer.panels.chunks_exact(width + 1) {
            prefetcher.fetch();
            for scores in score_panel(simd, &tile[..width], panel) {
                if center < scorer.n_centers {
                    let out = &mut out[center * rows.len() + index * height..][..own.len()];
                    unpack(scores, out, T::into);
                }
                center += 1;
            }
        }
    }
}

impl<T: Real> Scorer for TileScorer<'_, T, T> {
    fn best(
        &self,
        level: Level,
        rows: &[usize],
        labels: &mut [u32],
        leads: Option<&mut [f64]>,
    ) -> Result<()> {
        let finite = match leads {
            Some(leads) => self.find_best::<true>(level, rows, labels, leads),
            None => self.find_best::<false>(level, rows, labels, &mut []),
        };
        finite.then_some(()).ok_or_else(overflow)
    }

    fn all(&self, level: Level, rows: &[usize], out: &mut [f64]) {
        dispatch!(level, simd => score_all(simd, self, rows, out));
    }
}
