//! The native core of `consensio`. Only `bindings` knows of Python.
//!
//! Each layer imports only from later ones: `bindings`, then the algorithms, then `objective`, then
//! `numeric` and `runtime`, then `error`.
//!
//! Terms used throughout the crate:
//!
//! - A *pass* is one sweep over the rows. They are cut into *blocks*, which run as parallel tasks.
//! - A *lane* is one element of a SIMD vector. A *level* is an instruction set, such as AVX2.
//! - A *tile* is a small batch of rows that an inner loop processes together.
//! - A *cost* is a rough count of multiply-adds, which sets block sizes and the use of threads.

pub mod cluster;
pub mod cobra;
pub mod error;
pub mod factorization;
pub mod kfc;
pub mod kfc_boost;
pub mod kfc_kernel;
pub mod numeric;
pub mod objective;
pub mod runtime;
pub mod trees;

#[cfg(feature = "python")]
mod bindings;
