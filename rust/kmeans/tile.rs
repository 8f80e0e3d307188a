//! The scoring kernel: rows across the SIMD lanes, four centres at a time.
//!
//! A tile of rows is transposed in registers as it is read, so the data is never copied, a row's
//! best centre needs no work across lanes, and scattered rows cost no more than consecutive ones.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};
use fearless_simd_macros::simd;

use super::padded::{Padded, columns, filled_up};
use super::points::Scorer;
use super::scores::{Scores, overflow};
use crate::error::{Result, require};
use crate::numeric::simd::{Real, Vector, prefetch};

/// Vectors of rows in a tile. With `PANEL` centres, the sums and operands fill 16 registers.
const HEIGHT: usize = 3;
const PANEL: usize = 4;

/// One column of a tile, or one value for each of its rows.
type Column<T, S> = [Vector<T, S>; HEIGHT];

pub struct TileScorer<'a, T> {
    matrix: &'a Padded<'a, T>,
    origin: Vec<T>,
    /// For each panel of centres, its slopes column by column, then its offsets.
    panels: Vec<[T; PANEL]>,
    n_centers: usize,
}

impl<'a, T: Real> TileScorer<'a, T> {
    pub fn new(matrix: &'a Padded<'a, T>, scores: &Scores) -> Result<Self> {
        let (n_centers, width) = scores.slopes.dim();
        require(
            u32::try_from(n_centers).is_ok(),
            "there are too many centres",
        )?;
        let mut panels = vec![[T::default(); PANEL]; n_centers.div_ceil(PANEL) * (width + 1)];
        let mut finite = true;
        for (index, panel) in panels.chunks_mut(width + 1).enumerate() {
            // A last panel's spare centres can never win.
            panel[width] = [T::round_from(f64::NEG_INFINITY); PANEL];
            for center in index * PANEL..n_centers.min((index + 1) * PANEL) {
                let slopes = scores.slopes.row(center);
                for (slot, &value) in panel
                    .iter_mut()
                    .zip(slopes.iter().chain([&scores.offsets[center]]))
                {
                    slot[center % PANEL] = T::round_from(value);
                    finite &= slot[center % PANEL].into().is_finite();
                }
            }
        }
        let origin = scores
            .origin
            .iter()
            .map(|&value| T::round_from(value))
            .collect();
        finite
            .then_some(Self {
                matrix,
                origin,
                panels,
                n_centers,
            })
            .ok_or_else(overflow)
    }

    #[inline(always)]
    fn panel(&self, index: usize) -> &[[T; PANEL]] {
        &self.panels[index * (self.matrix.width + 1)..][..=self.matrix.width]
    }

    /// Fills `tile` with a tile's height of `rows`, less the origin.
    #[inline(always)]
    fn fill<S: Simd>(&self, simd: S, rows: &[usize], tile: &mut [Column<T, S>]) {
        let (lanes, width) = (Vector::<T, S>::LEN, self.matrix.width);
        let (origin, tile) = (&self.origin[..width], &mut tile[..width]);
        for part in 0..HEIGHT {
            let rows = self.matrix.rows(&rows[part * lanes..], lanes);
            let mut first = 0;
            while first < width {
                let square = columns(simd, &rows, first);
                for j in 0..lanes {
                    if first + j < width {
                        tile[first + j][part] = square[j] - origin[first + j];
                    }
                }
                first += lanes;
            }
        }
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

/// Writes `convert` of each lane to `out`, as far as that goes.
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

/// Returns whether every best score was finite.
#[simd]
fn find_best<S: Simd, T: Real, const LEADS: bool>(
    simd: S,
    scorer: &TileScorer<T>,
    rows: &[usize],
    labels: &mut [u32],
    leads: &mut [f64],
) -> bool {
    let (height, width) = (HEIGHT * Vector::<T, S>::LEN, scorer.origin.len());
    let (mut tile, mut spare) = (vec![splat(simd, T::default()); width], Vec::new());
    let lowest = splat(simd, T::round_from(f64::NEG_INFINITY));
    let mut finite = true;
    // Memory would lie idle while a tile is scored, so each panel asks for some of the next tile.
    let n_panels = scorer.n_centers.div_ceil(PANEL);
    let fetched_per_panel = if n_panels * width < 64 {
        0
    } else {
        height.div_ceil(n_panels)
    };
    let mut upcoming = rows.get(height..).unwrap_or_default().iter();
    for (index, rows) in rows.chunks(height).enumerate() {
        let mut unfetched = height;
        scorer.fill(simd, filled_up(rows, height, &mut spare), &mut tile);
        let (mut best, mut second, mut label) = (lowest, lowest, splat(simd, T::from_index(0)));
        let mut center = 0;
        for panel in 0..n_panels {
            for &row in upcoming.by_ref().take(fetched_per_panel.min(unfetched)) {
                prefetch(&scorer.matrix.values[row * width..][..width]);
                unfetched -= 1;
            }
            for scores in score_panel(simd, &tile, scorer.panel(panel)) {
                let this = Vector::<T, S>::splat(simd, T::from_index(center));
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
            best[part] -= second[part];
        }
        unpack(label, &mut labels[index * height..], T::to_index);
        if LEADS {
            unpack(best, &mut leads[index * height..], T::into);
        }
    }
    finite
}

#[simd]
fn score_all<S: Simd, T: Real>(simd: S, scorer: &TileScorer<T>, rows: &[usize], out: &mut [f64]) {
    let (height, width, n_rows) = (
        HEIGHT * Vector::<T, S>::LEN,
        scorer.origin.len(),
        rows.len(),
    );
    let (mut tile, mut spare) = (vec![splat(simd, T::default()); width], Vec::new());
    for (index, rows) in rows.chunks(height).enumerate() {
        scorer.fill(simd, filled_up(rows, height, &mut spare), &mut tile);
        let mut center = 0;
        for panel in 0..scorer.n_centers.div_ceil(PANEL) {
            for scores in score_panel(simd, &tile, scorer.panel(panel)) {
                if center < scorer.n_centers {
                    unpack(
                        scores,
                        &mut out[center * n_rows + index * height..][..rows.len()],
                        T::into,
                    );
                }
                center += 1;
            }
        }
    }
}

impl<T: Real> Scorer for TileScorer<'_, T> {
    fn best(
        &self,
        level: Level,
        rows: &[usize],
        labels: &mut [u32],
        leads: Option<&mut [f64]>,
    ) -> Result<()> {
        let finite = match leads {
            Some(leads) => {
                dispatch!(level, simd => find_best::<_, T, true>(simd, self, rows, labels, leads))
            }
            None => {
                dispatch!(level, simd => find_best::<_, T, false>(simd, self, rows, labels, &mut []))
            }
        };
        finite.then_some(()).ok_or_else(overflow)
    }

    fn all(&self, level: Level, rows: &[usize], out: &mut [f64]) {
        dispatch!(level, simd => score_all(simd, self, rows, out));
    }
}
