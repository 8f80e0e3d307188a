//! Cutting rows into blocks. The cut depends on the data's shape and never on the thread count, so
//! sums are bitwise identical on any number of threads.

use std::ops::Range;

/// Block sizes are normally rounded up to a multiple of this. It is a multiple of the number of
/// rows that a SIMD loop processes together (a *tile*), so such a block has no partial tile.
const GRAIN: usize = 192;

/// Rows per block, for `n_rows` rows that each cost about `row_cost` multiply-adds.
///
/// Blocks last milliseconds at most, which bounds the wait for Ctrl-C, and there are enough of
/// them to share out evenly.
pub fn block_rows(n_rows: usize, row_cost: usize) -> usize {
    let affordable = (1 << 26) / row_cost.max(1);
    if affordable < GRAIN {
        return affordable.max(1).next_power_of_two();
    }
    let worth_a_task = (1 << 16) / row_cost.max(1);
    let even_share = n_rows.div_ceil(32).max(worth_a_task);
    even_share
        .min(affordable)
        .clamp(1, 8192)
        .next_multiple_of(GRAIN)
}

/// Consecutive ranges of `size` rows that cover `0..n_rows`.
pub fn blocks(n_rows: usize, size: usize) -> impl ExactSizeIterator<Item = Range<usize>> + Send {
    (0..n_rows)
        .step_by(size)
        .map(move |start| start..n_rows.min(start + size))
}
