//! A fitted sequence of rounds, and prediction from it.

use std::ops::Range;

use fearless_simd::dispatch;
use fearless_simd::prelude::*;
use fearless_simd_macros::simd;
use ndarray::{Array2, ArrayView1, ArrayView2, ArrayViewMut2, Axis};

use super::round::{Discriminant, N_CLUSTERED, N_TERMS, assign};
use crate::error::{Result, require};
use crate::numeric::simd::{MAX_LANES, transpose};
use crate::numeric::spans::spans;
use crate::runtime::{Runtime, memory};

/// The rows in a *tile*, a batch that is predicted together.
const TILE: usize = 256;

type Features = [u32; N_CLUSTERED + N_TERMS - 1];
type Model = [f64; N_TERMS];

pub struct Stages<'a> {
    /// For each round, its clustered features and then its inputs.
    features: &'a [Features],
    /// For each round, its number of clusters.
    sizes: &'a [u32],
    discriminants: &'a [Discriminant],
    /// (clusters, outputs).
    models: &'a [Model],
    n_outputs: usize,
}

impl<'a> Stages<'a> {
    pub fn new(
        features: &'a [u32],
        sizes: &'a [u32],
        discriminants: &'a [f32],
        coefficients: &'a [f64],
        n_outputs: usize,
    ) -> Result<Self> {
        let (features, discriminants, models) = (
            features.as_chunks().0,
            discriminants.as_chunks().0,
            coefficients.as_chunks().0,
        );
        let whole = features.len() == sizes.len()
            && !sizes.contains(&0)
            && sizes.iter().map(|&size| size as usize).sum::<usize>() == discriminants.len()
            && n_outputs > 0
            && discriminants.len().checked_mul(n_outputs) == Some(models.len());
        require(whole, "the arrays of the boosted model do not match")?;
        Ok(Self {
            features,
            sizes,
            discriminants,
            models,
            n_outputs,
        })
    }

    /// The sum of the rounds' local models, as (rows, outputs).
    pub fn predict(&self, runtime: &Runtime, table: ArrayView2<f32>) -> Result<Array2<f64>> {
        let level = runtime.level;
        self.tile_by_tile(
            runtime,
            table,
            self.n_outputs,
            |tile, out| dispatch!(level, simd => sum_rounds(simd, self, tile, out)),
        )
    }

    /// Each row's cluster in each round.
    pub fn clusters(&self, runtime: &Runtime, table: ArrayView2<f32>) -> Result<Array2<u32>> {
        let level = runtime.level;
        self.tile_by_tile(runtime, table, self.sizes.len(), |tile, mut out| {
            let mut labels = [0; TILE];
            for ((features, clusters), mut out) in self.rounds().zip(out.columns_mut()) {
                let discriminants = &self.discriminants[clusters];
                dispatch!(level, simd => tile.assign(simd, features, discriminants, &mut labels));
                out.assign(&ArrayView1::from(&labels[..tile.n_rows]));
            }
            Ok(())
        })
    }

    fn rounds(&self) -> impl Iterator<Item = (&Features, Range<usize>)> {
        self.features.iter().zip(spans(self.sizes))
    }

    fn tile_by_tile<T: Clone + Default + Send>(
        &self,
        runtime: &Runtime,
        table: ArrayView2<f32>,
        width: usize,
        work: impl Fn(&Tile, ArrayViewMut2<T>) -> Result<()> + Sync,
    ) -> Result<Array2<T>> {
        let (n_features, n_rows) = table.dim();
        let known = |&feature: &u32| (feature as usize) < n_features;
        let complete = self.features.as_flattened().iter().all(known);
        require(
            complete,
            "the boosted model reads a feature that the table lacks",
        )?;
        let mut out = memory::zeros(n_rows, width)?;
        let tasks = table
            .axis_chunks_iter(Axis(1), TILE)
            .zip(out.axis_chunks_iter_mut(Axis(0), TILE));
        let cost = n_rows.saturating_mul(self.models.len());
        runtime.for_each(tasks, cost, |_, (table, out)| work(&Tile::new(table)?, out))?;
        Ok(out)
    }
}

/// The features of some rows, padded with zeros.
struct Tile {
    /// The features in single precision, which the discriminants use.
    single: Vec<[f32; TILE]>,
    double: Vec<[f64; TILE]>,
    n_rows: usize,
}

impl Tile {
    fn new(table: ArrayView2<f32>) -> Result<Self> {
        let (n_features, n_rows) = table.dim();
        let mut single = memory::filled(&[n_features], [0.0; TILE])?;
        let mut double = memory::filled(&[n_features], [0.0; TILE])?;
        for ((feature, row), &value) in table.indexed_iter() {
            (single[feature][row], double[feature][row]) = (value, value.into());
        }
        Ok(Self {
            single,
            double,
            n_rows,
        })
    }

    #[inline(always)]
    fn assign<S: Simd>(
        &self,
        simd: S,
        features: &Features,
        discriminants: &[Discriminant],
        labels: &mut [u32; TILE],
    ) {
        let labels = &mut labels[..self.n_rows.next_multiple_of(2 * S::f32s::LEN)];
        let feature = |feature| &self.single[feature as usize][..];
        assign(
            simd,
            discriminants,
            &features[..N_CLUSTERED],
            feature,
            labels,
        );
    }
}

#[simd]
#[allow(clippy::needless_range_loop)]
fn sum_rounds<S: Simd>(
    simd: S,
    stages: &Stages,
    tile: &Tile,
    mut out: ArrayViewMut2<f64>,
) -> Result<()> {
    let (lanes, n_outputs, zero) = (S::f64s::LEN, stages.n_outputs, S::f64s::splat(simd, 0.0));
    let n_vectors = tile.n_rows.div_ceil(lanes);
    let mut sums = memory::filled(&[n_outputs, n_vectors], zero)?;
    let mut labels = [0; TILE];
    for (features, clusters) in stages.rounds() {
        tile.assign(
            simd,
            features,
            &stages.discriminants[clusters.clone()],
            &mut labels,
        );
        let mut terms = [&[1.0; TILE]; N_TERMS];
        for i in 1..N_TERMS {
            terms[i] = &tile.double[features[N_CLUSTERED + i - 1] as usize];
        }
        for (output, sums) in sums.chunks_mut(n_vectors).enumerate() {
            let models = &stages.models[clusters.start * n_outputs + output..];
            for (start, sum) in (0..TILE).step_by(lanes).zip(sums) {
                // Load each row's coefficients together and transpose them, which is faster than
                // fetching one coefficient at a time.
                for first in (0..N_TERMS).step_by(lanes) {
                    let mut square = [zero; MAX_LANES];
                    for lane in 0..lanes {
                        let model = &models[labels[start + lane] as usize * n_outputs];
                        square[lane] = S::f64s::from_slice(simd, &model[first..][..lanes]);
                    }
                    let square = transpose(square);
                    for i in 0..lanes {
                        let term = S::f64s::from_slice(simd, &terms[first + i][start..][..lanes]);
                        *sum = square[i].mul_add(term, *sum);
                    }
                }
            }
        }
    }
    for ((row, output), out) in out.indexed_iter_mut() {
        *out = sums[output * n_vectors + row / lanes][row % lanes];
    }
    Ok(())
}
