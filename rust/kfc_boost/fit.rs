//! The loop over rounds, with early stopping.

use std::time::Instant;

use fearless_simd::dispatch;
use fearless_simd::prelude::*;

use super::draw::RoundSampler;
use super::equations::{Equations, Shrinkage, StepStatistics};
use super::folds::{Pass, PassSums, Step, Tile};
use super::gradients::HeldOutSums;
use super::remote::{self, Remote};
use super::round::{N_TERMS, Round};
use super::sample::{Folds, Sample};
use crate::error::{Error, Result};
use crate::runtime::{Runtime, memory};

/// The learning rate grows linearly, doubling in this many rounds, up to `MAX_RATE`.
const GROWTH_ROUNDS: f64 = 700.0;
const MAX_RATE: f64 = 0.5;
/// The fewest rounds between two snapshots of the out-of-fold scores, since each reads every row.
const RECORD_INTERVAL: usize = 8;

pub struct Settings {
    /// The learning rate of the first round.
    pub learning_rate: f64,
    pub penalty: f64,
    pub max_rounds: usize,
    pub patience: usize,
    /// The time limit, which may be infinite.
    pub seconds: f64,
}

impl Settings {
    fn rate_at(&self, round: usize) -> f64 {
        let grown = self.learning_rate * (1.0 + round as f64 / GROWTH_ROUNDS);
        grown.min(MAX_RATE).max(self.learning_rate)
    }
}

/// Every round that was tried, in the arrays of [`super::Stages`].
#[derive(Default)]
pub struct Fitted {
    pub features: Vec<u32>,
    pub sizes: Vec<u32>,
    pub discriminants: Vec<f32>,
    pub coefficients: Vec<f64>,
    /// The mean out-of-fold loss before any round, and after each.
    pub losses: Vec<f64>,
    /// (rows, outputs): the out-of-fold scores within a few rounds of the best round, summed over
    /// the folds that hold the row out.
    pub held_out: Vec<f64>,
}

impl Fitted {
    fn record_held_out<S: Simd>(&mut self, tiles: &[Tile<S>], sample: &Sample) -> Result<()> {
        self.held_out = memory::filled(&[sample.n_rows(), sample.n_outputs()], 0.0)?;
        for tile in tiles {
            tile.add_held_out(sample.n_outputs(), &mut self.held_out);
        }
        Ok(())
    }

    /// Appends a round, with its coefficients averaged over the first `n_folds` folds. The folds
    /// share their clusters, so the average is still one linear model in each cluster.
    fn push<S: Simd>(&mut self, step: &Step<S>, n_outputs: usize, n_folds: usize) -> Result<()> {
        let round = &step.round;
        self.features
            .extend(round.clustered.iter().chain(&round.inputs));
        self.sizes.push(round.n_clusters() as u32);
        self.discriminants
            .extend(round.discriminants.as_flattened());
        let n_models = round.n_clusters() * n_outputs;
        self.coefficients
            .try_reserve(n_models * N_TERMS)
            .map_err(|_| Error::Memory(vec![self.coefficients.len()]))?;
        for model in 0..n_models {
            for term in 0..N_TERMS {
                let of_fold = |fold: usize| {
                    step.coefficients[fold / S::f64s::LEN * n_models + model][term]
                        [fold % S::f64s::LEN]
                };
                self.coefficients
                    .push((0..n_folds).map(of_fold).sum::<f64>() / n_folds as f64);
            }
        }
        Ok(())
    }
}

/// Adds rounds until the out-of-fold loss has not fallen for `patience` rounds, or time runs out.
///
/// With `remote`, the steps are fitted to the remote rows, and `sample` is a subsample of them that
/// gives the clusterings and the out-of-fold scores. `report` is called after each round, on the
/// calling thread.
pub fn fit(
    runtime: &Runtime,
    rows: (&Sample, &Folds, Option<&dyn Remote>),
    sampler: RoundSampler,
    settings: &Settings,
    report: &dyn Fn() -> Result<()>,
) -> Result<Fitted> {
    let (sample, folds, _) = rows;
    sample.check(sampler.n_columns())?;
    folds.check(sample)?;
    dispatch!(runtime.level, simd => fit_with(simd, runtime, rows, sampler, settings, report))
}

fn fit_with<S: Simd>(
    simd: S,
    runtime: &Runtime,
    (sample, folds, remote): (&Sample, &Folds, Option<&dyn Remote>),
    mut sampler: RoundSampler,
    settings: &Settings,
    report: &dyn Fn() -> Result<()>,
) -> Result<Fitted> {
    let started = Instant::now();
    let mut tiles = Tile::cover(simd, sample, folds)?;
    let (n_rows, held_out_weight) = match remote {
        Some(remote) => (remote.n_rows(), remote.n_rows() as f64),
        None => (sample.n_rows(), folds.held_out_weight(sample.weights)),
    };
    let (mut fitted, mut last, mut best) = (Fitted::default(), None, 0);
    let (mut recent_chi_square, mut error_scale, mut next_record) = (1.0, 1.0, 0);
    for index in 0.. {
        let round = sampler.round(runtime, sample, n_rows, index)?;
        let rounds = (last.as_ref(), &round);
        let mut sums = visit_all(simd, runtime, &mut tiles, sample, rounds, error_scale)?;
        if let Some(remote) = remote {
            remote::replace_sums(remote, sample.n_folds(), rounds, error_scale, &mut sums)?;
        }
        let means = sums.held_out.means(sample.loss, held_out_weight);
        fitted.losses.push(means.loss);
        // The model keeps at least one round.
        if index == 1 || means.loss < fitted.losses[best] {
            best = index;
        }
        let late = index > 0 && started.elapsed().as_secs_f64() >= settings.seconds;
        let done = late || index == settings.max_rounds || index - best >= settings.patience;
        if (done && index == best) || (index > best && best >= next_record) {
            fitted.record_held_out(&tiles, sample)?;
            next_record = index + RECORD_INTERVAL;
        }
        if done {
            break;
        }
        let shrinkage = Shrinkage {
            learning_rate: settings.rate_at(index),
            penalty: settings.penalty * means.curvature,
            dispersion: means.dispersion,
            recent_chi_square,
        };
        let (mut coefficients, mut statistics) = (Vec::new(), StepStatistics::default());
        for models in sums
            .equations
            .chunks_mut(round.n_clusters() * sample.n_outputs())
        {
            let totals = (&mut statistics, 1.0 / sample.n_folds() as f64);
            Equations::step(simd, models, shrinkage, &mut coefficients, totals);
        }
        recent_chi_square = f64::max(
            0.95 * recent_chi_square + 0.05 * statistics.mean_chi_square(),
            1e-6,
        );
        error_scale = means.error_scale;
        sampler.columns.update(&round, &statistics);
        let step = last.insert(Step {
            round,
            coefficients,
        });
        fitted.push(step, sample.n_outputs(), folds.n_averaged)?;
        report()?;
    }
    Ok(fitted)
}

/// One pass over the rows, which applies the last round's step to the scores and sums the next
/// round's normal equations.
fn visit_all<S: Simd>(
    simd: S,
    runtime: &Runtime,
    tiles: &mut [Tile<S>],
    sample: &Sample,
    (last, next): (Option<&Step<S>>, &Round),
    error_scale: f64,
) -> Result<PassSums<S>> {
    // Use few tasks, because each has its own copy of the equations to clear and merge.
    let tiles_per_task = tiles.len().div_ceil(8).clamp(3, 64);
    let (mut equations, mut held_out) = (Vec::new(), HeldOutSums::default());
    runtime.reduce(
        tiles.chunks_mut(tiles_per_task),
        300 * sample.n_rows() * sample.n_outputs(),
        |runtime, tiles| {
            let mut pass = Pass::new(simd, sample, next, error_scale)?;
            for tile in tiles {
                runtime.check_interrupt()?;
                if let Some(step) = last {
                    pass.take_step(simd, tile, step);
                }
                Pass::add(simd, &mut pass, tile);
            }
            Ok(pass.sums)
        },
        |part| {
            held_out += part.held_out;
            if equations.is_empty() {
                equations = part.equations;
            } else {
                Equations::merge(simd, &mut equations, &part.equations);
            }
        },
    )?;
    Ok(PassSums {
        equations,
        held_out,
    })
}
