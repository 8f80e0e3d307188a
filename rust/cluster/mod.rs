//! Bregman k-means.
//!
//! Under any Bregman divergence, the nearest centre is the one with the largest affine score (see
//! [`Scores`]), so one routine serves all divergences. A fit takes a [`Survey`] of the [`Points`],
//! picks initial centres as in [`plus_plus`], and runs [`lloyd`] over an [`Assignment`]. A
//! [`Mixture`] takes a softmax of the same scores.
//!
//! Dense rows are scored by `tile`. Three shortcuts give the same labels sooner: `screen` tries
//! `f32` first, `shortlist` tries 16-bit integers, and `pruning` skips rows whose label cannot have
//! changed. A row's *margin* (`lead` in the code) is its best score minus its second best.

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
