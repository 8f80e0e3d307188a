//! Groups rows by their pattern of missing values, so that each group shares one Cholesky factor.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::cells::Cells;
use crate::numeric::simd::load;

/// A block's rows: the groups that each share a pattern, and the remaining rows.
pub struct Groups {
    pub shared: Vec<Vec<usize>>,
    pub others: Vec<usize>,
}

/// Groups the rows whose pattern occurs at least `fewest` times.
#[inline(always)]
pub fn group<S: Simd>(simd: S, cells: &Cells, rows: Range<usize>, fewest: usize) -> Groups {
    let words = cells.n_columns.div_ceil(64);
    let mut masks = vec![0_u64; rows.len() * words];
    for (row, mask) in rows.clone().zip(masks.chunks_exact_mut(words)) {
        for column in (0..cells.n_columns).step_by(S::f64s::LEN) {
            let values: S::f64s = load(simd, cells.values_from(row, 0, column));
            let inside = (1 << (cells.n_columns - column).min(S::f64s::LEN)) - 1;
            mask[column / 64] |= (values.is_nan().to_bitmask() & inside) << (column % 64);
        }
    }
    sort(&masks, words, rows.start, fewest)
}

fn sort(masks: &[u64], words: usize, first: usize, fewest: usize) -> Groups {
    // Sort on the mask's first 64 bits before the rest, so that most comparisons need no loop.
    let mut order: Vec<_> = masks
        .chunks_exact(words)
        .zip(first..)
        .map(|(mask, row)| (mask[0], &mask[1..], row))
        .collect();
    order.sort_unstable();
    let (mut shared, mut others) = (Vec::new(), Vec::new());
    for alike in order.chunk_by(|a, b| a.0 == b.0 && a.1.iter().eq(b.1)) {
        let rows = alike.iter().map(|&(_, _, row)| row);
        if alike.len() >= fewest {
            shared.push(rows.collect());
        } else {
            others.extend(rows);
        }
    }
    Groups { shared, others }
}
