//! The weights of one tile of queries, a chunk of reference rows at a time.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::Pairs;
use super::distance::{Rows, measure};
use super::kernel::{differentiate, square, weigh};
use super::tile::{Tile, VECTORS, set, splat};
use crate::error::Result;
use crate::runtime::memory::filled;

/// Reference rows per chunk: a few buffers of this many tiles fit the nearest cache.
pub const CHUNK: usize = 48;

pub struct Sweep<'a, S: Simd> {
    pub pairs: &'a Pairs<'a>,
    simd: S,
    squarings: Vec<u32>,
    used_terms: Vec<usize>,
    /// One tile for each column.
    queries: Vec<Tile<S>>,
    groups: Tile<S>,
    chunk: Range<usize>,
    /// A chunk for each term.
    distances: Vec<Tile<S>>,
    scratch: Vec<Tile<S>>,
    weights: Vec<Tile<S>>,
    /// Weights are exp(shift) times too large; one tile for each candidate.
    pub shifts: Vec<Tile<S>>,
    /// What the latest weights' lower shift does to all earlier weights of their candidate.
    pub fade: Tile<S>,
}

impl<'a, S: Simd> Sweep<'a, S> {
    pub fn new(simd: S, pairs: &'a Pairs<'a>) -> Result<Self> {
        let zero = splat(simd, 0.0);
        let n_terms = pairs.terms.len();
        Ok(Self {
            pairs,
            simd,
            squarings: pairs.squarings(),
            used_terms: (0..n_terms).filter(|&term| pairs.uses_term(term)).collect(),
            queries: filled(&[pairs.n_columns], zero)?,
            groups: zero,
            chunk: 0..0,
            distances: filled(&[n_terms, CHUNK], zero)?,
            scratch: filled(&[pairs.n_columns], zero)?,
            weights: filled(&[CHUNK], zero)?,
            shifts: filled(&[pairs.n_candidates()], zero)?,
            fade: zero,
        })
    }

    /// Moves these queries into the lanes. Spare lanes keep what they had.
    pub fn start(&mut self, rows: Range<usize>) {
        let pairs = self.pairs;
        for (lane, row) in rows.enumerate() {
            let values = &pairs.queries[row * pairs.n_columns..];
            for (column, &value) in self.queries.iter_mut().zip(values) {
                set::<S>(column, lane, value);
            }
            if let Some((of_queries, _)) = pairs.groups {
                set::<S>(&mut self.groups, lane, of_queries[row]);
            }
        }
        let shift = if pairs.kernel.is_shifted() {
            f64::MAX
        } else {
            0.0
        };
        self.shifts.fill(splat(self.simd, shift));
    }

    /// Takes the distances to the next reference rows, at most `CHUNK` of them.
    #[inline(always)]
    pub fn advance(&mut self, chunk: Range<usize>) {
        let stride = self.pairs.n_columns;
        for &index in &self.used_terms {
            let term = &self.pairs.terms[index];
            let values = &self.pairs.reference[chunk.start * stride + term.columns.start..];
            measure(
                self.simd,
                term.distance,
                &self.queries[term.columns.clone()],
                Rows { values, stride },
                &mut self.scratch,
                &mut self.distances[index * CHUNK..][..chunk.len()],
            );
        }
        self.chunk = chunk;
    }

    /// Computes the chunk's [`Self::weights`]. Call it for every candidate in turn.
    #[inline(always)]
    pub fn weigh(&mut self, candidate: usize) {
        let (simd, count) = (self.simd, self.squarings[candidate]);
        let mut buffer = std::mem::take(&mut self.weights);
        let weights = &mut buffer[..self.chunk.len()];
        if count == 0 {
            scale(simd, self, candidate, weights);
            self.fade = weigh(
                simd,
                self.pairs.kernel,
                weights,
                &mut self.shifts[candidate],
            );
        } else {
            for _ in 0..count {
                square(simd, weights);
                square(simd, std::slice::from_mut(&mut self.fade));
            }
            for v in 0..VECTORS {
                self.shifts[candidate][v] = self.shifts[candidate - 1][v] * f64::from(1 << count);
            }
        }
        self.weights = buffer;
    }

    #[inline(always)]
    pub fn weights(&self) -> &[Tile<S>] {
        &self.weights[..self.chunk.len()]
    }

    /// The derivative of the latest weights in the logarithm of one term's bandwidth.
    #[inline(always)]
    pub fn slopes(&self, candidate: usize, term: usize, out: &mut [Tile<S>]) {
        scale(self.simd, self, candidate, out);
        differentiate(self.simd, self.pairs.kernel, self.weights(), out);
        let bandwidth = self.pairs.candidate(candidate)[term];
        let distances = self.distances[term * CHUNK..].as_flattened();
        for (slope, &distance) in out.as_flattened_mut().iter_mut().zip(distances) {
            *slope = *slope * bandwidth * distance;
        }
    }
}

/// The kernel's argument for each pair, and infinity for those that are left out.
#[simd]
fn scale<S: Simd>(simd: S, sweep: &Sweep<S>, candidate: usize, out: &mut [Tile<S>]) {
    for (term, &bandwidth) in sweep.pairs.candidate(candidate).iter().enumerate() {
        let distances = sweep.distances[term * CHUNK..].as_flattened();
        let both = out.as_flattened_mut().iter_mut().zip(distances);
        if term == 0 {
            for (t, &distance) in both {
                *t = distance * bandwidth;
            }
        } else if bandwidth > 0.0 {
            for (t, &distance) in both {
                *t = distance.mul_add(bandwidth, *t);
            }
        }
    }
    if let Some((_, of_reference)) = sweep.pairs.groups {
        let (ours, infinity) = (sweep.groups, S::f64s::splat(simd, f64::INFINITY));
        for (tile, &group) in out.iter_mut().zip(&of_reference[sweep.chunk.clone()]) {
            for v in 0..VECTORS {
                tile[v] = ours[v].simd_eq(group).select(infinity, tile[v]);
            }
        }
    }
}
