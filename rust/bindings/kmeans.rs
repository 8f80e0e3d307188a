//! Bregman k-means: whole fits, and the steps that Dask runs on partitions.

use ndarray::{Array1, Array2, ArrayView2};
use numpy::{
    IntoPyArray, PyArray1, PyArray2, PyReadonlyArray1, PyReadonlyArray2, PyUntypedArrayMethods,
    ToPyArray,
};
use pyo3::prelude::*;

use super::arrays::{slice, view};
use super::call::run;
use crate::error::{Result, require};
use crate::kmeans::{
    self, Algorithm, Assignment, Dense, Divergence, FarRow, Generator, Points, Rows, Scores,
    Sparse, Stop, Survey,
};
use crate::runtime::{Random, Runtime};

type Vector<'py, T = f64> = Bound<'py, PyArray1<T>>;
type Matrix<'py> = Bound<'py, PyArray2<f64>>;
/// A far row's divergence, cluster, weight and values.
type Far = (f64, usize, f64, Vec<f64>);

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(survey, module)?)?;
    module.add_function(wrap_pyfunction!(origin, module)?)?;
    module.add_function(wrap_pyfunction!(plus_plus, module)?)?;
    module.add_function(wrap_pyfunction!(lloyd, module)?)?;
    module.add_function(wrap_pyfunction!(lloyd_remote, module)?)?;
    module.add_function(wrap_pyfunction!(step, module)?)?;
    module.add_function(wrap_pyfunction!(scores, module)?)?;
    module.add_function(wrap_pyfunction!(predict, module)?)?;
    module.add_function(wrap_pyfunction!(inertia, module)?)?;
    module.add_function(wrap_pyfunction!(pairwise, module)?)
}

#[derive(FromPyObject)]
enum PyPoints<'py> {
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
    fn borrow(&self) -> PyResult<Box<dyn Points + '_>> {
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

/// A name, or functions for the generator's values and gradients.
#[derive(FromPyObject)]
enum PyDivergence {
    Named(String),
    Own(Callbacks),
}

#[derive(FromPyObject)]
struct Callbacks(Py<PyAny>, Py<PyAny>);

impl PyDivergence {
    fn borrow(&self) -> Result<Divergence<'_>> {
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

/// Rows that only Python can reach: functions for `sums` and `farthest`, and whether they are `f32`.
#[derive(FromPyObject)]
struct Remote(Py<PyAny>, Py<PyAny>, bool);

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
struct Problem<'py>(
    PyPoints<'py>,
    Option<PyReadonlyArray1<'py, f64>>,
    PyDivergence,
);

impl Problem<'_> {
    fn run<T: Send>(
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

#[pyfunction]
fn survey<'py>(
    py: Python<'py>,
    problem: Problem,
    threads: usize,
) -> PyResult<(Vector<'py>, Vector<'py>, Vector<'py>)> {
    let Survey { low, high, sum } =
        problem.run(py, threads, |runtime, points, _, divergence| {
            Survey::of(runtime, points, divergence)
        })?;
    Ok((
        low.into_pyarray(py),
        high.into_pyarray(py),
        sum.into_pyarray(py),
    ))
}

#[pyfunction]
fn origin<'py>(
    py: Python<'py>,
    problem: Problem,
    low: PyReadonlyArray1<f64>,
) -> PyResult<Vector<'py>> {
    Ok(kmeans::origin(&*problem.0.borrow()?, problem.2.borrow()?, slice(&low)?)?.into_pyarray(py))
}

#[pyfunction]
fn plus_plus<'py>(
    py: Python<'py>,
    problem: Problem,
    origin: PyReadonlyArray1<f64>,
    middle: PyReadonlyArray1<f64>,
    n_clusters: usize,
    seed: u64,
    threads: usize,
) -> PyResult<Matrix<'py>> {
    let frame = (slice(&origin)?, slice(&middle)?);
    let n_trials = 2 + (n_clusters as f64).ln() as usize;
    let centers = problem.run(py, threads, |runtime, points, weights, divergence| {
        kmeans::plus_plus(
            runtime,
            points,
            weights,
            divergence,
            frame,
            n_clusters,
            n_trials,
            &mut Random::new(seed, 0),
        )
    })?;
    Ok(centers.into_pyarray(py))
}

/// Returns the centres, the labels and the number of iterations.
#[pyfunction]
fn lloyd<'py>(
    py: Python<'py>,
    problem: Problem,
    origin: PyReadonlyArray1<f64>,
    start: PyReadonlyArray2<f64>,
    stop: (usize, f64),
    prune: Option<bool>,
    threads: usize,
) -> PyResult<(Matrix<'py>, Vector<'py, u32>, usize)> {
    let (origin, start) = (slice(&origin)?, view(&start)?.to_owned());
    let stop = Stop {
        max_iter: stop.0,
        shift: stop.1,
    };
    let algorithm = match prune {
        None => Algorithm::Auto,
        Some(false) => Algorithm::Lloyd,
        Some(true) => Algorithm::Pruned,
    };
    let (labels, solution) = problem.run(py, threads, |runtime, points, weights, divergence| {
        let mut rows = Assignment::new(
            points,
            weights,
            divergence,
            origin,
            start.nrows(),
            algorithm,
        )?;
        let solution = kmeans::lloyd(runtime, &mut rows, divergence, origin, start, stop)?;
        Ok((
            rows.into_labels(runtime, solution.centers.view())?,
            solution,
        ))
    })?;
    Ok((
        solution.centers.into_pyarray(py),
        labels.into_pyarray(py),
        solution.n_iter,
    ))
}

/// Returns the centres and the number of iterations.
#[pyfunction]
fn lloyd_remote<'py>(
    py: Python<'py>,
    mut rows: Remote,
    divergence: PyDivergence,
    origin: PyReadonlyArray1<f64>,
    start: PyReadonlyArray2<f64>,
    stop: (usize, f64),
) -> PyResult<(Matrix<'py>, usize)> {
    let (divergence, origin, start) = (
        divergence.borrow()?,
        slice(&origin)?,
        view(&start)?.to_owned(),
    );
    let stop = Stop {
        max_iter: stop.0,
        shift: stop.1,
    };
    let solution = run(py, 1, |runtime| {
        kmeans::lloyd(runtime, &mut rows, divergence, origin, start, stop)
    })?;
    Ok((solution.centers.into_pyarray(py), solution.n_iter))
}

/// One pass: the clusters' sums, and the `n_farthest` rows that are farthest from their centres.
#[pyfunction]
fn step<'py>(
    py: Python<'py>,
    problem: Problem,
    origin: PyReadonlyArray1<f64>,
    centers: PyReadonlyArray2<f64>,
    n_farthest: usize,
    threads: usize,
) -> PyResult<(Matrix<'py>, Vec<Far>)> {
    let (origin, centers) = (slice(&origin)?, view(&centers)?);
    let (sums, farthest) = problem.run(py, threads, |runtime, points, weights, divergence| {
        let mut rows = Assignment::new(
            points,
            weights,
            divergence,
            origin,
            centers.nrows(),
            Algorithm::Lloyd,
        )?;
        let sums = rows.sums(runtime, centers)?;
        Ok((
            sums,
            if n_farthest > 0 {
                rows.farthest(runtime, centers, n_farthest)?
            } else {
                Vec::new()
            },
        ))
    })?;
    let as_tuple = |row: FarRow| (row.divergence, row.cluster, row.weight, row.values);
    Ok((
        sums.into_pyarray(py),
        farthest.into_iter().map(as_tuple).collect(),
    ))
}

/// Slopes and offsets: the nearest centre has the largest `slopes @ (x - origin) + offsets`.
#[pyfunction]
fn scores<'py>(
    py: Python<'py>,
    divergence: PyDivergence,
    origin: PyReadonlyArray1<f64>,
    centers: PyReadonlyArray2<f64>,
) -> PyResult<(Matrix<'py>, Vector<'py>)> {
    let (divergence, origin, centers) = (divergence.borrow()?, slice(&origin)?, view(&centers)?);
    let scores = run(py, 1, |runtime| {
        Scores::new(runtime.level, divergence, centers, origin)
    })?;
    Ok((
        scores.slopes.into_pyarray(py),
        scores.offsets.into_pyarray(py),
    ))
}

#[pyfunction]
fn predict<'py>(
    py: Python<'py>,
    problem: Problem,
    origin: PyReadonlyArray1<f64>,
    centers: PyReadonlyArray2<f64>,
    threads: usize,
) -> PyResult<Vector<'py, u32>> {
    let (origin, centers) = (slice(&origin)?, view(&centers)?);
    let labels = problem.run(py, threads, |runtime, points, _, divergence| {
        let origin: Vec<_> = origin.iter().map(|&value| points.round(value)).collect();
        kmeans::predict(
            runtime,
            points,
            &Scores::new(runtime.level, divergence, centers, &origin)?,
        )
    })?;
    Ok(labels.into_pyarray(py))
}

#[pyfunction]
fn inertia(
    py: Python<'_>,
    problem: Problem,
    centers: PyReadonlyArray2<f64>,
    labels: PyReadonlyArray1<u32>,
    threads: usize,
) -> PyResult<f64> {
    let (centers, labels) = (view(&centers)?, slice(&labels)?);
    problem.run(py, threads, |runtime, points, weights, divergence| {
        kmeans::inertia(runtime, points, weights, divergence, centers, labels)
    })
}

/// With `inside`, centres on the boundary are evaluated as clustering evaluates them.
#[pyfunction]
fn pairwise<'py>(
    py: Python<'py>,
    problem: Problem,
    centers: PyReadonlyArray2<f64>,
    inside: bool,
    threads: usize,
) -> PyResult<Matrix<'py>> {
    let centers = view(&centers)?;
    let table = problem.run(py, threads, |runtime, points, _, divergence| {
        let centers = if inside {
            divergence.inside(centers)?
        } else {
            centers.to_owned()
        };
        kmeans::pairwise(runtime, points, divergence, centers.view())
    })?;
    Ok(table.into_pyarray(py))
}
