//! The E step of a Bregman mixture.

use numpy::{IntoPyArray, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

use super::arguments::Problem;
use super::{Matrix, Vector};
use crate::bindings::arrays::{slice, view};
use crate::cluster::Mixture;
use crate::error::Result;
use crate::runtime::Runtime;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(mixture_statistics, module)?)?;
    module.add_function(wrap_pyfunction!(mixture_log_likelihoods, module)?)?;
    module.add_function(wrap_pyfunction!(mixture_responsibilities, module)?)
}

/// The origin, the means, the logarithms of the weights, and the dispersion.
#[derive(FromPyObject)]
struct Components<'py>(
    PyReadonlyArray1<'py, f64>,
    PyReadonlyArray2<'py, f64>,
    PyReadonlyArray1<'py, f64>,
    f64,
);

impl Components<'_> {
    fn run<T: Send>(
        &self,
        py: Python<'_>,
        problem: Problem,
        threads: usize,
        work: impl FnOnce(&Runtime, Mixture, Option<&[f64]>) -> Result<T> + Send,
    ) -> PyResult<T> {
        let (origin, means) = (slice(&self.0)?, view(&self.1)?);
        let (log_weights, dispersion) = (slice(&self.2)?, self.3);
        problem.run(py, threads, |runtime, points, weights, divergence| {
            let mixture = Mixture::new(
                runtime,
                points,
                divergence,
                origin,
                means,
                log_weights,
                dispersion,
            )?;
            work(runtime, mixture, weights)
        })
    }
}

/// Returns the components' sums, the log-likelihood and the expected divergence.
#[pyfunction]
fn mixture_statistics<'py>(
    py: Python<'py>,
    problem: Problem,
    components: Components,
    threads: usize,
) -> PyResult<(Matrix<'py>, f64, f64)> {
    let found = components.run(py, problem, threads, |runtime, mixture, weights| {
        mixture.statistics(runtime, weights)
    })?;
    Ok((
        found.sums.into_pyarray(py),
        found.log_likelihood,
        found.divergence,
    ))
}

#[pyfunction]
fn mixture_log_likelihoods<'py>(
    py: Python<'py>,
    problem: Problem,
    components: Components,
    threads: usize,
) -> PyResult<Vector<'py>> {
    let found = components.run(py, problem, threads, |runtime, mixture, _| {
        mixture.log_likelihoods(runtime)
    })?;
    Ok(found.into_pyarray(py))
}

#[pyfunction]
fn mixture_responsibilities<'py>(
    py: Python<'py>,
    problem: Problem,
    components: Components,
    threads: usize,
) -> PyResult<Matrix<'py>> {
    let found = components.run(py, problem, threads, |runtime, mixture, _| {
        mixture.responsibilities(runtime)
    })?;
    Ok(found.into_pyarray(py))
}
