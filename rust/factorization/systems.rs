//! Solves a *tile* of ridge systems at once: a batch with one in each SIMD *lane* (vector element).

use fearless_simd::dispatch;
use fearless_simd::prelude::*;
use fearless_simd_macros::simd;
use ndarray::{Array3, ArrayView3};

use super::product::padded;
use crate::error::{Error, Result, require};
use crate::numeric::cholesky::{factor_interleaved, solve_interleaved, triangle};
use crate::runtime::memory::filled;
use crate::runtime::{Runtime, block_rows};

/// The number of SIMD vectors in a tile.
pub const WIDTH: usize = 3;
/// The number of systems in a tile with the widest SIMD vectors. Every other tile size divides it.
pub const MAX_TILE_HEIGHT: usize = 8 * WIDTH;

/// One number for each system of a tile.
pub type Lanes<S> = [<S as Simd>::f64s; WIDTH];

/// The number of systems in a tile.
#[inline(always)]
pub const fn tile_height<S: Simd>() -> usize {
    WIDTH * S::f64s::LEN
}

#[inline(always)]
pub fn lane<S: Simd>(lanes: &mut Lanes<S>, system: usize) -> &mut f64 {
    &mut lanes[system / S::f64s::LEN][system % S::f64s::LEN]
}

/// The number of rows in a block, rounded up to whole tiles so that no SIMD lane is idle.
pub fn whole_tiles(n_rows: usize, row_cost: usize) -> usize {
    block_rows(n_rows, row_cost).next_multiple_of(MAX_TILE_HEIGHT)
}

pub fn singular(side: &str, index: usize) -> Error {
    Error::Invalid(format!(
        "the equations of {side} {index} have no unique solution to working precision: raise \
         `regularization`, lower `n_components`, or bring values and confidence nearer to 1"
    ))
}

/// A tile of systems. Both buffers are padded, so that `add_product` can write straight to them.
pub struct Systems<S: Simd> {
    simd: S,
    rank: usize,
    pub matrix: Vec<Lanes<S>>,
    /// The right-hand side, and after [`Self::solve`] the solution.
    pub values: Vec<Lanes<S>>,
}

impl<S: Simd> Systems<S> {
    #[inline(always)]
    pub fn new(simd: S, rank: usize) -> Result<Self> {
        let zero = [S::f64s::splat(simd, 0.0); WIDTH];
        Ok(Self {
            simd,
            rank,
            matrix: filled(&[padded(triangle(rank))], zero)?,
            values: filled(&[padded(rank)], zero)?,
        })
    }

    /// Computes the Cholesky factor of each matrix plus `ridge` times the identity. If any of the
    /// first `count` systems is singular, the error holds the lowest such index.
    #[inline(always)]
    pub fn factor(&mut self, ridge: f64, count: usize) -> std::result::Result<(), usize> {
        for k in 0..self.rank {
            for vector in &mut self.matrix[triangle(k) + k] {
                *vector += ridge;
            }
        }
        let failed = factor_interleaved(self.simd, &mut self.matrix, self.rank);
        match failed.trailing_zeros() as usize {
            first if first < count => Err(first),
            _ => Ok(()),
        }
    }

    #[inline(always)]
    pub fn solve(&mut self) {
        solve_interleaved::<S, WIDTH>(&self.matrix, &mut self.values[..self.rank]);
    }

    #[inline(always)]
    pub fn read_solution(&mut self, system: usize, out: &mut [f64]) {
        for (value, lanes) in out.iter_mut().zip(&mut self.values) {
            *value = *lane::<S>(lanes, system);
        }
    }
}

/// Solves `(matrices[i] + ridge I) x = right[i, j]` for every `i` and `j`. A failure names
/// `side` and `i`.
pub fn solve(
    runtime: &Runtime,
    matrices: ArrayView3<f64>,
    right: ArrayView3<f64>,
    ridge: f64,
    side: &str,
) -> Result<Array3<f64>> {
    let (count, n_right, rank) = right.dim();
    require(
        matrices.dim() == (count, rank, rank) && n_right > 0 && rank > 0,
        "each system needs a square matrix and right-hand sides of its size",
    )?;
    let mut solutions = filled(&[count, n_right, rank], 0.0)?;
    let cost = rank.saturating_mul(rank).saturating_mul(rank / 6 + n_right);
    let size = whole_tiles(count, cost);
    let tasks = solutions.chunks_mut(size * n_right * rank).enumerate();
    runtime.for_each(tasks, cost.saturating_mul(count), |runtime, (block, out)| {
        let first = block * size;
        dispatch!(runtime.level, simd => solve_block(simd, matrices, right, ridge, side, first, out))
    })?;
    Ok(Array3::from_shape_vec(right.dim(), solutions).expect("allocated with this shape"))
}

#[simd]
fn solve_block<S: Simd>(
    simd: S,
    matrices: ArrayView3<f64>,
    right: ArrayView3<f64>,
    ridge: f64,
    side: &str,
    mut first: usize,
    out: &mut [f64],
) -> Result<()> {
    let (_, n_right, rank) = right.dim();
    let mut systems = Systems::new(simd, rank)?;
    for out in out.chunks_mut(tile_height::<S>() * n_right * rank) {
        let count = out.len() / (n_right * rank);
        for system in 0..count {
            for i in 0..rank {
                for j in 0..=i {
                    *lane::<S>(&mut systems.matrix[triangle(i) + j], system) =
                        matrices[[first + system, i, j]];
                }
            }
        }
        let factored = systems.factor(ridge, count);
        factored.map_err(|system| singular(side, first + system))?;
        for j in 0..n_right {
            for system in 0..count {
                for k in 0..rank {
                    *lane::<S>(&mut systems.values[k], system) = right[[first + system, j, k]];
                }
            }
            systems.solve();
            for system in 0..count {
                systems.read_solution(system, &mut out[(system * n_right + j) * rank..][..rank]);
            }
        }
        first += count;
    }
    Ok(())
}
