//! The native core of `consensio`. Only `bindings` knows of Python.
//!
//! Imports run one way: `bindings`, the algorithms, `objective`, `numeric` and `runtime`, `error`.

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
