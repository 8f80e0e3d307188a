//! KFCBoost: fitting its rounds, and predicting from them.

use numpy::{
    IntoPyArray, PyArray1, PyArray2, PyReadonlyArray1, PyReadonlyArray2, PyReadonlyArray3,
    PyUntypedArrayMethods,
};
use pyo3::prelude::*;

use super::arrays::{slice, view};
use super::call::run;
use crate::clusterwise::boost::{self, Loss, RoundSampler, Sample, Settings, Stages};
use crate::error::{Error, Result};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("N_CLUSTERED", boost::N_CLUSTERED)?;
    module.add("N_TERMS", boost::N_TERMS)?;
    module.add_function(wrap_pyfunction!(fit_rounds, module)?)?;
    module.add_function(wrap_pyfunction!(sum_rounds, module)?)?;
    module.add_function(wrap_pyfunction!(round_clusters, module)?)
}

type Flat<'py, T> = Bound<'py, PyArray1<T>>;

fn named_loss(name: &str, parameter: f64) -> Result<Loss> {
    Ok(match name {
        "squared" => Loss::Squared,
        "log" => Loss::Log {
            n_classes: parameter as usize,
        },
        "pinball" => Loss::Pinball {
            quantile: parameter,
        },
        "huber" => Loss::Huber {
            threshold: parameter,
        },
        "tweedie" => Loss::Tweedie { power: parameter },
        _ => return Err(Error::Invalid(format!("unknown loss {name:?}"))),
    })
}

#[derive(FromPyObject)]
struct SampleArrays<'py> {
    table: PyReadonlyArray2<'py, f32>,
    targets: PyReadonlyArray1<'py, f64>,
    weights: PyReadonlyArray1<'py, f64>,
    /// A name, and the number of classes, the quantile, the threshold or the power.
    loss: (String, f64),
    fold_masks: PyReadonlyArray3<'py, bool>,
    start: PyReadonlyArray2<'py, f64>,
    n_averaged: usize,
    column_prior: Vec<f64>,
    domain: Vec<[f64; 2]>,
}

#[derive(FromPyObject)]
struct Plan {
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
    discriminants: Flat<'py, f32>,
    coefficients: Flat<'py, f64>,
    losses: Flat<'py, f64>,
    held_out: Flat<'py, f64>,
}

#[pyfunction]
fn fit_rounds<'py>(
    py: Python<'py>,
    arrays: SampleArrays,
    plan: Plan,
    seconds: f64,
    report: Option<Py<PyAny>>,
    threads: usize,
) -> PyResult<FittedArrays<'py>> {
    let sample = Sample {
        table: slice(&arrays.table)?,
        targets: slice(&arrays.targets)?,
        weights: slice(&arrays.weights)?,
        loss: named_loss(&arrays.loss.0, arrays.loss.1)?,
        fold_masks: view(&arrays.fold_masks)?,
        start: view(&arrays.start)?,
    };
    let divergences = plan.divergences.iter().map(|name| name.parse());
    let divergences = divergences.collect::<Result<Vec<_>>>()?;
    let sampler = RoundSampler::new(
        &arrays.column_prior,
        &arrays.domain,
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
        seconds,
        n_averaged: arrays.n_averaged,
    };
    let report = || match &report {
        Some(report) => Ok(Python::attach(|py| report.call0(py).map(drop))?),
        None => Ok(()),
    };
    let fitted = run(py, threads, |runtime| {
        boost::fit(runtime, &sample, sampler, &settings, &report)
    })?;
    Ok(FittedArrays {
        features: fitted.features.into_pyarray(py),
        sizes: fitted.sizes.into_pyarray(py),
        discriminants: fitted.discriminants.into_pyarray(py),
        coefficients: fitted.coefficients.into_pyarray(py),
        losses: fitted.losses.into_pyarray(py),
        held_out: fitted.held_out.into_pyarray(py),
    })
}

#[derive(FromPyObject)]
struct StageArrays<'py> {
    features: PyReadonlyArray2<'py, u32>,
    sizes: PyReadonlyArray1<'py, u32>,
    discriminants: PyReadonlyArray2<'py, f32>,
    coefficients: PyReadonlyArray3<'py, f64>,
}

impl StageArrays<'_> {
    fn borrow(&self) -> PyResult<Stages<'_>> {
        Ok(Stages::new(
            slice(&self.features)?,
            slice(&self.sizes)?,
            slice(&self.discriminants)?,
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
) -> PyResult<Bound<'py, PyArray2<f64>>> {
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
