//! The data and settings that determine the kernel weight between each query and reference row.

use std::ops::Range;

use ndarray::ArrayView2;

use super::tile::MAX_HEIGHT;
use super::{Distance, Kernel};
use crate::error::{Error, Result, require};
use crate::runtime::block_rows;

/// The most squarings in a row before Gaussian weights are computed directly again. Each squaring
/// doubles a weight's relative error.
const MAX_SQUARINGS: u32 = 12;

/// One distance, over some of the columns.
#[derive(Clone, Debug)]
pub struct Term {
    pub distance: Distance,
    pub columns: Range<usize>,
}

/// The inputs of the weights. Under each candidate setting of the bandwidths, a pair's weight is
/// kernel(sum over terms of bandwidth × distance).
pub struct Pairs<'a> {
    pub(super) queries: &'a [f64],
    pub(super) reference: &'a [f64],
    pub(super) n_columns: usize,
    pub(super) terms: &'a [Term],
    pub(super) kernel: Kernel,
    bandwidths: &'a [f64],
    /// The groups of the queries and of the reference rows. A pair within a group has no weight.
    pub(super) groups: Option<(&'a [f64], &'a [f64])>,
}

/// The values of a matrix, row after row.
pub(super) fn flat<'a>(matrix: ArrayView2<'a, f64>) -> Result<&'a [f64]> {
    matrix
        .to_slice()
        .ok_or_else(|| Error::Invalid("matrices must be in C order".into()))
}

impl<'a> Pairs<'a> {
    /// `bandwidths` has a row for each candidate and a column for each term.
    pub fn new(
        queries: ArrayView2<'a, f64>,
        reference: ArrayView2<'a, f64>,
        terms: &'a [Term],
        kernel: Kernel,
        bandwidths: ArrayView2<'a, f64>,
    ) -> Result<Self> {
        let n_columns = reference.ncols();
        require(
            !reference.is_empty() && queries.ncols() == n_columns,
            "queries need reference rows with the same columns",
        )?;
        require(
            terms.iter().all(|Term { distance, columns }| {
                !columns.is_empty() && columns.end <= n_columns && distance.suits(columns.len())
            }),
            "a distance does not suit its columns",
        )?;
        require(
            !bandwidths.is_empty() && bandwidths.ncols() == terms.len(),
            "each candidate needs one bandwidth for each term",
        )?;
        require(
            bandwidths.iter().all(|b| (0.0..f64::INFINITY).contains(b)),
            "bandwidths must be finite and not negative",
        )?;
        Ok(Self {
            queries: flat(queries)?,
            reference: flat(reference)?,
            n_columns,
            terms,
            kernel,
            bandwidths: flat(bandwidths)?,
            groups: None,
        })
    }

    /// Leaves out the reference rows of each query's own group.
    pub fn leaving_out(self, of_queries: &'a [f64], of_reference: &'a [f64]) -> Result<Self> {
        require(
            of_queries.len() == self.n_queries() && of_reference.len() == self.n_reference(),
            "every row needs a group",
        )?;
        Ok(Self {
            groups: Some((of_queries, of_reference)),
            ..self
        })
    }

    pub(super) fn n_queries(&self) -> usize {
        self.queries.len() / self.n_columns
    }

    pub(super) fn n_reference(&self) -> usize {
        self.reference.len() / self.n_columns
    }

    pub(super) fn n_candidates(&self) -> usize {
        self.bandwidths.len() / self.terms.len()
    }

    #[inline(always)]
    pub(super) fn candidate(&self, index: usize) -> &'a [f64] {
        &self.bandwidths[index * self.terms.len()..][..self.terms.len()]
    }

    pub(super) fn uses_term(&self, term: usize) -> bool {
        (0..self.n_candidates()).any(|index| self.candidate(index)[term] > 0.0)
    }

    /// For each candidate, how many times to square the previous candidate's weights to get its
    /// own, or 0 if they must be computed directly. Doubling a bandwidth squares a Gaussian weight.
    pub(super) fn squarings(&self) -> Vec<u32> {
        let mut chain = 0;
        let of_candidate = |index: usize| {
            let follows = |&count: &u32| {
                let mut both = self.candidate(index).iter().zip(self.candidate(index - 1));
                chain + count <= MAX_SQUARINGS
                    && both.all(|(&now, &before)| now == before * f64::from(1 << count))
            };
            let count = match self.kernel {
                Kernel::Gaussian if index > 0 => (1..=2).find(follows).unwrap_or(0),
                _ => 0,
            };
            chain = if count == 0 { 0 } else { chain + count };
            count
        };
        (0..self.n_candidates()).map(of_candidate).collect()
    }

    /// Queries per task, and the cost of a pass over all pairs if each weight is used `uses` times.
    pub(super) fn schedule(&self, uses: usize) -> (usize, usize) {
        let distances = self.terms.iter();
        let distances: usize = distances.map(|t| t.distance.cost() * t.columns.len()).sum();
        let pair_cost = (self.n_candidates().saturating_mul(16 + uses)).saturating_add(distances);
        let row_cost = pair_cost.saturating_mul(self.n_reference());
        (
            block_rows(self.n_queries(), row_cost).next_multiple_of(MAX_HEIGHT),
            row_cost.saturating_mul(self.n_queries()),
        )
    }
}
