//! Numerical building blocks. Each SIMD routine is written once, and compiled for every
//! instruction set.

pub mod adam;
pub mod cholesky;
pub mod elementary;
pub mod ranks;
pub mod simd;
pub mod spans;
pub mod sum;
