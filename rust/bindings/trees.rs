//! Predictions and Shapley values of fitted trees.

use numpy::{IntoPyArray, PyArray2, PyReadonlyArray1, PyReadonlyArray2, PyUntypedArrayMethods};
use pyo3::prelude::*;

use super::arrays::{slice, view};
use super::call::run;
use crate::trees::{self, Ensemble, TreeArrays};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(predict, module)?)?;
    module.add_function(wrap_pyfunction!(shapley_values, module)?)
}

/// The attributes of Python's `Trees`.
#[derive(FromPyObject)]
struct PyTrees<'py> {
    layout: PyReadonlyArray2<'py, u32>,
    features: PyReadonlyArray1<'py, u16>,
    thresholds: PyReadonlyArray1<'py, f32>,
    children: PyReadonlyArray2<'py, u16>,
    values: PyReadonlyArray2<'py, f32>,
    n_outputs: usize,
}

impl PyTrees<'_> {
    fn borrow(&self, n_features: usize) -> PyResult<Ensemble<'_>> {
        let arrays = TreeArrays {
            layout: slice(&self.layout)?.as_chunks().0,
            features: slice(&self.features)?,
            thresholds: slice(&self.thresholds)?,
            children: slice(&self.children)?.as_chunks().0,
            values: view(&self.values)?,
            n_outputs: self.n_outputs,
        };
        Ok(Ensemble::new(arrays, n_features)?)
    }
}

#[pyfunction]
fn predict<'py>(
    py: Python<'py>,
    trees: PyTrees,
    x: PyReadonlyArray2<f32>,
    threads: usize,
) -> PyResult<Bound<'py, PyArray2<f64>>> {
    let (ensemble, x) = (trees.borrow(x.shape()[1])?, view(&x)?);
    Ok(run(py, threads, |runtime| trees::predict(runtime, &ensemble, x))?.into_pyarray(py))
}

#[pyfunction]
fn shapley_values<'py>(
    py: Python<'py>,
    trees: PyTrees,
    x: PyReadonlyArray2<f32>,
    background: PyReadonlyArray2<f32>,
    players: PyReadonlyArray1<u32>,
    n_players: usize,
    threads: usize,
) -> PyResult<Bound<'py, PyArray2<f64>>> {
    let (ensemble, x) = (trees.borrow(x.shape()[1])?, view(&x)?);
    let (background, players) = (view(&background)?, slice(&players)?);
    let values = run(py, threads, |runtime| {
        trees::shapley_values(runtime, &ensemble, x, background, players, n_players)
    })?;
    Ok(values.into_pyarray(py))
}
