//! Kernel-weighted sums over reference rows.
