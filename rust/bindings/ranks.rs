//! Ranks from a table of quantiles.

use numpy::{IntoPyArray, PyArray2, PyReadonlyArray2, PyUntypedArrayMethods};
use pyo3::prelude::*;

use super::arrays::{slice, view};
use super::call::run;
use crate::numeric::ranks::RankTable;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(transform, module)?)
}

#[pyfunction]
fn transform<'py>(
    py: Python<'py>,
    values: PyReadonlyArray2<f64>,
    knots: PyReadonlyArray2<f64>,
    ranks: PyReadonlyArray2<f64>,
    threads: usize,
) -> PyResult<Bound<'py, PyArray2<f64>>> {
    let table = RankTable::new(slice(&knots)?, slice(&ranks)?, knots.shape()[1])?;
    let values = view(&values)?;
    Ok(run(py, threads, |runtime| table.transform(runtime, values))?.into_pyarray(py))
}
