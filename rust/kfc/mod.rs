//! Many clusterings (*views*) side by side, with a ridge or logistic model in every cluster.
//!
//! A local model reads some columns of a shared design matrix, and corrects an offset: the global
//! model's score. Clusters are numbered through all the views in turn.

mod layout;
mod leave_one_out;
mod moments;
mod solve;
#[cfg(test)]
mod tests;

pub use layout::Layout;
pub use leave_one_out::leave_one_out;
pub use moments::{Moments, Response, moments};
pub use solve::solve;
