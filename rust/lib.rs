//! The native core of `consensio`. Only `bindings` knows of Python.
//!
//! Imports run one way: `bindings`, the algorithms, `numeric` and `runtime`, `error`.

pub mod als;
pub mod clusterwise;
pub mod cobra;
pub mod error;
pub mod kernel_cells;
pub mod kmeans;
pub mod numeric;
pub mod runtime;
pub mod trees;

#[cfg(feature = "python")]
mod bindings;
