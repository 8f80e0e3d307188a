//! The SIMD implementations of [`super::Dense`]'s methods. Scoring against all centres is
//! in `tile`.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;
use ndarray::{ArrayView2, Axis};

use super::padded::{Padded, STRIP, filled_up, widen};
use super::points::{Entry, Targets};
use super::scores::Scores;
use crate::numeric::simd::{MAX_LANES, Real, Vector, load, prefetch, store};

/// Scores each row against its entry of `centers`, one pair in each SIMD lane. The operations are
/// in the same order as in `tile`, so the scores are bitwise identical.
#[simd]
pub fn pair_scores<S: Simd, T: Real>(
    simd: S,
    points: &Padded<T>,
    scores: &Scores,
    rows: &[usize],
    centers: &[u32],
) -> Vec<f64> {
    let (lanes, width) = (Vector::<T, S>::LEN, points.width);
    let slopes = Padded::new(scores.slopes.as_slice().expect("C order"), width);
    let mut origin: Vec<_> = scores.origin.iter().map(|&x| T::round_from(x)).collect();
    origin.resize(width + MAX_LANES, T::default());
    let (mut out, mut spare) = (Vec::with_capacity(rows.len() + lanes), Vec::new());
    for (index, (own, centers)) in rows.chunks(lanes).zip(centers.chunks(lanes)).enumerate() {
        for &row in rows.iter().skip((index + 1) * lanes).take(lanes) {
            prefetch(&points.row(row)[..width.min(64)]);
        }
        let own = filled_up(own, lanes, &mut spare);
        let mut labels = [0; MAX_LANES];
        for (label, &center) in labels.iter_mut().zip(centers) {
            *label = center as usize;
        }
        let mut total = Vector::<T, S>::from_fn(simd, |j| T::round_from(scores.offsets[labels[j]]));
        for first in (0..width).step_by(STRIP) {
            let values = points.columns::<T, S, STRIP>(simd, own, first, &origin[first..]);
            let slopes = slopes.columns::<T, S, STRIP>(simd, &labels, first, &[0.0; MAX_LANES]);
            for j in 0..STRIP {
                if first + j < width {
                    total = values[j].mul_add(slopes[j], total);
                }
            }
        }
        out.extend(total.as_slice().iter().map(|&score| score.into()));
    }
    out.truncate(rows.len());
    out
}

#[simd]
pub fn add<S: Simd, T: Real>(
    simd: S,
    points: &Padded<T>,
    entries: &[Entry],
    origin: &[f64],
    sums: &mut [f64],
) {
    let (lanes, width) = (S::f64s::LEN, points.width);
    let origin = &origin[..width];
    for entry in entries {
        let (row, sums) = (
            points.row(entry.row),
            &mut sums[entry.cluster as usize * (width + 1)..][..=width],
        );
        let chunks = row
            .chunks_exact(lanes)
            .zip(origin.chunks_exact(lanes))
            .zip(sums.chunks_exact_mut(lanes));
        for ((row, origin), sums) in chunks {
            let centered = widen(simd, row) - S::f64s::from_slice(simd, origin);
            centered
                .mul_add(entry.weight, S::f64s::from_slice(simd, sums))
                .store_slice(sums);
        }
        for j in width - width % lanes..width {
            sums[j] += entry.weight * (row[j].into() - origin[j]);
        }
        sums[width] += entry.weight;
    }
}

#[simd]
pub fn divergences_across_rows<S: Simd, T: Real>(
    simd: S,
    points: &Padded<T>,
    to: &Targets,
    rows: &[usize],
    labels: &[u32],
    out: &mut [f64],
) {
    let (lanes, width) = (S::f64s::LEN, points.width);
    let (centers, mut spare) = (Padded::new(to.centers, width), Vec::new());
    for (index, rows) in rows.chunks(lanes).enumerate() {
        let mut own = [0; MAX_LANES];
        for (lane, own) in own.iter_mut().enumerate().take(lanes) {
            *own = labels
                .get(index * lanes + lane)
                .map_or(0, |&label| label as usize);
        }
        let rows = filled_up(rows, lanes, &mut spare);
        let mut total = S::f64s::splat(simd, 0.0);
        for first in (0..width).step_by(STRIP) {
            let values =
                points.columns::<f64, S, STRIP>(simd, rows, first, &[T::default(); MAX_LANES]);
            let centers = centers.columns::<f64, S, STRIP>(simd, &own, first, &[0.0; MAX_LANES]);
            for j in 0..STRIP.min(width - first) {
                total += to.named.term(simd, values[j], centers[j]);
            }
        }
        store(total, &mut out[index * lanes..]);
    }
}

#[simd]
pub fn divergences_along_rows<S: Simd, T: Real>(
    simd: S,
    points: &Padded<T>,
    to: &Targets,
    rows: &[usize],
    labels: &[u32],
    out: &mut [f64],
) {
    let (lanes, width) = (S::f64s::LEN, points.width);
    // The last vector is aligned with the row's end. Lanes already counted are masked out.
    let (last, zero) = (width - lanes, S::f64s::splat(simd, 0.0));
    let fresh = S::f64s::from_fn(simd, |j| (j + width % lanes) as f64).simd_ge(lanes as f64);
    for ((&row, &label), out) in rows.iter().zip(labels).zip(out) {
        let (row, center) = (
            points.row(row),
            &to.centers[label as usize * width..][..width],
        );
        let mut total = zero;
        for (row, center) in row.chunks_exact(lanes).zip(center.chunks_exact(lanes)) {
            total += to
                .named
                .term(simd, widen(simd, row), S::f64s::from_slice(simd, center));
        }
        if width % lanes > 0 {
            let center = S::f64s::from_slice(simd, &center[last..]);
            total += fresh.select(to.named.term(simd, widen(simd, &row[last..]), center), zero);
        }
        *out = total.reduce_sum();
    }
}

#[simd]
pub fn add_shares<S: Simd, T: Real>(
    simd: S,
    points: &Padded<T>,
    rows: Range<usize>,
    shares: ArrayView2<f64>,
    origin: &[f64],
    sums: &mut [f64],
) {
    // AVX-512 has the registers to sum eight clusters side by side.
    if S::f64s::LEN == 8 && shares.nrows() > 4 {
        add_in_groups::<S, T, 8>(simd, points, rows, shares, origin, sums);
    } else {
        add_in_groups::<S, T, 4>(simd, points, rows, shares, origin, sums);
    }
}

#[inline(always)]
fn add_in_groups<S: Simd, T: Real, const GROUP: usize>(
    simd: S,
    points: &Padded<T>,
    rows: Range<usize>,
    shares: ArrayView2<f64>,
    origin: &[f64],
    sums: &mut [f64],
) {
    let (lanes, width) = (S::f64s::LEN, points.width);
    for first in (0..width).step_by(2 * lanes) {
        for (group, sums) in sums.chunks_mut(GROUP * (width + 1)).enumerate() {
            // An incomplete last group is padded by repeating its last cluster.
            let shares = std::array::from_fn(|i| {
                let cluster = (group * GROUP + i).min(shares.nrows() - 1);
                shares
                    .index_axis_move(Axis(0), cluster)
                    .to_slice()
                    .expect("rows in C order")
            });
            if width - first > lanes {
                add_strip::<S, T, GROUP, 2>(
                    simd,
                    points,
                    (rows.clone(), first),
                    shares,
                    origin,
                    sums,
                );
            } else {
                add_strip::<S, T, GROUP, 1>(
                    simd,
                    points,
                    (rows.clone(), first),
                    shares,
                    origin,
                    sums,
                );
            }
        }
    }
}

/// [`add_shares`] for one group of clusters, in `N` vectors of columns from `first` on.
#[inline(always)]
fn add_strip<S: Simd, T: Real, const GROUP: usize, const N: usize>(
    simd: S,
    points: &Padded<T>,
    (rows, first): (Range<usize>, usize),
    mut shares: [&[f64]; GROUP],
    origin: &[f64],
    sums: &mut [f64],
) {
    let (lanes, width, zeros) = (S::f64s::LEN, points.width, [S::f64s::splat(simd, 0.0); N]);
    let (mut from, mut totals, n_rows) = (zeros, [zeros; GROUP], rows.len());
    for part in 0..N {
        from[part] = load(simd, &origin[first + part * lanes..]);
    }
    for shares in &mut shares {
        *shares = &shares[..n_rows];
    }
    for i in 0..n_rows {
        let window = points.window((rows.start + i) * width + first, N * lanes);
        for part in 0..N {
            let centered = widen(simd, &window[part * lanes..]) - from[part];
            for (totals, shares) in totals.iter_mut().zip(shares) {
                totals[part] = centered.mul_add(shares[i], totals[part]);
            }
        }
    }
    for (sums, totals) in sums.chunks_mut(width + 1).zip(totals) {
        for (sums, total) in sums[first..width].chunks_mut(lanes).zip(totals) {
            store(total + load::<S, S::f64s>(simd, sums), sums);
        }
    }
}
