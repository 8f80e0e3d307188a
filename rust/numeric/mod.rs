//! Numerical building blocks. Each SIMD routine is one generic body, compiled for every level.

pub mod adam;
pub mod cholesky;
pub mod elementary;
pub mod ranks;
pub mod simd;
pub mod spans;
pub mod sum;
