//! Bregman k-means.
//!
//! The nearest centre under any Bregman divergence is the largest of some affine [`Scores`], so one
//! kernel serves them all. A fit is a [`Survey`] of the [`Points`], a start such as [`plus_plus`],
//! and [`lloyd`] over an [`Assignment`]. A [`Mixture`] takes a softmax of the same scores.
//!
//! Dense rows are scored by `tile`. Three shortcuts give the same labels sooner: `screen` tries
//! `f32` first, `shortlist` tries 16-bit integers, and `pruning` skips rows that cannot have moved.

mod assignment;
mod dense;
mod dense_kernels;
mod distances;
mod divergence;
mod lloyd;
mod merging;
mod mixture;
mod padded;
mod points;
mod potential;
mod pruning;
mod quantized;
mod scores;
mod screen;
mod seeding;
mod shortlist;
mod sparse;
mod sums;
mod survey;
mod tile;

pub use assignment::{Algorithm, Assignment, predict};
pub use dense::Dense;
pub use distances::{inertia, pairwise};
pub use divergence::{Divergence, Generator, Named};
pub use lloyd::{FarRow, Rows, Solution, Stop, lloyd};
pub use merging::merge_down;
pub use mixture::{Mixture, Statistics};
pub use points::{Points, Scorer, Survey};
pub use scores::Scores;
pub use seeding::{Seeding, plus_plus};
pub use sparse::Sparse;
pub use survey::origin;

#[cfg(test)]
mod tests;
