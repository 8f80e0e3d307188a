//! Weighted alternating least squares.

use numpy::{
    IntoPyArray, PyArray2, PyArray3, PyReadonlyArray1, PyReadonlyArray2, PyReadonlyArray3,
};
use pyo3::prelude::*;

use super::arrays::{slice, view};
use super::call::run;
use crate::factorization::{self, Cells, Model, SparseCells};

type Matrix<'py> = Bound<'py, PyArray2<f64>>;
type Stack<'py> = Bound<'py, PyArray3<f64>>;
/// Values, confidence weights, and the index of the first row for error messages.
type Dense<'py> = (
    PyReadonlyArray3<'py, f64>,
    PyReadonlyArray2<'py, f64>,
    usize,
);
/// Row starts, columns, values and confidence.
type Sparse<'py> = (
    PyReadonlyArray1<'py, usize>,
    PyReadonlyArray1<'py, usize>,
    PyReadonlyArray1<'py, f64>,
    PyReadonlyArray1<'py, f64>,
);
/// Loadings, offsets and regularisation.
type Columns<'py> = (PyReadonlyArray2<'py, f64>, PyReadonlyArray2<'py, f64>, f64);
/// The fields of [`factorization::Equations`], in order.
type Sweep<'py> = (
    f64,
    Stack<'py>,
    Matrix<'py>,
    Matrix<'py>,
    Stack<'py>,
    Stack<'py>,
);

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(sweep, module)?)?;
    module.add_function(wrap_pyfunction!(fold_in, module)?)?;
    module.add_function(wrap_pyfunction!(fold_in_sparse, module)?)?;
    module.add_function(wrap_pyfunction!(solve, module)?)
}

fn borrow<'a>(cells: &'a Dense, columns: &Columns) -> PyResult<(Cells<'a>, Model)> {
    Ok((
        Cells::new(view(&cells.0)?, view(&cells.1)?, cells.2)?,
        Model::new(view(&columns.0)?, view(&columns.1)?, columns.2)?,
    ))
}

#[pyfunction]
fn sweep<'py>(
    py: Python<'py>,
    cells: Dense,
    columns: Columns,
    posterior: bool,
    keep_factors: bool,
    threads: usize,
) -> PyResult<Sweep<'py>> {
    let (cells, model) = borrow(&cells, &columns)?;
    let equations = run(py, threads, |runtime| {
        model.sweep(runtime, &cells, posterior, keep_factors)
    })?;
    Ok((
        equations.loss,
        equations.grams.into_pyarray(py),
        equations.targets.into_pyarray(py),
        equations.factor_gram.into_pyarray(py),
        equations.totals.into_pyarray(py),
        equations.factors.into_pyarray(py),
    ))
}

#[pyfunction]
fn fold_in<'py>(
    py: Python<'py>,
    cells: Dense,
    columns: Columns,
    threads: usize,
) -> PyResult<Stack<'py>> {
    let (cells, model) = borrow(&cells, &columns)?;
    Ok(run(py, threads, |runtime| model.fold_in(runtime, &cells))?.into_pyarray(py))
}

#[pyfunction]
fn fold_in_sparse<'py>(
    py: Python<'py>,
    cells: Sparse,
    loadings: PyReadonlyArray2<f64>,
    regularization: f64,
    side: &str,
    threads: usize,
) -> PyResult<(Matrix<'py>, f64)> {
    let cells = SparseCells {
        starts: slice(&cells.0)?,
        columns: slice(&cells.1)?,
        values: slice(&cells.2)?,
        confidence: slice(&cells.3)?,
        side,
    };
    let loadings = view(&loadings)?;
    let (factors, loss) = run(py, threads, |runtime| {
        cells.fold_in(runtime, loadings, regularization)
    })?;
    Ok((factors.into_pyarray(py), loss))
}

#[pyfunction]
fn solve<'py>(
    py: Python<'py>,
    matrices: PyReadonlyArray3<f64>,
    right: PyReadonlyArray3<f64>,
    regularization: f64,
    side: &str,
    threads: usize,
) -> PyResult<Stack<'py>> {
    let (matrices, right) = (view(&matrices)?, view(&right)?);
    let solutions = run(py, threads, |runtime| {
        factorization::solve(runtime, matrices, right, regularization, side)
    })?;
    Ok(solutions.into_pyarray(py))
}
