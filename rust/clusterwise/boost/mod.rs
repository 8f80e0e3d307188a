//! Stagewise KFC: each round clusters a few columns, and fits in each cluster what is left.
//!
//! Rounds read a *table* with one row for each feature and one column for each point. Its features
//! are the standardised ranks of every input column, then their standardised values.

mod chances;
mod draw;
mod equations;
mod fit;
mod folds;
mod round;
mod sample;
mod stages;
#[cfg(test)]
mod tests;

pub use draw::Draws;
pub use fit::{Fitted, Settings, fit};
pub use round::{N_CLUSTERED, N_TERMS};
pub use sample::Sample;
pub use stages::Stages;
