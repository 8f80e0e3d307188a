//! Kernel-weighted sums over reference rows.
//!
//! Queries lie across the SIMD lanes and the reference rows stream past in chunks that stay in the
//! nearest cache, so the matrix of pairs never exists. No lane looks at another: a row's result
//! does not depend on its batch.

mod distance;
mod kernel;
mod neighbors;
mod pairs;
mod ridge;
mod sums;
mod sweep;
#[cfg(test)]
mod tests;
mod tile;

pub use distance::Distance;
pub use kernel::Kernel;
pub use neighbors::{heaviest, quantiles, squared_weights};
pub use pairs::{Pairs, Term};
pub use ridge::local_ridge;
pub use sums::{Sums, sums};
