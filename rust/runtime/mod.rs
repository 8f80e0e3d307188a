//! All parallelism. A *pass* is one interruptible sweep over blocks of rows, whose results are
//! merged in order.

mod blocks;
pub mod memory;
mod pass;
mod pool;
mod random;

pub use blocks::{block_rows, blocks};
pub use pass::Runtime;
pub use random::Random;
