//! One pass (sweep) over dense rows: solve each row's factors, and sum the columns'
//! normal equations.

use std::ops::Range;

use fearless_simd::dispatch;
use fearless_simd::prelude::*;
use fearless_simd_macros::simd;
use ndarray::{Array2, Array3};

use super::cells::Cells;
use super::model::Model;
use super::patterns::{Groups, group};
use super::systems::{MAX_TILE_HEIGHT, tile_height, whole_tiles};
use super::tile::{Gather, Sums, Tile};
use crate::error::{Error, Result, require};
use crate::numeric::cholesky::triangle;
use crate::runtime::memory::filled;
use crate::runtime::{Runtime, blocks};

/// Up to this rank, factorising every row's system costs less than grouping the rows by their
/// pattern of missing values.
const TOO_SMALL_TO_SHARE: usize = 4;
/// The fewest rows in a block. Setting up and merging a block's sums costs as much as solving a few
/// tiles (SIMD batches) of rows, however wide a row is.
const MIN_BLOCK_ROWS: usize = 6 * MAX_TILE_HEIGHT;

/// The sufficient statistics of the columns' regressions, from a set of rows. All fields but
/// `factors` are additive over disjoint sets of rows.
pub struct Equations {
    /// The weighted squared residuals plus the factors' ridge penalty. With `posterior`, it also
    /// includes the log-determinant of each row's posterior precision, once for each layer.
    pub loss: f64,
    /// (columns, rank, rank): the factors' outer products, weighted by confidence.
    pub grams: Array3<f64>,
    /// (columns, rank): the sum of the factors, weighted by confidence times the centred entry.
    pub targets: Array2<f64>,
    /// (rank, rank): the factors' outer products, unweighted.
    pub factor_gram: Array2<f64>,
    /// (columns, layers, rank): the sum of the factors, weighted by confidence. It is empty unless
    /// `posterior` was set.
    pub totals: Array3<f64>,
    /// (rows, layers, rank): each row's factors. It is empty unless `keep_factors` was set.
    pub factors: Array3<f64>,
}

impl Model {
    /// Solves each row's ridge regression for its factors, with the loadings fixed.
    pub fn fold_in(&self, runtime: &Runtime, cells: &Cells) -> Result<Array3<f64>> {
        let mut factors = zeros([cells.n_rows, cells.n_layers, self.rank])?;
        self.pass(runtime, cells, Gather::Nothing, &mut factors)?;
        Ok(factors)
    }

    /// Solves every row's factors, and sums the normal equations of the columns. With `posterior`,
    /// this is the E step of factor analysis.
    pub fn sweep(
        &self,
        runtime: &Runtime,
        cells: &Cells,
        posterior: bool,
        keep_factors: bool,
    ) -> Result<Equations> {
        let (gather, n_layers) = match posterior {
            true => (Gather::Posterior, cells.n_layers),
            false => (Gather::Equations, 0),
        };
        let (rank, n_columns) = (self.rank, cells.n_columns);
        let n_kept = if keep_factors { cells.n_rows } else { 0 };
        let mut equations = Equations {
            loss: 0.0,
            grams: zeros([n_columns, rank, rank])?,
            targets: Array2::zeros((n_columns, rank)),
            factor_gram: Array2::zeros((rank, rank)),
            totals: zeros([n_columns, n_layers, rank])?,
            factors: zeros([n_kept, cells.n_layers, rank])?,
        };
        if let Some(sums) = self.pass(runtime, cells, gather, &mut equations.factors)? {
            equations.loss = sums.loss;
            let moment = |entry: usize, column: usize| sums.moments[entry * n_columns + column];
            let entry = |i: usize, j: usize| triangle(i.max(j)) + i.min(j);
            for ((column, i, j), gram) in equations.grams.indexed_iter_mut() {
                *gram = moment(entry(i, j), column);
            }
            for ((i, j), gram) in equations.factor_gram.indexed_iter_mut() {
                *gram = sums.factor_gram[entry(i, j)];
            }
            for ((column, layer, k), total) in equations.totals.indexed_iter_mut() {
                *total = moment(triangle(rank) + layer * rank + k, column);
            }
            for ((column, k), target) in equations.targets.indexed_iter_mut() {
                *target = sums.targets[k * n_columns + column];
            }
        }
        Ok(equations)
    }

    fn pass(
        &self,
        runtime: &Runtime,
        cells: &Cells,
        gather: Gather,
        factors: &mut Array3<f64>,
    ) -> Result<Option<Sums>> {
        require(
            self.offsets.dim() == (cells.n_layers, cells.n_columns),
            "the cells and the model differ in their columns or layers",
        )?;
        let cost = (triangle(self.rank) + cells.n_layers * self.rank) * (2 * cells.n_columns + 8);
        let size = whole_tiles(cells.n_rows, cost).max(MIN_BLOCK_ROWS);
        let factors = factors.as_slice_mut().unwrap_or_default();
        let mut outputs = factors.chunks_mut(size * cells.n_layers * self.rank);
        let tasks = blocks(cells.n_rows, size).map(move |rows| (rows, outputs.next()));
        let mut total: Option<Sums> = None;
        runtime.reduce(
            tasks,
            cost.saturating_mul(cells.n_rows),
            |runtime, (rows, out)| {
                let level = runtime.level;
                dispatch!(level, simd => block(simd, runtime, self, cells, gather, rows, out))
            },
            |sums| match &mut total {
                Some(total) => total.add(&sums),
                None => total = Some(sums),
            },
        )?;
        Ok(total)
    }
}

fn zeros(shape: [usize; 3]) -> Result<Array3<f64>> {
    Array3::from_shape_vec(shape, filled(&shape, 0.0)?).map_err(|_| Error::Memory(shape.to_vec()))
}

#[simd]
fn block<S: Simd>(
    simd: S,
    runtime: &Runtime,
    model: &Model,
    cells: &Cells,
    gather: Gather,
    rows: Range<usize>,
    mut factors: Option<&mut [f64]>,
) -> Result<Sums> {
    let height = tile_height::<S>();
    let groups = if cells.per_cell || model.rank <= TOO_SMALL_TO_SHARE {
        Groups {
            shared: Vec::new(),
            others: rows.clone().collect(),
        }
    } else {
        group(simd, cells, rows.clone(), height)
    };
    let mut tile = Tile::new(simd, model, cells, gather)?;
    let shared = groups.shared.iter().map(Vec::as_slice);
    for group in shared.chain(groups.others.chunks(height)) {
        tile.factorise(&group[..height.min(group.len())])?;
        for members in group.chunks(height) {
            runtime.check_interrupt()?;
            for layer in 0..cells.n_layers {
                tile.solve(members, layer);
                if let Some(factors) = &mut factors {
                    for (system, row) in members.iter().enumerate() {
                        let start = ((row - rows.start) * cells.n_layers + layer) * model.rank;
                        let out = &mut factors[start..start + model.rank];
                        tile.systems.read_solution(system, out);
                    }
                }
                if gather != Gather::Nothing {
                    tile.gather_layer(members.len(), layer);
                }
            }
            if gather == Gather::Posterior {
                tile.gather_covariance(members.len());
            }
        }
        if gather != Gather::Nothing {
            tile.spread_moments();
        }
    }
    tile.finish()
}
