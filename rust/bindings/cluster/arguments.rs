//! Adapts the rows and divergences that Python passes to the traits that the Rust code uses.

use ndarray::{Array1, Array2, ArrayView2};
use numpy::{PyReadonlyArray1, PyReadonlyArray2, PyUntypedArrayMethods, ToPyArray};
use pyo3::prelude::*;

use crate::bindings::arrays::{slice, view};
use crate::bindings::call::run;
use crate::cluster::{Dense, Divergence, FarRow, Generator, Points, Rows, Sparse};
use crate::error::{Result, require};
use crate::runtime::Runtime;

/// The fields of a [`FarRow`]: divergence, cluster, weight and values.
pub type Far = (f64, usize, f64, Vec<f64>);

#[derive(FromPyObject)]
pub enum PyPoints<'py> {
    Double(PyReadonlyArray2<'py, f64>),
    Single(PyReadonlyArray2<'py, f32>),
    Sparse(
        PyReadonlyArray1<'py, f64>,
        PyReadonlyArray1<'py, i32>,
        PyReadonlyArray1<'py, i64>,
        usize,
    ),
}

impl PyPoints<'_> {
    pub fn borrow(&self) -> PyResult<Box<dyn Points + '_>> {
        Ok(match self {
            Self::Double(rows) => Box::new(Dense::new(slice(rows)?, rows.shape()[1])?),
            Self::Single(rows) => Box::new(Dense::new(slice(rows)?, rows.shape()[1])?),
            Self::Sparse(values, columns, starts, width) => Box::new(Sparse::new(
                slice(values)?,
                slice(columns)?,
                slice(starts)?,
                *width,
            )?),
        })
    }
}

/// A built-in divergence's name, or two Python functions that give the values and the gradients of
/// a user's convex generator.
#[derive(FromPyObject)]
pub enum PyDivergence {
    Named(String),
    Own(Callbacks),
}

#[derive(FromPyObject)]
pub struct Callbacks(Py<PyAny>, Py<PyAny>);

impl PyDivergence {
    pub fn borrow(&self) -> Result<Divergence<'_>> {
        Ok(match self {
            Self::Named(name) => Divergence::Named(name.parse()?),
            Self::Own(callbacks) => Divergence::Own(callbacks),
        })
    }
}

fn call_for_matrix(function: &Py<PyAny>, argument: ArrayView2<f64>) -> PyResult<Array2<f64>> {
    Python::attach(|py| {
        let answer = function.bind(py).call1((argument.to_pyarray(py),))?;
        Ok(view(&answer.extract::<PyReadonlyArray2<f64>>()?)?.to_owned())
    })
}

impl Generator for Callbacks {
    fn values(&self, rows: ArrayView2<f64>) -> Result<Array1<f64>> {
        let values = call_for_matrix(&self.0, rows)?;
        require(
            values.dim() == (rows.nrows(), 1),
            "the generator must give one value a row",
        )?;
        Ok(values.column(0).to_owned())
    }

    fn gradients(&self, rows: ArrayView2<f64>) -> Result<Array2<f64>> {
        let gradients = call_for_matrix(&self.1, rows)?;
        require(
            gradients.dim() == rows.dim(),
            "the gradient must have its argument's shape",
        )?;
        Ok(gradients)
    }
}

/// Rows that are stored elsewhere, such as on Dask workers. The fields are the Python callbacks for
/// `sums` and `farthest`, and whether the rows are `f32`.
#[derive(FromPyObject)]
pub struct Remote(Py<PyAny>, Py<PyAny>, bool);

impl Rows for Remote {
    fn sums(&mut self, _: &Runtime, centers: ArrayView2<f64>) -> Result<Array2<f64>> {
        Ok(call_for_matrix(&self.0, centers)?)
    }

    fn farthest(
        &mut self,
        _: &Runtime,
        centers: ArrayView2<f64>,
        count: usize,
    ) -> Result<Vec<FarRow>> {
        let rows: Vec<Far> = Python::attach(|py| {
            self.1
                .bind(py)
                .call1((centers.to_pyarray(py), count))?
                .extract()
        })?;
        let far_row = |(divergence, cluster, weight, values)| FarRow {
            divergence,
            cluster,
            weight,
            values,
        };
        Ok(rows.into_iter().map(far_row).collect())
    }

    fn round(&self, value: f64) -> f64 {
        if self.2 { (value as f32).into() } else { value }
    }
}

/// The rows, their weights and the divergence: what most of these functions start from.
#[derive(FromPyObject)]
pub struct Problem<'py>(
    pub PyPoints<'py>,
    Option<PyReadonlyArray1<'py, f64>>,
    pub PyDivergence,
);

impl Problem<'_> {
    pub fn run<T: Send>(
        &self,
        py: Python<'_>,
        threads: usize,
        work: impl FnOnce(&Runtime, &dyn Points, Option<&[f64]>, Divergence) -> Result<T> + Send,
    ) -> PyResult<T> {
        let (points, divergence) = (self.0.borrow()?, self.2.borrow()?);
        let (points, weights) = (&*points, self.1.as_ref().map(slice).transpose()?);
        run(py, threads, |runtime| {
            work(runtime, points, weights, divergence)
        })
    }
}
