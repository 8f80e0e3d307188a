//! The learned space: each input is *warped* by an increasing piecewise linear function, and the
//! warped inputs are mixed linearly.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x16};
use fearless_simd_macros::simd;
use ndarray::Array2;

use super::sample::Rows;
use crate::error::{Result, require};
use crate::numeric::simd::{load, store};
use crate::runtime::{Runtime, block_rows, blocks, memory};

#[derive(Clone, Copy)]
pub struct Metric<'a> {
    /// For each input, its warp's values at evenly spaced points from 0 to 1.
    warps: Rows<'a>,
    /// A row for each input, and a column for each coordinate of the learned space.
    map: Rows<'a>,
}

/// Which of `n_pieces` equal pieces of [0, 1] holds `input`, and how far along it.
#[inline(always)]
pub fn locate(input: f32, n_pieces: usize) -> (usize, f32) {
    let position = input * n_pieces as f32;
    let piece = (position as u32 as usize).min(n_pieces - 1);
    (piece, position - piece as f32)
}

impl<'a> Metric<'a> {
    pub fn new(warps: Rows<'a>, map: Rows<'a>) -> Result<Self> {
        require(
            warps.width > 1 && warps.count() == map.count(),
            "the metric's warps and map do not fit together",
        )?;
        Ok(Self { warps, map })
    }

    /// Maps rows of inputs between 0 and 1 to points in the learned space.
    pub fn embed(&self, runtime: &Runtime, inputs: Rows) -> Result<Array2<f32>> {
        require(
            inputs.width == self.map.count(),
            "the metric has other inputs",
        )?;
        let (n_rows, width) = (inputs.count(), self.map.width);
        let (mut points, row_cost) = (memory::filled(&[n_rows, width], 0.0)?, inputs.width * width);
        let size = block_rows(n_rows, row_cost);
        let tasks = blocks(n_rows, size).zip(points.chunks_mut(size * width));
        runtime.for_each(tasks, n_rows * row_cost, |runtime, (rows, points)| {
            self.mix(
                runtime.level,
                &self.warp(rows.map(|row| inputs.row(row))),
                points,
            );
            Ok(())
        })?;
        Ok(Array2::from_shape_vec((n_rows, width), points).expect("the shape is the vector's"))
    }

    /// The warped inputs, row after row.
    pub(super) fn warp<'b>(&self, rows: impl ExactSizeIterator<Item = &'b [f32]>) -> Vec<f32> {
        let mut warped = Vec::with_capacity(rows.len() * self.map.count());
        for inputs in rows {
            warped.extend(inputs.iter().enumerate().map(|(column, &input)| {
                let values = self.warps.row(column);
                let (piece, along) = locate(input, values.len() - 1);
                values[piece] + along * (values[piece + 1] - values[piece])
            }));
        }
        warped
    }

    pub(super) fn mix(&self, level: Level, warped: &[f32], points: &mut [f32]) {
        dispatch!(level, simd => multiply(simd, warped, self.map, points));
    }
}

/// A matrix product in which each row's result is bitwise independent of the other rows, which a
/// library's product does not guarantee.
#[simd]
fn multiply<S: Simd>(simd: S, rows: &[f32], map: Rows, products: &mut [f32]) {
    for start in (0..map.width).step_by(16) {
        let strip: Vec<f32x16<S>> = (0..map.count())
            .map(|i| load(simd, &map.row(i)[start..]))
            .collect();
        for (row, product) in rows.chunks(map.count()).zip(products.chunks_mut(map.width)) {
            let mut sum = f32x16::splat(simd, 0.0);
            for (entries, &value) in strip.iter().zip(row) {
                sum = entries.mul_add(value, sum);
            }
            store(sum, &mut product[start..]);
        }
    }
}
