//! KFCBoost: fitting its rounds, and predicting from them.

use numpy::{
    IntoPyArray, PyArray2, PyReadonlyArray1, PyReadonlyArray2, PyReadonlyArray3, PyReadwriteArray1,
    PyUntypedArrayMethods, ToPyArray,
};
use pyo3::prelude::*;

use super::arrays::{Flat, slice, view};
use super::call::run;
use crate::error::{Error, Result};
use crate::kfc_boost::{
    self, Folds, Loss, N_CLUSTERED, N_TERMS, Partition, Remote, Round, RoundSampler, Sample,
    Settings, Stages,
};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("N_CLUSTERED", N_CLUSTERED)?;
    module.add("N_TERMS", N_TERMS)?;
    module.add_function(wrap_pyfunction!(fit_rounds, module)?)?;
    module.add_function(wrap_pyfunction!(padded_folds, module)?)?;
    module.add_function(wrap_pyfunction!(visit_partition, module)?)?;
    module.add_function(wrap_pyfunction!(sum_rounds, module)?)?;
    module.add_function(wrap_pyfunction!(round_clusters, module)?)
}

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
    start: PyReadonlyArray2<'py, f64>,
}

impl SampleArrays<'_> {
    fn borrow(&self) -> PyResult<Sample<'_>> {
        Ok(Sample {
            table: slice(&self.table)?,
            targets: slice(&self.targets)?,
            weights: slice(&self.weights)?,
            loss: named_loss(&self.loss.0, self.loss.1)?,
            start: view(&self.start)?,
        })
    }
}

/// Further attributes of the object behind [`SampleArrays`], which only a whole fit needs.
#[derive(FromPyObject)]
struct FitArrays<'py> {
    fold_masks: PyReadonlyArray3<'py, bool>,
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
    arrays: Bound<'py, PyAny>,
    remote: Option<RemoteRows>,
    plan: Plan,
    seconds: f64,
    report: Option<Py<PyAny>>,
    threads: usize,
) -> PyResult<FittedArrays<'py>> {
    let (rows, arrays): (SampleArrays, FitArrays) = (arrays.extract()?, arrays.extract()?);
    let sample = rows.borrow()?;
    let folds = Folds {
        masks: view(&arrays.fold_masks)?,
        n_averaged: arrays.n_averaged,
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
    };
    let report = || match &report {
        Some(report) => Ok(Python::attach(|py| report.call0(py).map(drop))?),
        None => Ok(()),
    };
    let fitted = run(py, threads, |runtime| {
        let remote = remote.as_ref().map(|rows| rows as &dyn Remote);
        kfc_boost::fit(
            runtime,
            (&sample, &folds, remote),
            sampler,
            &settings,
            &report,
        )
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

/// The clustered features, the inputs, and the flattened discriminants.
type RoundArrays<'py> = (
    [u32; N_CLUSTERED],
    [u32; N_TERMS - 1],
    PyReadonlyArray1<'py, f32>,
);

fn read_round((clustered, inputs, discriminants): &RoundArrays) -> PyResult<Round> {
    Ok(Round {
        clustered: *clustered,
        inputs: *inputs,
        discriminants: slice(discriminants)?.as_chunks().0.to_vec(),
    })
}

/// The number of rows, and a Python function that implements [`Remote::visit`].
#[derive(FromPyObject)]
struct RemoteRows(usize, Py<PyAny>);

impl Remote for RemoteRows {
    fn n_rows(&self) -> usize {
        self.0
    }

    fn visit(&self, last: Option<Vec<f64>>, next: &Round, error_scale: f64) -> Result<Vec<f64>> {
        let call = |py: Python<'_>| -> PyResult<_> {
            let discriminants = next.discriminants.as_flattened().to_pyarray(py);
            let last = last.map(|step| step.into_pyarray(py));
            let arguments = (
                last,
                (next.clustered, next.inputs, discriminants),
                error_scale,
            );
            let sums: PyReadonlyArray1<f64> = self.1.bind(py).call1(arguments)?.extract()?;
            Ok(slice(&sums)?.to_vec())
        };
        Ok(Python::attach(call)?)
    }
}

#[pyfunction]
fn padded_folds(n_folds: u16) -> usize {
    kfc_boost::padded_folds(n_folds.into())
}

/// `state` is each row's fold, then the flat scores and the labels, which are updated in place.
#[pyfunction]
fn visit_partition<'py>(
    py: Python<'py>,
    arrays: SampleArrays,
    mut state: (
        PyReadonlyArray1<u8>,
        PyReadwriteArray1<f64>,
        PyReadwriteArray1<u32>,
    ),
    steps: Vec<(RoundArrays, PyReadonlyArray1<f64>)>,
    next: RoundArrays,
    error_scale: f64,
) -> PyResult<Flat<'py, f64>> {
    let mut partition = Partition {
        sample: arrays.borrow()?,
        folds: slice(&state.0)?,
        scores: state.1.as_slice_mut()?,
        labels: state.2.as_slice_mut()?,
    };
    let steps = steps
        .iter()
        .map(|(round, step)| Ok((read_round(round)?, slice(step)?)));
    let (steps, next) = (steps.collect::<PyResult<Vec<_>>>()?, read_round(&next)?);
    let sums = run(py, 1, |runtime| {
        partition.visit(runtime, &steps, &next, error_scale)
    })?;
    Ok(sums.into_pyarray(py))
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
