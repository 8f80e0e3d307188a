//! Every way in which the core can fail.

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The input is at fault. The text names the cause and the cure.
    #[error("{0}")]
    Invalid(String),
    #[error("cannot allocate an array of shape {0:?}; use fewer rows or a smaller model")]
    Memory(Vec<usize>),
    #[error("cannot start worker threads ({0}); set RAYON_NUM_THREADS=1")]
    Threads(#[from] rayon::ThreadPoolBuildError),
    /// An error raised by the caller, such as Ctrl-C, which is passed back unchanged.
    #[error(transparent)]
    Caller(Box<dyn std::error::Error + Send + Sync>),
    /// A task stopped early because another task of the same pass had failed.
    #[error("the pass was abandoned")]
    Abandoned,
}

/// Fails with [`Error::Invalid`] unless `condition` holds.
pub fn require(condition: bool, message: &str) -> Result<()> {
    if condition {
        Ok(())
    } else {
        Err(Error::Invalid(message.to_owned()))
    }
}
