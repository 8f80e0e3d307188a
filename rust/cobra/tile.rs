//! A *tile*: four SIMD vectors, with one query row in each *lane* (vector element).

use fearless_simd::prelude::*;

use crate::numeric::elementary::{exp, ln};

/// The number of SIMD vectors in a tile. With four independent vectors, the processor need not wait
/// for one multiply-add to finish before it starts the next.
pub const VECTORS: usize = 4;
/// The number of queries in a tile with the widest SIMD vectors. Every other tile size divides it.
pub const MAX_HEIGHT: usize = 8 * VECTORS;

pub type Tile<S> = [<S as Simd>::f64s; VECTORS];

#[inline(always)]
pub fn height<S: Simd>() -> usize {
    VECTORS * S::f64s::LEN
}

#[inline(always)]
pub fn splat<S: Simd>(simd: S, value: f64) -> Tile<S> {
    [S::f64s::splat(simd, value); VECTORS]
}

#[inline(always)]
pub fn get<S: Simd>(tile: &Tile<S>, query: usize) -> f64 {
    tile[query / S::f64s::LEN][query % S::f64s::LEN]
}

#[inline(always)]
pub fn set<S: Simd>(tile: &mut Tile<S>, query: usize, value: f64) {
    tile[query / S::f64s::LEN][query % S::f64s::LEN] = value;
}

/// `x` to a positive power, for `x` from 0 to infinity.
#[inline(always)]
pub fn pow<S: Simd>(simd: S, x: S::f64s, power: f64) -> S::f64s {
    let inside = x.simd_gt(0.0) & x.simd_lt(f64::INFINITY);
    inside.select(exp(simd, ln(simd, x) * power), x)
}
