//! SIMD building blocks. Each is one generic body, compiled for every level.

pub mod cholesky;
pub mod elementary;
pub mod ranks;
pub mod simd;
pub mod sum;
