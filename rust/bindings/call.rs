//! Entering the core from Python, and coming back with a result or an exception.

use std::cell::Cell;
use std::time::{Duration, Instant};

use pyo3::exceptions::{PyMemoryError, PyValueError};
use pyo3::prelude::*;

use crate::error::{Error, Result};
use crate::numeric::simd::best_level;
use crate::runtime::Runtime;

/// The least time between checks for Ctrl-C. Each check needs Python's global interpreter lock
/// (GIL), which a busy Python thread may hold for milliseconds.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

/// Runs `work` without the GIL, on up to `threads` threads, until it ends or Ctrl-C is pressed.
pub fn run<T: Send>(
    py: Python<'_>,
    threads: usize,
    work: impl FnOnce(&Runtime) -> Result<T> + Send,
) -> PyResult<T> {
    let outcome = py.detach(|| {
        let last_look = Cell::new(Instant::now());
        let poll = || {
            if last_look.get().elapsed() >= SIGNAL_INTERVAL {
                Python::attach(|py| py.check_signals())?;
                last_look.set(Instant::now());
            }
            Ok(())
        };
        work(&Runtime::new(best_level(), threads).polling(&poll))
    });
    Ok(outcome?)
}

impl From<PyErr> for Error {
    fn from(exception: PyErr) -> Self {
        Error::Caller(Box::new(exception))
    }
}

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        match error {
            Error::Caller(cause) => match cause.downcast::<PyErr>() {
                Ok(exception) => *exception,
                Err(other) => PyValueError::new_err(other.to_string()),
            },
            Error::Memory(_) | Error::Threads(_) => PyMemoryError::new_err(error.to_string()),
            Error::Invalid(_) | Error::Abandoned => PyValueError::new_err(error.to_string()),
        }
    }
}
