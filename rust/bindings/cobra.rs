//! Kernel-weighted sums, and summaries of a query's individual weights.

use numpy::{IntoPyArray, PyArray1, PyArray2, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

use super::arrays::{slice, view};
use super::call::run;
use crate::cobra::{self, Distance, Kernel, Pairs, Term};

type Vector<'py> = PyReadonlyArray1<'py, f64>;
type Matrix<'py> = PyReadonlyArray2<'py, f64>;
type Output<'py, T> = Bound<'py, PyArray2<T>>;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(sums, module)?)?;
    module.add_function(wrap_pyfunction!(heaviest, module)?)?;
    module.add_function(wrap_pyfunction!(squared_weights, module)?)?;
    module.add_function(wrap_pyfunction!(quantiles, module)?)?;
    module.add_function(wrap_pyfunction!(local_ridge, module)?)
}

/// The attributes of Python's `Pairs`.
#[derive(FromPyObject)]
struct PyPairs<'py> {
    queries: Matrix<'py>,
    reference: Matrix<'py>,
    #[pyo3(from_py_with = terms)]
    terms: Vec<Term>,
    kernel: (String, f64),
    bandwidths: Matrix<'py>,
    groups: Option<(Vector<'py>, Vector<'py>)>,
}

fn terms(given: &Bound<'_, PyAny>) -> PyResult<Vec<Term>> {
    let term = |(name, start, stop, order, width): (String, usize, usize, f64, usize)| {
        Ok(Term {
            distance: Distance::named(&name, order, width)?,
            columns: start..stop,
        })
    };
    given.extract::<Vec<_>>()?.into_iter().map(term).collect()
}

impl PyPairs<'_> {
    fn borrow(&self) -> PyResult<Pairs<'_>> {
        let pairs = Pairs::new(
            view(&self.queries)?,
            view(&self.reference)?,
            &self.terms,
            Kernel::named(&self.kernel.0, self.kernel.1)?,
            view(&self.bandwidths)?,
        )?;
        Ok(match &self.groups {
            Some((ours, theirs)) => pairs.leaving_out(slice(ours)?, slice(theirs)?)?,
            None => pairs,
        })
    }
}

#[pyfunction]
fn sums<'py>(
    py: Python<'py>,
    pairs: PyPairs,
    payload: Matrix,
    with_slopes: bool,
    threads: usize,
) -> PyResult<(Output<'py, f64>, Output<'py, f64>)> {
    let (pairs, payload) = (pairs.borrow()?, view(&payload)?);
    let sums = run(py, threads, |runtime| {
        cobra::sums(runtime, &pairs, payload, with_slopes)
    })?;
    Ok((sums.values.into_pyarray(py), sums.shifts.into_pyarray(py)))
}

#[pyfunction]
fn heaviest<'py>(
    py: Python<'py>,
    pairs: PyPairs,
    shares: Vec<f64>,
    mass: Vector,
    own: Vector,
    count: usize,
    threads: usize,
) -> PyResult<(Output<'py, i64>, Output<'py, f64>)> {
    let (pairs, mass, own) = (pairs.borrow()?, slice(&mass)?, slice(&own)?);
    let (rows, weights) = run(py, threads, |runtime| {
        cobra::heaviest(runtime, &pairs, &shares, mass, own, count)
    })?;
    Ok((rows.into_pyarray(py), weights.into_pyarray(py)))
}

#[pyfunction]
fn squared_weights<'py>(
    py: Python<'py>,
    pairs: PyPairs,
    shares: Vec<f64>,
    mass: Vector,
    sizes: Vector,
    threads: usize,
) -> PyResult<Bound<'py, PyArray1<f64>>> {
    let (pairs, mass, sizes) = (pairs.borrow()?, slice(&mass)?, slice(&sizes)?);
    let totals = run(py, threads, |runtime| {
        cobra::squared_weights(runtime, &pairs, &shares, mass, sizes)
    })?;
    Ok(totals.into_pyarray(py))
}

#[pyfunction]
fn quantiles<'py>(
    py: Python<'py>,
    pairs: PyPairs,
    shares: Vec<f64>,
    mass: Vector,
    levels: Vec<f64>,
    threads: usize,
) -> PyResult<Output<'py, i64>> {
    let (pairs, mass) = (pairs.borrow()?, slice(&mass)?);
    let rows = run(py, threads, |runtime| {
        cobra::quantiles(runtime, &pairs, &shares, mass, &levels)
    })?;
    Ok(rows.into_pyarray(py))
}

#[pyfunction]
fn local_ridge<'py>(
    py: Python<'py>,
    moments: Matrix,
    features: Matrix,
    penalty: f64,
    threads: usize,
) -> PyResult<Bound<'py, PyArray1<f64>>> {
    let (moments, features) = (view(&moments)?, view(&features)?);
    let fitted = run(py, threads, |runtime| {
        cobra::local_ridge(runtime, moments, features, penalty)
    })?;
    Ok(fitted.into_pyarray(py))
}
