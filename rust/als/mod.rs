//! Weighted alternating least squares.
