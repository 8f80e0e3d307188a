//! Kernel-weighted sums over reference rows.
//!
//! A *query* is a row to predict, and the *reference* rows are the stored training rows. Each SIMD
//! *lane* (vector element) holds one query, and the reference rows stream past in chunks that fit
//! the L1 cache, so the matrix of pairs is never formed. Lanes are independent, so a query's result
//! does not depend on its batch.
//!
//! A *bandwidth* multiplies the distance, so a larger one gives a narrower kernel. A *candidate* is
//! one setting of the bandwidths; many are evaluated in one pass over the pairs.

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
