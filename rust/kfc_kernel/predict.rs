//! Prediction: each row descends the k-means tree and takes a kernel sum over its leaf (`cell`).

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x16};
use fearless_simd_macros::simd;
use ndarray::Array2;

use super::fit::MAX_CELL_SIZE;
use super::kernel::{BLOCK, Panel, covariance};
use super::partition::nearest;
use super::sample::Rows;
use crate::error::{Result, require};
use crate::runtime::{Runtime, block_rows, blocks, memory};

/// The most rows in a task. They share the cost of gathering their leaf's points.
const TASK_ROWS: usize = 512;
/// The rows in a *tile*, a batch that reuses each block of points while it is in the L1 cache.
const TILE_ROWS: usize = 4;
/// Rough sizes for cost estimates, which only affect how the work is shared among threads.
const USUAL_CELL_SIZE: usize = 1000;
const CENTERS_ON_A_PATH: usize = 100;

/// A fitted model. It may come from a damaged file, so its indices need checking. Each is checked
/// on use, so that predicting one row does not scan the whole model.
pub struct Cells<'a> {
    pub smoothness: f32,
    /// The training rows in the learned space.
    pub points: Rows<'a>,
    /// A row for each node of the tree, the root first.
    pub centers: Rows<'a>,
    /// The children of node i are `children[i]..children[i + 1]`.
    pub children: &'a [u32],
    /// The members of node i are `members[bounds[i]..bounds[i + 1]]`. Only leaves have any.
    pub bounds: &'a [u32],
    /// The leaves' members, as row indices into `points`.
    pub members: &'a [u32],
    /// α: a row for each of `members`, a column for each output.
    pub coefficients: Rows<'a>,
}

const DAMAGED: &str = "the kernel model's arrays do not fit together; fit it again";

impl Cells<'_> {
    pub fn predict(&self, runtime: &Runtime, queries: Rows) -> Result<Array2<f32>> {
        let (n_nodes, width) = (self.centers.count(), self.points.width);
        require(
            n_nodes > 0
                && [self.children.len(), self.bounds.len()] == [n_nodes + 1; 2]
                && [self.centers.width, queries.width] == [width; 2]
                && self.coefficients.count() == self.members.len(),
            DAMAGED,
        )?;
        let (n_rows, n_outputs) = (queries.count(), self.coefficients.width);
        let mut predictions = memory::zeros(n_rows, n_outputs)?;
        let visits = self.route(runtime, queries)?;
        let tasks = visits
            .chunk_by(|a, b| a.0 == b.0)
            .flat_map(|cell| cell.chunks(TASK_ROWS));
        runtime.reduce(
            tasks,
            n_rows
                .saturating_sub(1)
                .saturating_mul(USUAL_CELL_SIZE * (width + n_outputs)),
            |runtime, visits| {
                let (panel, coefficients) = self.gather(runtime.level, visits[0].0)?;
                let points: Vec<_> = visits.iter().map(|&(_, row)| queries.row(row)).collect();
                let sums = dispatch!(runtime.level, simd =>
                    kernel_sums(simd, self.smoothness, &panel, &coefficients, &points));
                Ok((visits, sums))
            },
            |(visits, sums)| {
                for (&(_, row), sums) in visits.iter().zip(sums.chunks(n_outputs)) {
                    predictions.row_mut(row).assign(&ndarray::aview1(sums));
                }
            },
        )?;
        require(predictions.iter().all(|value| value.is_finite()), DAMAGED)?;
        Ok(predictions)
    }

    /// The pairs (leaf, row index) of the queries, sorted by leaf.
    fn route(&self, runtime: &Runtime, queries: Rows) -> Result<Vec<(usize, usize)>> {
        let (n_rows, row_cost) = (queries.count(), CENTERS_ON_A_PATH * queries.width);
        let mut visits = memory::filled(&[n_rows], (0, 0))?;
        let size = block_rows(n_rows, row_cost);
        let tasks = blocks(n_rows, size).zip(visits.chunks_mut(size));
        runtime.for_each(tasks, n_rows * row_cost, |_, (rows, visits)| {
            for (row, visit) in rows.zip(visits) {
                *visit = (self.leaf(queries.row(row))?, row);
            }
            Ok(())
        })?;
        visits.sort_unstable();
        Ok(visits)
    }

    fn leaf(&self, point: &[f32]) -> Result<usize> {
        let mut node = 0;
        loop {
            let children = span(self.children, node);
            if children.is_empty() {
                return Ok(node);
            }
            // Require children to be numbered after their parent, so that the loop cannot cycle.
            require(
                node < children.start && children.end <= self.centers.count(),
                DAMAGED,
            )?;
            node = children.start + nearest(children.map(|child| self.centers.row(child)), point);
        }
    }

    /// A leaf's points, and each output's coefficients in matching blocks.
    fn gather(&self, level: Level, leaf: usize) -> Result<(Panel, Vec<[f32; BLOCK]>)> {
        let slots = span(self.bounds, leaf);
        let members = self.members.get(slots.clone()).unwrap_or_default();
        let n_points = self.points.count();
        require(
            (1..=MAX_CELL_SIZE).contains(&members.len())
                && members.iter().all(|&row| (row as usize) < n_points),
            DAMAGED,
        )?;
        let points = members.iter().map(|&row| self.points.row(row as usize));
        let panel = Panel::new(level, &points.collect::<Vec<_>>(), self.points.width);
        let n_blocks = panel.n_blocks();
        let mut coefficients = memory::filled(&[self.coefficients.width, n_blocks], [0.0; BLOCK])?;
        for (index, slot) in slots.enumerate() {
            for (output, &value) in self.coefficients.row(slot).iter().enumerate() {
                coefficients[output * n_blocks + index / BLOCK][index % BLOCK] = value;
            }
        }
        Ok((panel, coefficients))
    }
}

fn span(offsets: &[u32], node: usize) -> Range<usize> {
    offsets[node] as usize..offsets[node + 1] as usize
}

/// Σⱼ k(x, zⱼ) αⱼ for each point x and output. Every point goes through the same operations in the
/// same order, so its result is bitwise independent of the other points.
#[simd]
fn kernel_sums<S: Simd>(
    simd: S,
    smoothness: f32,
    panel: &Panel,
    coefficients: &[[f32; BLOCK]],
    points: &[&[f32]],
) -> Vec<f32> {
    let (n_blocks, zeros) = (panel.n_blocks(), [f32x16::splat(simd, 0.0); BLOCK / 16]);
    let mut covariances = vec![zeros; TILE_ROWS.min(points.len()) * n_blocks];
    let mut sums = Vec::with_capacity(points.len() * coefficients.len() / n_blocks);
    for tile in points.chunks(TILE_ROWS) {
        for block in 0..n_blocks {
            for (row, point) in tile.iter().enumerate() {
                let out = &mut covariances[row * n_blocks + block];
                for (out, distance) in out.iter_mut().zip(panel.distances(simd, block, point)) {
                    *out = covariance(distance, smoothness);
                }
            }
        }
        for row in covariances.chunks(n_blocks).take(tile.len()) {
            for output in coefficients.chunks(n_blocks) {
                let mut parts = zeros;
                for (block, alpha) in row.iter().zip(output) {
                    for (i, alpha) in alpha.as_chunks::<16>().0.iter().enumerate() {
                        parts[i] = block[i].mul_add(f32x16::from_slice(simd, alpha), parts[i]);
                    }
                }
                sums.push(((parts[0] + parts[1]) + (parts[2] + parts[3])).reduce_sum());
            }
        }
    }
    sums
}
