//! Finds each row's exact nearest centre from a 16-bit (*quantized*) copy of the rows.
//!
//! Integer arithmetic bounds every score. A centre whose upper bound is below another's lower bound
//! is ruled out. Nearly always one *contender* remains; if several do, they are scored exactly.
//!
//! A *panel* is a group of centres that are scored together. With pruning, each row keeps an upper
//! bound on its scores in each panel, as in Yinyang k-means (Ding and others, 2015). A centre
//! update raises that bound by at most `max Δb_k + max ‖Δa_k‖ · ‖x - o‖` over the panel, and the
//! panel is skipped while its bound stays below the row's best score.

use std::ops::Range;

use fearless_simd::dispatch;
use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::points::Points;
use super::quantized::{NORM, Panel, QuantizedRows, panel_width, reaching, rounding};
use super::scores::Scores;
use crate::error::Result;
use crate::runtime::{Runtime, blocks};

/// What one pass (sweep over the rows) needs to label any block of rows.
pub struct Shortlister<'a> {
    rows: &'a QuantizedRows,
    scores: &'a Scores,
    panels: Vec<Panel>,
    /// For each panel, how far its upper bound rises: a constant, and a coefficient of the row's
    /// quantization step. It is None when no bounds were kept.
    rises: Option<Vec<[f32; 2]>>,
}

/// Bounds on the scores of a block of rows. The tables are (panels, rows).
struct Bounds<'a> {
    rows: Range<usize>,
    /// For each panel and row, an upper bound on the panel's scores.
    uppers: &'a mut [f32],
    /// For each panel and row, a bit mask of the centres that could be the nearest in that panel.
    contenders: Vec<u32>,
    /// For each row, a lower bound on its best score.
    lowers: Vec<f32>,
}

impl<'a> Shortlister<'a> {
    /// `previous` holds the scores for which the kept bounds are valid. Returns None if
    /// `f32` would overflow.
    pub fn new(
        runtime: &Runtime,
        rows: &'a QuantizedRows,
        scores: &'a Scores,
        previous: Option<&Scores>,
    ) -> Result<Option<Self>> {
        let Some(panels) = Panel::all(runtime, scores)? else {
            return Ok(None);
        };
        let rises_since = |old| {
            runtime.map(
                blocks(scores.n_centers(), panel_width(runtime.level)),
                8 * scores.slopes.len(),
                |_, centers| Ok(largest_rise(old, scores, centers)),
            )
        };
        Ok(Some(Self {
            rows,
            scores,
            panels,
            rises: previous.map(rises_since).transpose()?,
        }))
    }

    /// Returns the block's new labels, and the number of scores that had to be computed exactly.
    /// `kept` carries the block's upper bounds between passes, and is empty without pruning.
    pub fn label(
        &self,
        runtime: &Runtime,
        points: &dyn Points,
        rows: Range<usize>,
        labels: &[u32],
        kept: &mut [f32],
    ) -> (Vec<u32>, usize) {
        let (level, width) = (runtime.level, panel_width(runtime.level));
        let (first_row, n_cells) = (rows.start, self.panels.len() * rows.len());
        let mut scratch = vec![0.0; n_cells - kept.len()];
        let mut bounds = Bounds {
            uppers: if kept.is_empty() { &mut scratch } else { kept },
            contenders: vec![0; n_cells],
            lowers: vec![f32::NEG_INFINITY; rows.len()],
            rows,
        };
        dispatch!(level, simd => bound_block(simd, self, labels, &mut bounds));
        let (mut found, doubtful) = dispatch!(level, simd => sole_contenders(simd, &bounds));
        let (rows, centers) = bounds.shortlist(&doubtful, width);
        let exact = points.pair_scores(level, self.scores, &rows, &centers);
        let mut best = vec![f64::NEG_INFINITY; found.len()];
        for ((row, center), score) in rows.iter().zip(centers).zip(exact) {
            if score > best[row - first_row] {
                (best[row - first_row], found[row - first_row]) = (score, center);
            }
        }
        (found, rows.len())
    }
}

fn largest_rise(old: &Scores, new: &Scores, centers: Range<usize>) -> [f32; 2] {
    let rounding = rounding(new.origin.len());
    let (mut offset_rise, mut slope_change) = (f64::NEG_INFINITY, 0.0_f64);
    for center in centers {
        let change = &new.slopes.row(center) - &old.slopes.row(center);
        slope_change = slope_change.max(change.dot(&change).sqrt());
        offset_rise = offset_rise.max(new.offsets[center] - old.offsets[center]);
    }
    [
        offset_rise + rounding * offset_rise.abs(),
        slope_change * NORM * (1.0 + rounding),
    ]
    .map(|rise| rise as f32)
}

/// Brings `bounds` up to date, scoring only the panels that could hold a row's best centre.
#[simd]
fn bound_block<S: Simd>(simd: S, pass: &Shortlister, labels: &[u32], bounds: &mut Bounds) {
    let (rows, width) = (bounds.rows.clone(), 2 * S::f32s::LEN);
    let mut listed: Vec<_> = rows.clone().collect();
    let Some(rises) = &pass.rises else {
        for panel in 0..pass.panels.len() {
            bound_panel(simd, pass, panel, &listed, bounds);
        }
        return;
    };
    for (uppers, [offset_rise, slope_change]) in bounds.uppers.chunks_mut(rows.len()).zip(rises) {
        for (upper, step) in uppers.iter_mut().zip(&pass.rows.steps[rows.clone()]) {
            let raised = *upper + (offset_rise + slope_change * step);
            *upper = raised + 2.0 * f32::EPSILON * raised.abs();
        }
    }
    // Score the panel of each row's previous centre first: it likely gives the best lower bound.
    let own_panel = |row: usize| labels[row - rows.start] as usize / width;
    listed.sort_unstable_by_key(|&row| own_panel(row));
    for members in listed.chunk_by(|&a, &b| own_panel(a) == own_panel(b)) {
        bound_panel(simd, pass, own_panel(members[0]), members, bounds);
    }
    for panel in 0..pass.panels.len() {
        let (uppers, mut count) = (&bounds.uppers[panel * rows.len()..], 0);
        for ((row, upper), lower) in rows.clone().zip(uppers).zip(&bounds.lowers) {
            // The loop is branchless, because which rows qualify is unpredictable.
            listed[count] = row;
            count += usize::from((upper >= lower) & (own_panel(row) != panel));
        }
        bound_panel(simd, pass, panel, &listed[..count], bounds);
    }
}

#[simd]
fn bound_panel<S: Simd>(
    simd: S,
    pass: &Shortlister,
    index: usize,
    rows: &[usize],
    bounds: &mut Bounds,
) {
    let (panel, first_row, n_rows) = (&pass.panels[index], bounds.rows.start, bounds.rows.len());
    let steps = &pass.rows.steps[first_row..][..n_rows];
    let uppers = &mut bounds.uppers[index * n_rows..][..n_rows];
    let contenders = &mut bounds.contenders[index * n_rows..][..n_rows];
    let lowers = &mut bounds.lowers[..n_rows];
    pass.rows.upper_bounds(
        simd,
        panel,
        rows,
        #[inline(always)]
        |row, by_center| {
            let i = row - first_row;
            let upper = by_center[0].max(by_center[1]).reduce_max();
            let lower = upper - (panel.slack[0] + panel.slack[1] * steps[i]);
            uppers[i] = upper;
            contenders[i] = reaching::<S>(by_center, lower) as u32;
            lowers[i] = if lower > lowers[i] { lower } else { lowers[i] };
        },
    );
}

/// Returns each row's label, which is valid if the row has only one contender, and the positions of
/// the rows that have more.
#[simd]
fn sole_contenders<S: Simd>(_: S, bounds: &Bounds) -> (Vec<u32>, Vec<usize>) {
    let (n_rows, width) = (bounds.rows.len(), 2 * S::f32s::LEN as u32);
    let (mut labels, mut bits) = (vec![0; n_rows], vec![0; n_rows]);
    let mut counts = vec![0_u32; n_rows];
    let lowers = &bounds.lowers[..n_rows];
    let tables = bounds
        .uppers
        .chunks_exact(n_rows)
        .zip(bounds.contenders.chunks_exact(n_rows));
    for (panel, (uppers, contenders)) in (0..).zip(tables) {
        for i in 0..n_rows {
            let open = u32::from(uppers[i] >= lowers[i]);
            counts[i] += open;
            labels[i] |= open.wrapping_neg() & (panel * width);
            bits[i] |= open.wrapping_neg() & contenders[i];
        }
    }
    let mut doubtful = Vec::new();
    for i in 0..n_rows {
        labels[i] += bits[i].trailing_zeros();
        // Both counts are at least 1, so a sum of 2 means one panel with one contender.
        if counts[i] + bits[i].count_ones() != 2 {
            doubtful.push(i);
        }
    }
    (labels, doubtful)
}

impl Bounds<'_> {
    /// Lists the (row, contender) pairs of the `doubtful` rows, each row's centres in
    /// ascending order.
    fn shortlist(&self, doubtful: &[usize], panel_width: usize) -> (Vec<usize>, Vec<u32>) {
        let (mut rows, mut centers) = (Vec::new(), Vec::new());
        for &i in doubtful {
            let cells = (i..self.uppers.len()).step_by(self.rows.len()).enumerate();
            for (panel, cell) in cells.filter(|&(_, cell)| self.uppers[cell] >= self.lowers[i]) {
                let mut bits = self.contenders[cell];
                while bits != 0 {
                    rows.push(self.rows.start + i);
                    centers.push((panel * panel_width) as u32 + bits.trailing_zeros());
                    bits &= bits - 1;
                }
            }
        }
        (rows, centers)
    }
}
