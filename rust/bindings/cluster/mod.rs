//! Bregman k-means: whole fits, and the steps that Dask runs on partitions.

mod arguments;
mod mixture;

use numpy::{IntoPyArray, PyArray1, PyArray2, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

use self::arguments::{Far, Problem, PyDivergence, Remote};
use super::arrays::{slice, view};
use super::call::run;
use crate::cluster::{self, Algorithm, Assignment, FarRow, Rows, Scores, Seeding, Stop, Survey};
use crate::runtime::Random;

type Vector<'py, T = f64> = Bound<'py, PyArray1<T>>;
type Matrix<'py> = Bound<'py, PyArray2<f64>>;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(survey, module)?)?;
    module.add_function(wrap_pyfunction!(origin, module)?)?;
    module.add_function(wrap_pyfunction!(plus_plus, module)?)?;
    module.add_function(wrap_pyfunction!(merge_down, module)?)?;
    module.add_function(wrap_pyfunction!(lloyd, module)?)?;
    module.add_function(wrap_pyfunction!(lloyd_remote, module)?)?;
    module.add_function(wrap_pyfunction!(step, module)?)?;
    module.add_function(wrap_pyfunction!(step_from, module)?)?;
    module.add_function(wrap_pyfunction!(predict, module)?)?;
    module.add_function(wrap_pyfunction!(inertia, module)?)?;
    module.add_function(wrap_pyfunction!(pairwise, module)?)?;
    mixture::register(module)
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
    Ok(cluster::origin(&*problem.0.borrow()?, problem.2.borrow()?, slice(&low)?)?.into_pyarray(py))
}

/// `frame` holds the origin, a central point of the data, and the lower and upper bounds on each
/// coordinate of an initial centre.
#[pyfunction]
fn plus_plus<'py>(
    py: Python<'py>,
    problem: Problem,
    frame: [PyReadonlyArray1<f64>; 4],
    n_clusters: usize,
    seed: u64,
    threads: usize,
) -> PyResult<Matrix<'py>> {
    let seeding = Seeding {
        origin: slice(&frame[0])?,
        middle: slice(&frame[1])?,
        low: slice(&frame[2])?,
        high: slice(&frame[3])?,
        n_trials: 2 + (n_clusters as f64).ln() as usize,
    };
    let centers = problem.run(py, threads, |runtime, points, weights, divergence| {
        cluster::plus_plus(
            runtime,
            points,
            weights,
            divergence,
            seeding,
            n_clusters,
            &mut Random::new(seed, 0),
        )
    })?;
    Ok(centers.into_pyarray(py))
}

#[pyfunction]
fn merge_down<'py>(
    py: Python<'py>,
    divergence: PyDivergence,
    means: PyReadonlyArray2<f64>,
    weights: PyReadonlyArray1<f64>,
    entropy_weight: f64,
    n_clusters: usize,
) -> PyResult<(Matrix<'py>, Vector<'py>)> {
    let divergence = divergence.borrow()?;
    let (means, weights) = (view(&means)?.to_owned(), slice(&weights)?.to_vec());
    let (means, weights) = run(py, 1, |runtime| {
        cluster::merge_down(
            runtime,
            divergence,
            means,
            weights,
            entropy_weight,
            n_clusters,
        )
    })?;
    Ok((means.into_pyarray(py), weights.into_pyarray(py)))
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
        let solution = cluster::lloyd(runtime, &mut rows, divergence, origin, start, stop)?;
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
        cluster::lloyd(runtime, &mut rows, divergence, origin, start, stop)
    })?;
    Ok((solution.centers.into_pyarray(py), solution.n_iter))
}

/// One assignment step that resumes from the state `last`. It returns the new state: the labels,
/// the clusters' sums and their peak magnitudes.
#[pyfunction]
fn step_from<'py>(
    py: Python<'py>,
    problem: Problem,
    origin: PyReadonlyArray1<f64>,
    centers: PyReadonlyArray2<f64>,
    last: Option<(
        PyReadonlyArray1<u32>,
        PyReadonlyArray2<f64>,
        PyReadonlyArray2<f64>,
    )>,
) -> PyResult<(Vector<'py, u32>, Matrix<'py>, Matrix<'py>)> {
    let (origin, centers) = (slice(&origin)?, view(&centers)?);
    let last = match &last {
        Some((labels, sums, peaks)) => Some((slice(labels)?, view(sums)?, view(peaks)?)),
        None => None,
    };
    let (labels, sums, peaks) = problem.run(py, 1, |runtime, points, weights, divergence| {
        let n_clusters = centers.nrows();
        let mut rows = Assignment::new(
            points,
            weights,
            divergence,
            origin,
            n_clusters,
            Algorithm::Lloyd,
        )?;
        if let Some((labels, sums, peaks)) = last {
            rows.resume(labels, sums, peaks)?;
        }
        rows.sums(runtime, centers)?;
        Ok(rows.suspend())
    })?;
    Ok((
        labels.into_pyarray(py),
        sums.into_pyarray(py),
        peaks.into_pyarray(py),
    ))
}

/// One assignment step. It returns the clusters' sums, and the `n_farthest` rows that are farthest
/// from their centres.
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
        cluster::predict(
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
        cluster::inertia(runtime, points, weights, divergence, centers, labels)
    })
}

/// With `inside`, centres on the domain's boundary are moved just inside it, as in clustering.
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
        cluster::pairwise(runtime, points, divergence, centers.view())
    })?;
    Ok(table.into_pyarray(py))
}
