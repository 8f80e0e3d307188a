//! KFC's clusterwise linear models.

use numpy::{
    IntoPyArray, PyArray2, PyArray3, PyReadonlyArray1, PyReadonlyArray2, PyReadonlyArray3,
};
use pyo3::prelude::*;

use super::arrays::{Flat, slice, view};
use super::call::run;
use crate::kfc::{self, Layout, Response};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(moments, module)?)?;
    module.add_function(wrap_pyfunction!(solve, module)?)?;
    module.add_function(wrap_pyfunction!(leave_one_out, module)?)?;
    module.add_function(wrap_pyfunction!(corrections, module)?)
}

type Matrix<'py> = Bound<'py, PyArray2<f64>>;
type Stack<'py> = Bound<'py, PyArray3<f64>>;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct LayoutArrays<'py> {
    design: PyReadonlyArray2<'py, f64>,
    labels: PyReadonlyArray3<'py, u32>,
    shares: Option<PyReadonlyArray3<'py, f64>>,
    inputs: PyReadonlyArray2<'py, u32>,
    sizes: PyReadonlyArray1<'py, u32>,
}

impl LayoutArrays<'_> {
    fn borrow(&self) -> PyResult<Layout<'_>> {
        Ok(Layout::new(
            view(&self.design)?,
            view(&self.labels)?,
            self.shares.as_ref().map(slice).transpose()?,
            view(&self.inputs)?,
            slice(&self.sizes)?,
        )?)
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct ResponseArrays<'py> {
    offsets: PyReadonlyArray1<'py, f64>,
    targets: PyReadonlyArray1<'py, f64>,
    weights: PyReadonlyArray1<'py, f64>,
    logistic: bool,
    coefficients: PyReadonlyArray2<'py, f64>,
}

impl ResponseArrays<'_> {
    fn borrow(&self) -> PyResult<Response<'_>> {
        Ok(Response {
            offsets: slice(&self.offsets)?,
            targets: slice(&self.targets)?,
            weights: slice(&self.weights)?,
            logistic: self.logistic,
            coefficients: slice(&self.coefficients)?,
        })
    }
}

#[pyfunction]
fn moments<'py>(
    py: Python<'py>,
    layout: LayoutArrays,
    response: ResponseArrays,
    active: PyReadonlyArray1<bool>,
    cross: bool,
    threads: usize,
) -> PyResult<(Stack<'py>, Matrix<'py>, Flat<'py, f64>)> {
    let (layout, response, active) = (layout.borrow()?, response.borrow()?, slice(&active)?);
    let sums = run(py, threads, |runtime| {
        kfc::moments(runtime, &layout, &response, active, cross)
    })?;
    Ok((
        sums.gram.into_pyarray(py),
        sums.gradient.into_pyarray(py),
        sums.loss.into_pyarray(py),
    ))
}

#[pyfunction]
fn solve<'py>(
    py: Python<'py>,
    matrices: PyReadonlyArray3<f64>,
    sides: PyReadonlyArray3<f64>,
    threads: usize,
) -> PyResult<Stack<'py>> {
    let (matrices, sides) = (view(&matrices)?, view(&sides)?);
    Ok(run(py, threads, |runtime| kfc::solve(runtime, matrices, sides))?.into_pyarray(py))
}

#[pyfunction]
fn leave_one_out<'py>(
    py: Python<'py>,
    layout: LayoutArrays,
    response: ResponseArrays,
    inverses: PyReadonlyArray3<f64>,
    cross: PyReadonlyArray3<f64>,
    drifts: PyReadonlyArray2<f64>,
    threads: usize,
) -> PyResult<Matrix<'py>> {
    let (layout, response) = (layout.borrow()?, response.borrow()?);
    let (inverses, cross, drifts) = (view(&inverses)?, view(&cross)?, slice(&drifts)?);
    let scores = run(py, threads, |runtime| {
        kfc::leave_one_out(runtime, &layout, &response, inverses, cross, drifts)
    })?;
    Ok(scores.into_pyarray(py))
}

#[pyfunction]
fn corrections<'py>(
    py: Python<'py>,
    layout: LayoutArrays,
    coefficients: PyReadonlyArray3<f64>,
    threads: usize,
) -> PyResult<Stack<'py>> {
    let (layout, coefficients) = (layout.borrow()?, view(&coefficients)?);
    Ok(run(py, threads, |runtime| layout.predict(runtime, coefficients))?.into_pyarray(py))
}
