//! Clusterwise linear models, side by side and stagewise.

use numpy::{
    IntoPyArray, PyArray1, PyArray2, PyArray3, PyReadonlyArray1, PyReadonlyArray2,
    PyReadonlyArray3, PyUntypedArrayMethods,
};
use pyo3::prelude::*;

use super::arrays::{slice, view};
use super::call::run;
use crate::clusterwise::boost::{self, Draws, Sample, Settings, Stages};
use crate::clusterwise::views::{self, Layout, Response};
use crate::error::Result;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("N_CLUSTERED", boost::N_CLUSTERED)?;
    module.add("N_TERMS", boost::N_TERMS)?;
    module.add_function(wrap_pyfunction!(moments, module)?)?;
    module.add_function(wrap_pyfunction!(solve, module)?)?;
    module.add_function(wrap_pyfunction!(leave_one_out, module)?)?;
    module.add_function(wrap_pyfunction!(corrections, module)?)?;
    module.add_function(wrap_pyfunction!(fit_rounds, module)?)?;
    module.add_function(wrap_pyfunction!(sum_rounds, module)?)?;
    module.add_function(wrap_pyfunction!(round_clusters, module)?)
}

type Flat<'py, T> = Bound<'py, PyArray1<T>>;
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
        views::moments(runtime, &layout, &response, active, cross)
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
    Ok(run(py, threads, |runtime| {
        views::solve(runtime, matrices, sides)
    })?
    .into_pyarray(py))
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
        views::leave_one_out(runtime, &layout, &response, inverses, cross, drifts)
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

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct SampleArrays<'py> {
    table: PyReadonlyArray2<'py, f32>,
    targets: PyReadonlyArray1<'py, f64>,
    weights: PyReadonlyArray1<'py, f64>,
    n_classes: usize,
    roles: PyReadonlyArray3<'py, bool>,
    start: PyReadonlyArray2<'py, f64>,
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Plan {
    chances: Vec<f64>,
    domain: Vec<[f64; 2]>,
    divergences: Vec<String>,
    max_clusters: usize,
    ranked_inputs: bool,
    seed: u64,
    learning_rate: f64,
    penalty: f64,
    max_rounds: usize,
    patience: usize,
}

#[derive(IntoPyObject)]
struct FittedArrays<'py> {
    features: Flat<'py, u32>,
    sizes: Flat<'py, u32>,
    cuts: Flat<'py, f32>,
    coefficients: Flat<'py, f64>,
    losses: Flat<'py, f64>,
    held_out: Flat<'py, f64>,
}

#[pyfunction]
fn fit_rounds<'py>(
    py: Python<'py>,
    sample: SampleArrays,
    plan: Plan,
    report: Option<Py<PyAny>>,
    threads: usize,
) -> PyResult<FittedArrays<'py>> {
    let sample = Sample {
        table: slice(&sample.table)?,
        targets: slice(&sample.targets)?,
        weights: slice(&sample.weights)?,
        n_classes: sample.n_classes,
        roles: view(&sample.roles)?,
        start: view(&sample.start)?,
    };
    let divergences = plan.divergences.iter().map(|name| name.parse());
    let divergences = divergences.collect::<Result<Vec<_>>>()?;
    let draws = Draws::new(
        &plan.chances,
        &plan.domain,
        &divergences,
        plan.max_clusters,
        plan.ranked_inputs,
        plan.seed,
    )?;
    let settings = Settings {
        learning_rate: plan.learning_rate,
        penalty: plan.penalty,
        max_rounds: plan.max_rounds,
        patience: plan.patience,
    };
    let report = || match &report {
        Some(report) => Ok(Python::attach(|py| report.call0(py).map(drop))?),
        None => Ok(()),
    };
    let fitted = run(py, threads, |runtime| {
        boost::fit(runtime, &sample, draws, &settings, &report)
    })?;
    Ok(FittedArrays {
        features: fitted.features.into_pyarray(py),
        sizes: fitted.sizes.into_pyarray(py),
        cuts: fitted.cuts.into_pyarray(py),
        coefficients: fitted.coefficients.into_pyarray(py),
        losses: fitted.losses.into_pyarray(py),
        held_out: fitted.held_out.into_pyarray(py),
    })
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct StageArrays<'py> {
    features: PyReadonlyArray2<'py, u32>,
    sizes: PyReadonlyArray1<'py, u32>,
    cuts: PyReadonlyArray2<'py, f32>,
    coefficients: PyReadonlyArray3<'py, f64>,
}

impl StageArrays<'_> {
    fn borrow(&self) -> PyResult<Stages<'_>> {
        Ok(Stages::new(
            slice(&self.features)?,
            slice(&self.sizes)?,
            slice(&self.cuts)?,
            slice(&self.coefficients)?,
            self.coefficients.shape()[1],
        )?)
    }
}

#[pyfunction]
fn sum_rounds<'py>(
    py: Python<'py>,
    stages: StageArrays,
    table: PyReadonlyArray2<f32>,
    threads: usize,
) -> PyResult<Matrix<'py>> {
    let (stages, table) = (stages.borrow()?, view(&table)?);
    Ok(run(py, threads, |runtime| stages.predict(runtime, table))?.into_pyarray(py))
}

#[pyfunction]
fn round_clusters<'py>(
    py: Python<'py>,
    stages: StageArrays,
    table: PyReadonlyArray2<f32>,
    threads: usize,
) -> PyResult<Bound<'py, PyArray2<u32>>> {
    let (stages, table) = (stages.borrow()?, view(&table)?);
    Ok(run(py, threads, |runtime| stages.clusters(runtime, table))?.into_pyarray(py))
}
