//! All parallelism: passes over blocks of rows, merged in order, that can be interrupted.

mod blocks;
pub mod memory;
mod pass;
mod pool;
mod random;

pub use blocks::{block_rows, blocks};
pub use pass::Runtime;
pub use random::Random;
