//! KFCBoost: each round clusters a few columns, and fits a ridge model to the negative gradient in
//! each cluster. The manual's page on KFCBoost gives the formulas.
//!
//! Data arrive transposed, as a (features, rows) *table*. Its features are the standardised ranks
//! of every input column, then their standardised values.

mod columns;
mod draw;
mod equations;
mod fit;
mod folds;
mod gradients;
mod remote;
mod round;
mod sample;
mod stages;
#[cfg(test)]
mod tests;

pub use crate::objective::boosting::Loss;
pub use draw::RoundSampler;
pub use fit::{Fitted, Settings, fit};
pub use remote::{Partition, Remote, padded_folds};
pub use round::{N_CLUSTERED, N_TERMS, Round};
pub use sample::{Folds, Sample};
pub use stages::Stages;
