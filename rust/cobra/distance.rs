//! Distances from a *tile* of queries (a batch with one in each SIMD lane) to a chunk of reference
//! rows. They use coordinate differences, since expanding a square loses precision to cancellation.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::tile::{Tile, VECTORS, pow, splat};
use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Distance {
    SquaredEuclidean,
    Euclidean,
    Manhattan,
    Chebyshev,
    Minkowski(f64),
    /// The share of columns that differ.
    Hamming,
    /// The `rank`-th smallest of the experts' distances, counted from 1. Each expert has `width`
    /// columns, and its distance is the largest absolute difference among them.
    Agreement {
        rank: usize,
        width: usize,
    },
}

impl Distance {
    /// `order` is Minkowski's power, or the rank of the agreement rule.
    pub fn named(name: &str, order: f64, width: usize) -> Result<Self> {
        Ok(match name {
            "sqeuclidean" => Self::SquaredEuclidean,
            "euclidean" => Self::Euclidean,
            "manhattan" => Self::Manhattan,
            "chebyshev" => Self::Chebyshev,
            "minkowski" => Self::Minkowski(order),
            "hamming" => Self::Hamming,
            "agreement" => Self::Agreement {
                rank: order as usize,
                width,
            },
            _ => return Err(Error::Invalid(format!("unknown distance {name:?}"))),
        })
    }

    pub(super) fn suits(self, n_columns: usize) -> bool {
        match self {
            Self::Minkowski(power) => power > 0.0 && power.is_finite(),
            Self::Agreement { rank, width } => {
                width > 0
                    && n_columns.is_multiple_of(width)
                    && (1..=n_columns / width).contains(&rank)
            }
            _ => true,
        }
    }

    /// Multiply-adds per column, roughly.
    pub(super) fn cost(self) -> usize {
        match self {
            Self::Minkowski(_) => 50,
            Self::Agreement { rank, .. } => 2 + 2 * rank,
            _ => 2,
        }
    }
}

/// Consecutive reference rows, `stride` values apart, starting at the distance's first column.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub values: &'a [f64],
    pub stride: usize,
}

impl<'a> Rows<'a> {
    #[inline(always)]
    fn row(self, index: usize, n_columns: usize) -> &'a [f64] {
        &self.values[index * self.stride..][..n_columns]
    }
}

/// Fills one tile of `out` for each reference row. `queries` has one tile for each column, and
/// `scratch` is at least as long.
#[simd]
pub fn measure<S: Simd>(
    simd: S,
    distance: Distance,
    queries: &[Tile<S>],
    rows: Rows,
    scratch: &mut [Tile<S>],
    out: &mut [Tile<S>],
) {
    match distance {
        Distance::SquaredEuclidean | Distance::Euclidean => {
            fold::<S, Squares>(simd, queries, rows, out)
        }
        Distance::Manhattan => fold::<S, Magnitudes>(simd, queries, rows, out),
        Distance::Chebyshev | Distance::Minkowski(_) => {
            fold::<S, Largest>(simd, queries, rows, out)
        }
        Distance::Hamming => fold::<S, Mismatches>(simd, queries, rows, out),
        Distance::Agreement { rank, width } => {
            agreement(simd, queries, rows, width, &mut scratch[..rank], out)
        }
    }
    match distance {
        Distance::Euclidean => {
            for value in out.as_flattened_mut() {
                *value = value.sqrt();
            }
        }
        Distance::Hamming => {
            for value in out.as_flattened_mut() {
                *value /= queries.len() as f64;
            }
        }
        Distance::Minkowski(power) => minkowski(simd, queries, rows, power, out),
        _ => {}
    }
}

/// How a distance accumulates the difference in one more column.
trait Step {
    fn step<S: Simd>(so_far: S::f64s, difference: S::f64s) -> S::f64s;
}

struct Squares;
struct Magnitudes;
struct Largest;
struct Mismatches;

impl Step for Squares {
    #[inline(always)]
    fn step<S: Simd>(so_far: S::f64s, difference: S::f64s) -> S::f64s {
        difference.mul_add(difference, so_far)
    }
}

impl Step for Magnitudes {
    #[inline(always)]
    fn step<S: Simd>(so_far: S::f64s, difference: S::f64s) -> S::f64s {
        so_far + difference.abs()
    }
}

impl Step for Largest {
    #[inline(always)]
    fn step<S: Simd>(so_far: S::f64s, difference: S::f64s) -> S::f64s {
        so_far.max(difference.abs())
    }
}

impl Step for Mismatches {
    #[inline(always)]
    fn step<S: Simd>(so_far: S::f64s, difference: S::f64s) -> S::f64s {
        difference.simd_eq(0.0).select(so_far, so_far + 1.0)
    }
}

/// Accumulates `F` over the columns. Two reference rows share each load of the queries.
#[inline(always)]
fn fold<S: Simd, F: Step>(simd: S, queries: &[Tile<S>], rows: Rows, out: &mut [Tile<S>]) {
    for first in (0..out.len()).step_by(2) {
        let second = (first + 1).min(out.len() - 1);
        let (upper, lower) = (
            rows.row(first, queries.len()),
            rows.row(second, queries.len()),
        );
        let mut totals = [splat(simd, 0.0); 2];
        for column in 0..queries.len() {
            for (v, &query) in queries[column].iter().enumerate() {
                totals[0][v] = F::step::<S>(totals[0][v], query - upper[column]);
                totals[1][v] = F::step::<S>(totals[1][v], query - lower[column]);
            }
        }
        (out[first], out[second]) = (totals[0], totals[1]);
    }
}

/// Computes the Minkowski distance. On entry, `out` holds the largest absolute difference. The
/// differences are divided by it so that their powers cannot overflow.
#[inline(always)]
fn minkowski<S: Simd>(simd: S, queries: &[Tile<S>], rows: Rows, power: f64, out: &mut [Tile<S>]) {
    for (index, tile) in out.iter_mut().enumerate() {
        for (v, largest) in tile.iter_mut().enumerate() {
            let inverse = largest.max(f64::MIN_POSITIVE).recip();
            let mut total = S::f64s::splat(simd, 0.0);
            for (query, &value) in queries.iter().zip(rows.row(index, queries.len())) {
                total += pow(simd, ((query[v] - value).abs() * inverse).min(1.0), power);
            }
            *largest *= pow(simd, total, power.recip());
        }
    }
}

/// The agreement distance. Each lane keeps its `smallest` distances sorted, by
/// branchless insertion.
#[inline(always)]
fn agreement<S: Simd>(
    simd: S,
    queries: &[Tile<S>],
    rows: Rows,
    width: usize,
    smallest: &mut [Tile<S>],
    out: &mut [Tile<S>],
) {
    for (index, out) in out.iter_mut().enumerate() {
        let row = rows.row(index, queries.len());
        smallest.fill(splat(simd, f64::INFINITY));
        for start in (0..queries.len()).step_by(width) {
            let mut carried = splat(simd, 0.0);
            for column in start..start + width {
                for v in 0..VECTORS {
                    carried[v] = Largest::step::<S>(carried[v], queries[column][v] - row[column]);
                }
            }
            for kept in smallest.iter_mut() {
                for v in 0..VECTORS {
                    (kept[v], carried[v]) = (kept[v].min(carried[v]), kept[v].max(carried[v]));
                }
            }
        }
        *out = smallest[smallest.len() - 1];
    }
}
