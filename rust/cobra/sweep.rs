//! The kernel weights of one *tile* of queries (a batch with one in each SIMD lane), computed for a
//! chunk of reference rows at a time.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::distance::{Rows, measure};
use super::kernel::{differentiate, evaluate, exponentiate, square};
use super::tile::{Tile, VECTORS, get, set, splat};
use super::{Kernel, Pairs};
use crate::error::Result;
use crate::runtime::memory::filled;

/// Reference rows per chunk: a few buffers of this many tiles fit the L1 cache.
pub const CHUNK: usize = 48;

pub struct Sweep<'a, S: Simd> {
    pub pairs: &'a Pairs<'a>,
    simd: S,
    squarings: Vec<u32>,
    used_terms: Vec<usize>,
    /// The queries' values, with one tile for each column.
    queries: Vec<Tile<S>>,
    groups: Tile<S>,
    /// The least and greatest of `groups`.
    group_span: (f64, f64),
    chunk: Range<usize>,
    may_share_groups: bool,
    /// The distances to the current chunk, as (terms, `CHUNK`).
    distances: Vec<Tile<S>>,
    scratch: Vec<Tile<S>>,
    weights: Vec<Tile<S>>,
    arguments: Vec<Tile<S>>,
    /// For each candidate, the least exponent so far, divided by its [`Self::rate`].
    least: Vec<Tile<S>>,
    /// The factor that rescales the current candidate's earlier weights to its latest shift.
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
            group_span: (0.0, 0.0),
            chunk: 0..0,
            may_share_groups: false,
            distances: filled(&[n_terms, CHUNK], zero)?,
            scratch: filled(&[pairs.n_columns], zero)?,
            weights: filled(&[CHUNK], zero)?,
            arguments: filled(&[CHUNK], zero)?,
            least: filled(&[pairs.n_candidates()], zero)?,
            fade: splat(simd, 1.0),
        })
    }

    /// Loads these queries into the lanes. Unused lanes keep their old values.
    pub fn start(&mut self, rows: Range<usize>) {
        let pairs = self.pairs;
        self.group_span = (f64::INFINITY, f64::NEG_INFINITY);
        for (lane, row) in rows.enumerate() {
            let values = &pairs.queries[row * pairs.n_columns..];
            for (column, &value) in self.queries.iter_mut().zip(values) {
                set::<S>(column, lane, value);
            }
            if let Some((of_queries, _)) = pairs.groups {
                let (group, (low, high)) = (of_queries[row], self.group_span);
                set::<S>(&mut self.groups, lane, group);
                self.group_span = (low.min(group), high.max(group));
            }
        }
        let least = if pairs.kernel.is_shifted() {
            f64::MAX
        } else {
            0.0
        };
        self.least.fill(splat(self.simd, least));
    }

    /// Computes the distances to the next reference rows, at most `CHUNK` of them.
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
        let (low, high) = self.group_span;
        self.may_share_groups = self.pairs.groups.is_some_and(|(_, of_reference)| {
            let theirs = &of_reference[chunk.clone()];
            theirs.iter().any(|&group| low <= group && group <= high)
        });
        self.chunk = chunk;
    }

    /// Returns the bandwidth if the kernel is Gaussian with a single distance. `exponentiate` then
    /// multiplies by it, which saves a separate step to scale the distances.
    #[inline(always)]
    fn rate(&self, candidate: usize) -> Option<f64> {
        match (self.pairs.kernel, self.pairs.candidate(candidate)) {
            (Kernel::Gaussian, &[bandwidth]) if bandwidth > 0.0 => Some(bandwidth),
            _ => None,
        }
    }

    /// The log-sum-exp shift of the query in `lane`. Its stored weights are exp(shift) times the
    /// true ones.
    pub fn shift(&self, candidate: usize, lane: usize) -> f64 {
        match self.squarings[candidate] {
            0 => get::<S>(&self.least[candidate], lane) * self.rate(candidate).unwrap_or(1.0),
            count => self.shift(candidate - 1, lane) * f64::from(1 << count),
        }
    }

    /// Computes the chunk's [`Self::weights`]. Call it for every candidate in turn.
    #[inline(always)]
    pub fn weigh(&mut self, candidate: usize) {
        let (simd, kernel, length) = (self.simd, self.pairs.kernel, self.chunk.len());
        if self.squarings[candidate] > 0 {
            for _ in 0..self.squarings[candidate] {
                square::<S>(&mut self.weights[..length]);
                square::<S>(std::slice::from_mut(&mut self.fade));
            }
            return;
        }
        let rate = self.rate(candidate);
        let values = if rate.is_some() && !self.may_share_groups {
            &self.distances
        } else {
            let mut arguments = std::mem::take(&mut self.arguments);
            let bandwidths = rate.map_or(self.pairs.candidate(candidate), |_| &[1.0]);
            scale(simd, self, bandwidths, &mut arguments[..length]);
            evaluate(simd, kernel, &mut arguments[..length]);
            self.arguments = arguments;
            &self.arguments
        };
        if kernel.is_shifted() {
            let (least, rate) = (&mut self.least[candidate], rate.unwrap_or(1.0));
            self.fade = exponentiate(simd, &values[..length], rate, least, &mut self.weights);
        } else {
            std::mem::swap(&mut self.weights, &mut self.arguments);
        }
    }

    #[inline(always)]
    pub fn weights(&self) -> &[Tile<S>] {
        &self.weights[..self.chunk.len()]
    }

    /// The derivative of the latest weights with respect to the logarithm of one term's bandwidth.
    #[inline(always)]
    pub fn slopes(&self, candidate: usize, term: usize, out: &mut [Tile<S>]) {
        scale(self.simd, self, self.pairs.candidate(candidate), out);
        differentiate(self.simd, self.pairs.kernel, self.weights(), out);
        let bandwidth = self.pairs.candidate(candidate)[term];
        let distances = self.distances[term * CHUNK..].as_flattened();
        for (slope, &distance) in out.as_flattened_mut().iter_mut().zip(distances) {
            *slope = *slope * bandwidth * distance;
        }
    }
}

/// Writes the kernel's argument for each pair, or infinity if both rows are in the same group.
#[simd]
fn scale<S: Simd>(simd: S, sweep: &Sweep<S>, bandwidths: &[f64], out: &mut [Tile<S>]) {
    for (term, &bandwidth) in bandwidths.iter().enumerate() {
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
    if let (true, Some((_, of_reference))) = (sweep.may_share_groups, sweep.pairs.groups) {
        let (ours, infinity) = (sweep.groups, S::f64s::splat(simd, f64::INFINITY));
        for (tile, &group) in out.iter_mut().zip(&of_reference[sweep.chunk.clone()]) {
            for v in 0..VECTORS {
                tile[v] = ours[v].simd_eq(group).select(infinity, tile[v]);
            }
        }
    }
}
