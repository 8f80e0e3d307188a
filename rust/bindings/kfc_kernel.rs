//! Clusterwise Gaussian processes in a learned metric.

use std::time::{Duration, Instant};

use numpy::{IntoPyArray, PyArray2, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

use super::arrays::{Flat, slice, view};
use super::call::run;
use crate::kfc_kernel::{
    self, Cells, Kernel, Loss, Metric, Parameters, Plan, Problem, Rows, Sample, Schedule,
};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(learn, module)?)?;
    module.add_function(wrap_pyfunction!(loss_and_gradient, module)?)?;
    module.add_function(wrap_pyfunction!(embed, module)?)?;
    module.add_function(wrap_pyfunction!(fit_cells, module)?)?;
    module.add_function(wrap_pyfunction!(predict, module)?)
}

type Matrix<'py> = Bound<'py, PyArray2<f32>>;

/// Points, targets, weights and groups.
#[derive(FromPyObject)]
struct SampleArrays<'py>(
    PyReadonlyArray2<'py, f32>,
    PyReadonlyArray2<'py, f32>,
    PyReadonlyArray1<'py, f32>,
    PyReadonlyArray1<'py, u32>,
);

impl SampleArrays<'_> {
    fn borrow(&self) -> PyResult<Sample<'_>> {
        Ok(Sample::new(
            view(&self.0)?,
            view(&self.1)?,
            slice(&self.2)?,
            slice(&self.3)?,
        )?)
    }
}

/// The learned parameters: the inputs' monotone transforms (*warps*) and the mixing matrix, both
/// flattened, then the kernel's smoothness and ridge.
type Learned = (Vec<f32>, Vec<f32>, f32, f32);

/// Each problem is a training sample, a validation sample, and each input's initial inverse length
/// scale (`rises`).
#[pyfunction]
fn learn(
    py: Python<'_>,
    problems: Vec<(SampleArrays, SampleArrays, Vec<f32>)>,
    frequencies: Option<Vec<f32>>,
    n_steps: u16,
    seconds: f64,
    seed: u64,
    threads: usize,
) -> PyResult<Vec<Learned>> {
    let problems = problems.iter().map(|(training, validation, rises)| {
        Ok(Problem {
            training: training.borrow()?,
            validation: validation.borrow()?,
            start: Parameters::start(rises),
        })
    });
    let problems = problems.collect::<PyResult<Vec<_>>>()?;
    let loss = frequencies.as_deref().map_or(Loss::Squared, Loss::Log);
    let allowed = Duration::try_from_secs_f64(seconds).ok();
    let schedule = Schedule {
        n_steps: n_steps.into(),
        deadline: allowed.and_then(|allowed| Instant::now().checked_add(allowed)),
        seed,
    };
    let found = run(py, threads, |runtime| {
        kfc_kernel::learn(runtime, &problems, loss, schedule)
    })?;
    let learned = found.into_iter().map(|parameters| {
        let Kernel { smoothness, ridge } = parameters.kernel();
        (parameters.warps(), parameters.map, smoothness, ridge)
    });
    Ok(learned.collect())
}

/// The objective of `learn` and its gradient on one batch, for checks against finite differences.
#[pyfunction]
fn loss_and_gradient(
    py: Python<'_>,
    batch: SampleArrays,
    frequencies: Option<Vec<f32>>,
    parameters: [Vec<f32>; 4],
) -> PyResult<(f64, [Vec<f32>; 4])> {
    let [scalars, scales, shapes, map] = parameters;
    let parameters = Parameters {
        scalars,
        scales,
        shapes,
        map,
    };
    let (batch, loss) = (
        batch.borrow()?,
        frequencies.as_deref().map_or(Loss::Squared, Loss::Log),
    );
    let mut rows: Vec<_> = (0..batch.groups.len() as u32).collect();
    rows.sort_by_key(|&row| batch.groups[row as usize]);
    run(py, 1, |runtime| {
        parameters.check(&batch, loss)?;
        let value = parameters.loss(runtime.level, &batch, &rows, loss)?;
        let mut gradient = parameters.gradient(runtime.level, &batch, &rows, loss)?;
        Ok((value, gradient.parts().map(|part| part.to_vec())))
    })
}

#[pyfunction]
fn embed<'py>(
    py: Python<'py>,
    inputs: PyReadonlyArray2<f32>,
    warps: PyReadonlyArray2<f32>,
    map: PyReadonlyArray2<f32>,
    threads: usize,
) -> PyResult<Matrix<'py>> {
    let metric = Metric::new(Rows::new(view(&warps)?)?, Rows::new(view(&map)?)?)?;
    let inputs = Rows::new(view(&inputs)?)?;
    Ok(run(py, threads, |runtime| metric.embed(runtime, inputs))?.into_pyarray(py))
}

#[derive(FromPyObject)]
struct PlanArrays<'py> {
    smoothness: f32,
    ridge: f32,
    cell_size: usize,
    wanted: PyReadonlyArray1<'py, bool>,
    seed: u64,
}

/// Flat centres, children, bounds, members, flat coefficients, and held-out predictions.
type FittedArrays<'py> = (
    Flat<'py, f32>,
    Flat<'py, u32>,
    Flat<'py, u32>,
    Flat<'py, u32>,
    Flat<'py, f32>,
    Matrix<'py>,
);

#[pyfunction]
fn fit_cells<'py>(
    py: Python<'py>,
    sample: SampleArrays,
    plan: PlanArrays,
    report: Py<PyAny>,
    threads: usize,
) -> PyResult<FittedArrays<'py>> {
    let sample = sample.borrow()?;
    let plan = Plan {
        kernel: Kernel {
            smoothness: plan.smoothness,
            ridge: plan.ridge,
        },
        cell_size: plan.cell_size,
        wanted: slice(&plan.wanted)?,
        seed: plan.seed,
    };
    let report = |n_rows| Ok(Python::attach(|py| report.call1(py, (n_rows,)).map(drop))?);
    let fitted = run(py, threads, |runtime| {
        kfc_kernel::fit(runtime, &sample, plan, &report)
    })?;
    Ok((
        fitted.centers.into_pyarray(py),
        fitted.children.into_pyarray(py),
        fitted.bounds.into_pyarray(py),
        fitted.members.into_pyarray(py),
        fitted.coefficients.into_pyarray(py),
        fitted.held_out.into_pyarray(py),
    ))
}

/// The fields of [`Cells`], read from the attributes of any Python object.
#[derive(FromPyObject)]
struct CellArrays<'py> {
    smoothness: f32,
    points: PyReadonlyArray2<'py, f32>,
    centers: PyReadonlyArray2<'py, f32>,
    children: PyReadonlyArray1<'py, u32>,
    bounds: PyReadonlyArray1<'py, u32>,
    members: PyReadonlyArray1<'py, u32>,
    coefficients: PyReadonlyArray2<'py, f32>,
}

#[pyfunction]
fn predict<'py>(
    py: Python<'py>,
    cells: CellArrays,
    queries: PyReadonlyArray2<f32>,
    threads: usize,
) -> PyResult<Matrix<'py>> {
    let cells = Cells {
        smoothness: cells.smoothness,
        points: Rows::new(view(&cells.points)?)?,
        centers: Rows::new(view(&cells.centers)?)?,
        children: slice(&cells.children)?,
        bounds: slice(&cells.bounds)?,
        members: slice(&cells.members)?,
        coefficients: Rows::new(view(&cells.coefficients)?)?,
    };
    let queries = Rows::new(view(&queries)?)?;
    Ok(run(py, threads, |runtime| cells.predict(runtime, queries))?.into_pyarray(py))
}
